"""Class folders: a user's own, and UCF101, HMDB51 and Olympic Sports as they unpack."""

from dataclasses import replace
from pathlib import Path

from datamodules.datasets.base import DataSet
from datamodules.listing import Listing
from fewforge.errors import InputError, name_some
from fewforge.evaluation.split_files import read_class_list
from fewforge.media.folders import read_class_folders

WRAPPERS = ("UCF-101", "hmdb51_org")
SPLIT_LISTS = ("ucfTrainTestlist", "testTrainMulti_7030_splits")


class Folders(DataSet):
    def read(self, root: Path) -> Listing:
        return read_folders(root)


def read_folders(root: Path) -> Listing:
    """A class's description stands in for the captions that its files lack."""
    root = next((root / name for name in WRAPPERS if (root / name).is_dir()), root)
    if (archives := sorted(root.glob("*.rar"))) and not any(root.glob("*/*.avi")):
        raise InputError(
            f"{root} still holds archives: {name_some(path.name for path in archives)}. Unpack each with `bsdtar -xf`."
        )
    folders = read_class_folders(root)
    replace(folders, empty=[name for name in folders.empty if name not in SPLIT_LISTS]).check_filled()
    described = {label: (text,) for label, text in folders.descriptions.items() if text}
    items = [replace(item, captions=item.captions or described.get(item.label, ())) for item in folders.items]
    return Listing(items, _novel_classes(root), descriptions=folders.descriptions)


def _novel_classes(root: Path) -> list[str] | None:
    return read_class_list(root / "testclasses.txt") if (root / "testclasses.txt").is_file() else None
