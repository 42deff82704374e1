"""Telling a built-in layout from its files."""

from pathlib import Path

from datamodules.formats import caffe
from datamodules.formats.finding import find
from fewforge.media.kinds import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from fewforge.media.walking import survey

INDEX_FILES = {"cub": "image_class_labels.txt", "flowers": "imagelabels.mat"}


def layout_of(path: Path) -> str:
    """The built-in layout of a folder or `.mat` file. UCF101, HMDB51 and Olympic Sports count as `folders`."""
    if stored := stored_features_in(path):
        return stored
    return next((layout for layout, index in INDEX_FILES.items() if find(path, index)), "folders")


def stored_features_in(path: Path) -> str | None:
    """`caffe` or `xian`, if the path holds their features. Pictures and clips come before `.mat` files."""
    if not path.is_dir():
        return "xian" if path.suffix.lower() == ".mat" else None
    suffixes = set()
    for file in survey(path):
        if isinstance(file, Path):
            if file.suffix == caffe.SUFFIX:
                return "caffe"
            suffixes.add(file.suffix.lower())
    only_matlab = ".mat" in suffixes and not suffixes & (IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    return "xian" if only_matlab and not find(path, *INDEX_FILES.values()) else None
