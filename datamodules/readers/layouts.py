"""Telling a data set's layout from its files."""

from pathlib import Path

from datamodules.readers import Listing, find
from datamodules.readers.class_folders import read_folders


def read_any(root: Path) -> Listing:
    """Captions are optional here."""
    if root.is_dir() and find(root, "image_class_labels.txt"):
        from datamodules.readers.cub import read_cub

        return read_cub(root)
    if root.is_dir() and find(root, "imagelabels.mat"):
        from datamodules.readers.flowers import read_flowers

        return read_flowers(root)
    return read_folders(root)
