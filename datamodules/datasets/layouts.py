"""Telling a data set's layout from its files."""

from pathlib import Path

from datamodules.datasets.folders import read_folders
from datamodules.formats.finding import find
from datamodules.listing import Listing


def read_any(root: Path) -> Listing:
    """Captions are optional here."""
    if root.is_dir() and find(root, "image_class_labels.txt"):
        from datamodules.datasets.cub import read_cub

        return read_cub(root)
    if root.is_dir() and find(root, "imagelabels.mat"):
        from datamodules.datasets.flowers import read_flowers

        return read_flowers(root)
    return read_folders(root)
