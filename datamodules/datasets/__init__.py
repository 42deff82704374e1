"""The one door for data sets. Each has a file here with its reader, links and split."""

import inspect
from pathlib import Path

from datamodules.datasets.base import DataSet, Download
from datamodules.datasets.checks import checked
from datamodules.datasets.layouts import layout_of, stored_features_in
from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.folders import Item
from fewforge.utils.plugins import Plugin, Spec

__all__ = ["DATA_SETS", "DataSet", "Download", "Item", "Listing", "data_set", "layout_of", "read_data", "read_listing"]

DATA_SETS = {
    "cub": Plugin("datamodules.datasets.cub.Cub"),
    "flowers": Plugin("datamodules.datasets.flowers.Flowers"),
    "folders": Plugin("datamodules.datasets.folders.Folders"),
    "ucf101": Plugin("datamodules.datasets.ucf101.Ucf101"),
    "hmdb51": Plugin("datamodules.datasets.hmdb51.Hmdb51"),
    "olympic": Plugin("datamodules.datasets.olympic.Olympic"),
    "caffe": Plugin("datamodules.datasets.caffe.Caffe"),
    "xian": Plugin("datamodules.datasets.xian.Xian"),
}


def data_set(layout: Spec | DataSet) -> DataSet:
    """The data set that a built-in name, a class path or a config names."""
    if not isinstance(layout, str | dict):
        _check_class(type(layout), _class_path(layout))
        return layout
    plugin = Plugin.named(layout, "data set layout", DATA_SETS)
    _check_class(plugin.imported(), plugin.class_path)
    return plugin.build()


def read_data(path: Path, layout: Spec | DataSet | None = None) -> Listing | FeatureSet:
    """Read a data set's folder, a feature file or Xian et al.'s files. Without a `layout`, the files tell it.

    Stored features may stand in for the pictures or clips of any built-in layout. A researcher's own layout reads
    every `path` itself.
    """
    path = Path(path).expanduser()
    reader = None if layout is None else data_set(layout)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a data set's folder or a feature file.")
    if reader is None or _is_built_in(reader):
        if not path.is_dir() and path.suffix.lower() != ".mat":
            return FeatureSet.load(path)
        if reader is None:
            reader = data_set(layout_of(path))
        elif (stored := stored_features_in(path)) and _class_path(reader) != DATA_SETS[stored].class_path:
            reader = data_set(stored)
    return checked(reader.read(path), f"{type(reader).__name__}.read")


def read_listing(path: Path, layout: Spec | DataSet | None = None) -> Listing:
    """Like `read_data`, for work that needs the images or videos themselves."""
    if not isinstance(listing := read_data(path, layout), Listing):
        raise InputError(f"{path} holds features, but this needs images or videos. Give the data set's folder.")
    return listing


def _check_class(kind: object, name: str) -> None:
    read = getattr(kind, "read", None)
    if not callable(read) or read is DataSet.read:
        raise InputError(f"{name} has no `read` method. Add `read(self, root)`, which returns a Listing or FeatureSet.")
    if not (isinstance(kind, type) and issubclass(kind, DataSet)):
        raise InputError(f"{name} is not a data set. Derive it from datamodules.datasets.DataSet.")
    if inspect.isfunction(inspect.getattr_static(kind, "read")):
        try:
            inspect.signature(read).bind("self", "root")
        except TypeError as error:
            raise InputError(f"{name}.read must take one path, as in `read(self, root)`: {error}.") from error


def _class_path(reader: object) -> str:
    return f"{type(reader).__module__}.{type(reader).__qualname__}"


def _is_built_in(reader: DataSet) -> bool:
    return any(plugin.class_path == _class_path(reader) for plugin in DATA_SETS.values())
