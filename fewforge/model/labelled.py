"""Class folders, time ranges or a feature file, as `teach`, `score` and `check` take them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, Label
from fewforge.media.digests import media_digest
from fewforge.media.folders import ClassFolders, read_class_folders
from fewforge.media.ranges import read_ranges
from fewforge.model.encoders import Encoders
from fewforge.model.examples import row_digests
from fewforge.model.reading import Entry, Reading, file_entries, row_entries
from fewforge.utils.folder_names import UNKNOWN, UNSURE

log = logging.getLogger(__name__)


def read_labelled(
    source: Path, known: Collection[Label] = (), frame_folders: bool = False, annotations: Path | None = None
) -> FeatureSet | ClassFolders:
    """The folders in which `classify --sort-into` leaves unanswered files are no classes, unless they are `known`.

    With `annotations`, a table of time ranges, `source` is the folder that holds the videos.
    """
    if annotations:
        if not source.is_dir():
            raise InputError(f"{source} is not a folder. Give the folder that holds the videos of {annotations}.")
        return read_ranges(annotations, source, frame_folders)
    if source.is_file():
        return check_labelled(FeatureSet.load(source), str(source))
    folders = read_class_folders(source, frame_folders)
    unanswered = {UNSURE, UNKNOWN} - set(known)
    if left_out := sorted({item.label for item in folders.items} & unanswered):
        log.warning("Left out, as they hold files without an answer: %s. To use one, rename it.", name_some(left_out))
    items = [item for item in folders.items if item.label not in unanswered]
    return replace(folders, items=items, empty=[name for name in folders.empty if name not in unanswered])


def check_labelled(rows: FeatureSet, name: str = "The feature set") -> FeatureSet:
    if rows.classes == [""]:
        raise InputError(
            f"{name} has no labels, as it was extracted from an unlabelled folder. It serves `classify` and `suggest`. "
            "Here, give class folders, or a feature file that was extracted from them."
        )
    return rows


def labelled_entries(
    encoders: Encoders, labelled: FeatureSet | ClassFolders, root: Path, reading: Reading
) -> Iterator[Entry | InputError]:
    """An entry or an error for each labelled file, in order."""
    if isinstance(labelled, FeatureSet):
        yield from row_entries(encoders.fitting(labelled), reading.finder)
    else:
        yield from file_entries(encoders.network, ((item, root) for item in labelled.items), reading.cache)


def labels_of(labelled: FeatureSet | ClassFolders) -> list[Label]:
    return labelled.row_labels if isinstance(labelled, FeatureSet) else [item.label for item in labelled.items]


def count_repeats(labelled: FeatureSet | ClassFolders) -> int:
    """How many files have the very bytes of an earlier one."""
    if isinstance(labelled, FeatureSet):
        return len(labelled) - len(set(row_digests(labelled).tolist()))
    sizes = {item.path: item.path.stat().st_size for item in labelled.items if not (item.span or item.box)}
    uses = Counter(sizes.values())
    digests = [media_digest(path) for path, size in sizes.items() if uses[size] > 1]
    return len(digests) - len(set(digests))
