"""Finding a data set's files, as archives unpack at various depths."""

from collections.abc import Iterator
from pathlib import Path

BULKY_FOLDERS = {"images", "jpg", "text", "text_c10", "__MACOSX"}


def find(root: Path, *names: str) -> Path | None:
    """The shallowest entry with one of the names, up to three folders down, as archives unpack at various depths."""
    return next((folder / name for folder in _folders(root, 3) for name in names if (folder / name).exists()), None)


def _folders(root: Path, depth: int) -> Iterator[Path]:
    level = [root]
    for _ in range(depth):
        yield from level
        level = [
            child
            for folder in level
            for child in sorted(folder.iterdir())
            if child.name not in BULKY_FOLDERS and child.name[0] != "." and child.is_dir()
        ]
    yield from level
