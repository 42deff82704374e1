"""The zero-shot benchmarks of Xian et al.: a features file and a splits file, both from MATLAB."""

from pathlib import Path

from datamodules.datasets.base import DataSet
from datamodules.formats.finding import folders_near
from datamodules.formats.matlab import variable_names
from datamodules.formats.xian import FEATURES_KEY, RESNET_FILE, SPLITS_KEY, read_xian
from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet
from fewforge.media.walking import entries

USUAL_FILES = {FEATURES_KEY: RESNET_FILE, SPLITS_KEY: "att_splits.mat"}


class Xian(DataSet):
    by_hand = (
        "Get http://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip and add it with --archive, "
        "or put res101.mat and att_splits.mat into {folder}."
    )
    by_hand_file = "*.mat"

    def __init__(self, features: str | None = None, splits: str | None = None) -> None:
        """
        Args:
            features: The features file, from the data's folder, if neither the path nor the usual name gives it.
            splits: The same for the splits file.
        """
        self.named = {FEATURES_KEY: features, SPLITS_KEY: splits}

    def read(self, root: Path) -> FeatureSet:
        """`root` is the folder, or either file."""
        folder = _data_folder(root) if root.is_dir() else root.parent
        files = {key: folder / Path(name).expanduser() for key, name in self.named.items() if name}
        if not root.is_dir():
            if not (own := USUAL_FILES.keys() & variable_names(root)):
                raise InputError(
                    f"{root} holds neither `{FEATURES_KEY}` nor `{SPLITS_KEY}`, so it is not one of Xian et al.'s "
                    "files. Give res101.mat, att_splits.mat or their folder."
                )
            files |= dict.fromkeys(own, root)
        features, splits = (files.get(key) or _file_with(key, folder) for key in (FEATURES_KEY, SPLITS_KEY))
        return read_xian(features, splits)


def _matlab_files(folder: Path) -> list[Path]:
    return [folder / name for name, is_folder in entries(folder) if not is_folder and name.lower().endswith(".mat")]


def _data_folder(root: Path) -> Path:
    """`xlsa17/data/` holds a folder for each data set."""
    if _matlab_files(root):
        return root
    folders = [folder for folder in folders_near(root) if _matlab_files(folder)]
    if len(folders) > 1:
        raise InputError(f"{root} holds several data sets: {name_some(folders)}. Give one of them.")
    return folders[0] if folders else root


def _file_with(key: str, folder: Path) -> Path:
    """The file of the usual name, or else the only one with that variable."""
    usual = USUAL_FILES[key]
    if (folder / usual).is_file():
        return folder / usual
    files = [file for file in _matlab_files(folder) if key in variable_names(file)]
    if not files:
        raise InputError(f"{folder} has no {usual}, and no other .mat file with `{key}`. Put it there.")
    if len(files) > 1:
        raise InputError(
            f"{folder} has several files with `{key}`: {name_some(file.name for file in files)}. "
            "Give one of them as the data, or name it in the layout's `features` or `splits` argument."
        )
    return files[0]
