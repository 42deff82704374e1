"""Finding a data set's files, as archives unpack at various depths."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fewforge.media.walking import entries

BULKY_FOLDERS = {"images", "jpg", "text", "text_c10"}
DEPTH = 3


def find(root: Path, *names: str) -> Path | None:
    """The shallowest entry with one of the names, up to three folders down."""
    for folder in folders_near(root):
        with suppress(OSError):  # A closed folder is named by the reader that needs it.
            if found := [folder / name for name in names if (folder / name).exists()]:
                return found[0]
    return None


def folders_near(root: Path) -> Iterator[Path]:
    """`root` and the folders up to three down, the shallowest first."""
    level = [root]
    for _ in range(DEPTH):
        yield from level
        level = [child for folder in level for child in _sub_folders(folder)]
    yield from level


def _sub_folders(folder: Path) -> list[Path]:
    try:
        return [folder / name for name, is_folder in entries(folder) if is_folder and name not in BULKY_FOLDERS]
    except OSError:
        return []
