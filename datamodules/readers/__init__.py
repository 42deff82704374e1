"""One reader a data set. Each lists files and labels, and opens no image or video."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from fewforge.media.folders import Item

BULKY_FOLDERS = {"images", "jpg", "text", "text_c10", "__MACOSX"}


@dataclass(frozen=True)
class Listing:
    """A data set's files, with its novel classes and (N, K, T) caption vectors if it brings them."""

    items: list[Item]
    novel: list[str] | None = None
    text: Tensor | None = None
    text_encoder: str = ""
    descriptions: dict[str, str] = field(default_factory=dict)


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
