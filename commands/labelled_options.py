"""The ways in which `teach`, `extract`, `score` and `check` take labelled files."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from commands.options import CommandParser

if TYPE_CHECKING:
    from fewforge.features import FeatureSet, Label
    from fewforge.media.folders import ClassFolders

DEFAULT_BACKBONES = "default: DINOv2-small and SigLIP, or for clips X-CLIP and optical flow"


def add_labelled_flags(parser: CommandParser, folder_help: str) -> None:
    parser.reading.add_argument("folder", type=Path, nargs="?", metavar="FOLDER", help=folder_help)
    form = parser.reading.add_mutually_exclusive_group()
    form.add_argument(
        "--annotations",
        type=Path,
        metavar="TABLE",
        help="time ranges as file_name,start,end,label; the videos are in FOLDER, or beside the table",
    )
    form.add_argument("--layout", metavar="NAME", help="a data set's layout: a name, a class path or a YAML file")


def check_labelled_flags(parser: CommandParser, arguments: argparse.Namespace, needed: bool = True) -> None:
    """With a table alone, its folder becomes FOLDER."""
    if arguments.annotations:
        arguments.folder = arguments.folder or arguments.annotations.parent
    if arguments.folder is None and (needed or arguments.layout):
        parser.error("give a FOLDER" + ("" if arguments.layout else ", or --annotations TABLE"))
    if arguments.layout and arguments.frame_folders:
        parser.error("a --layout says for itself which folders are clips, so leave out --frame-folders")


def labelled_words(arguments: argparse.Namespace) -> list[str]:
    """The arguments by which another command reads the same files."""
    words = [str(arguments.folder), *["--frame-folders"] * arguments.frame_folders]
    for flag, value in (("--annotations", arguments.annotations), ("--layout", arguments.layout)):
        words += [flag, str(value)] if value else []
    return words


def labelled_of(arguments: argparse.Namespace, known: Collection["Label"] = ()) -> "FeatureSet | ClassFolders":
    return read_source(arguments.folder, known, arguments.frame_folders, arguments.annotations, arguments.layout)


def read_source(
    source: Path,
    known: Collection["Label"] = (),
    frame_folders: bool = False,
    annotations: Path | None = None,
    layout: str | None = None,
) -> "FeatureSet | ClassFolders":
    """Plain class folders are not read as the layout `folders`, which refuses an empty one."""
    from datamodules.datasets import layout_of, read_data
    from fewforge.features import FeatureSet
    from fewforge.media.folders import ClassFolders
    from fewforge.model.labelled import check_labelled, read_labelled

    may_be_data_set = not (annotations or frame_folders) and (source.is_dir() or source.suffix.lower() == ".mat")
    if not (layout or (may_be_data_set and layout_of(source) != "folders")):
        return read_labelled(source, known, frame_folders, annotations)
    if isinstance(data := read_data(source, layout), FeatureSet):
        return check_labelled(data, str(source))
    return ClassFolders(list(data.items), dict(data.descriptions), [])
