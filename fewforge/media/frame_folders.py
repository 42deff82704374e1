"""A folder of numbered frames as one clip. Only the user can tell it from a folder of numbered photos."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from fewforge.errors import name_some
from fewforge.media.images import read_image
from fewforge.media.kinds import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from fewforge.media.timeline import Frame

# The files do not say how fast they play. FFmpeg assumes the same.
FRAME_RATE = 25
# Larger frames are decoded smaller where that is quicker, as no backbone sees more.
LEAST_SIDE = 720
NUMBER = re.compile(r"[0-9]+")


def holds_frames(folder: Path, entries: list[tuple[str, bool]]) -> bool:
    """Whether a folder's `entries` are several numbered images, with no video, and no images further down."""
    files = [Path(name) for name, is_folder in entries if not is_folder]
    if sum(map(_is_frame, files)) < 2 or any(file.suffix.lower() in VIDEO_SUFFIXES for file in files):
        return False
    below = (path for name, is_folder in entries if is_folder for path in (folder / name).rglob("*"))
    return not any(path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES for path in below)


def frame_files(folder: Path) -> list[Path]:
    """The numbered images, with 2 before 10. Others, such as `cover.jpg`, are no frames."""
    return sorted(filter(_is_frame, folder.iterdir()), key=_order)


def folder_frames(folder: Path) -> Iterator[Frame]:
    """Raises ValueError if the order is in doubt."""
    files = frame_files(folder)
    series = {NUMBER.sub("#", file.stem.casefold()): file.name for file in reversed(files)}
    if len(series) > 1:
        raise ValueError(f"it mixes series of frames ({name_some(sorted(series.values()))}). Give each its own folder")
    for earlier, later in pairwise(files):
        if _order(earlier)[0] == _order(later)[0]:
            raise ValueError(f"{earlier.name} and {later.name} have the same number. Keep one")
    for index, file in enumerate(files):
        yield Frame(index / FRAME_RATE, partial(read_image, file, LEAST_SIDE), 1 / FRAME_RATE)


def _is_frame(file: Path) -> bool:
    return file.name[0] != "." and file.suffix.lower() in IMAGE_SUFFIXES and NUMBER.search(file.stem) is not None


def _order(file: Path) -> tuple[list[int], str]:
    return [int(number) for number in NUMBER.findall(file.stem)], file.name
