"""Unlabelled folders as feature sets. Their one class is named by the empty string."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from fewforge.backbones import Backbone
from fewforge.backbones.extraction import Encoded, extract_items
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.captions import read_annotations
from fewforge.media.folders import Item, media_below
from fewforge.media.kinds import is_media
from fewforge.media.walking import ModelFolder, entries, survey, walk

NO_LABEL = ""


@dataclass(frozen=True)
class Pile:
    """The images and videos below `root`, with a sentence for each file that is `left_out` or `unread`."""

    root: Path
    items: list[Item]
    left_out: list[str]
    unread: list[str]


def is_unlabelled(root: Path, frame_folders: bool = False) -> bool:
    """Whether most of a folder's images and videos lie at its top, with no table that labels them.

    If it has folders of frames, all of those must lie at its top.
    """
    if not root.is_dir():
        return False
    if frame_folders and (clips := [path for path in media_below(root, True) if path.is_dir()]):
        if any(root not in (clip, clip.parent) for clip in clips):
            return False
        return clips == [root] or not read_annotations(root, list(walk(root, True)), media_below(root, True)).labels
    top = [root / name for name, is_folder in entries(root) if not is_folder and is_media(root / name)]
    below = (path for path in survey(root) if isinstance(path, Path) and path.parent != root and is_media(path))
    if len(nested := list(islice(below, len(top)))) == len(top):
        return False
    files = [path for path in survey(root) if isinstance(path, Path)]
    return not read_annotations(root, files, [*top, *nested]).labels


def read_pile(root: Path, frame_folders: bool = False) -> Pile:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder of images or videos.")
    pile = Pile(root, [], [], [])
    for found in survey(root, frame_folders):
        if isinstance(found, OSError):
            pile.unread.append(f"{found.filename} cannot be read: {found.strerror}.")
        elif isinstance(found, ModelFolder):
            pile.left_out.append(f"{found.path} is left out, as it is a model.")
        elif found.is_dir() or is_media(found):
            pile.items.append(Item(found, NO_LABEL, frame_folder=found.is_dir()))
        else:
            pile.left_out.append(f"{found} is left out, as it is no image or video in a format that fewforge reads.")
    if not pile.items:
        raise InputError(" ".join([f"{root} has no images or videos. Give another folder.", *pile.unread]))
    return pile


def pile_rows(backbone: Backbone, pile: Pile, results: Sequence[Encoded | InputError]) -> FeatureSet:
    """The items that could be read. Their `ids` are their paths below the root."""
    read = [(item, result) for item, result in zip(pile.items, results, strict=True) if isinstance(result, Encoded)]
    if not read:
        raise InputError(f"No file in {pile.root} could be read. Repair or convert them.")
    items, encoded = zip(*read, strict=True)
    ids = np.array([item.path.relative_to(pile.root).as_posix() for item in items])
    return replace(extract_items(backbone, items, encoded), ids=ids)
