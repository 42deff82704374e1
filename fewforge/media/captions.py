"""Captions beside files, in metadata tables, and one description per class."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fewforge.errors import InputError, name_some
from fewforge.media.tables import read_rows
from fewforge.utils.files import read_text

log = logging.getLogger(__name__)

TABLES = ("metadata.csv", "metadata.jsonl")
DESCRIPTION = "description.txt"
CAPTION_COLUMNS = ("text", "caption", "captions", "description", "prompt")
MAX_CAPTIONS = 100
MAX_CAPTION_BYTES = 2**24
NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
# The mark of a lost character, and half of an emoji, which JSON can hold but UTF-8 cannot.
NO_CHARACTER = re.compile(r"[\ufffd\ud800-\udfff]")
# A detector's line has a box's four numbers or more, and at most a class's name beside them.
BOX_NUMBERS, BOX_WORDS = 4, 2
BOX_CLASSES = "classes.txt"


@dataclass
class Annotations:
    """What the text files of a folder say. `files` holds those that were used, and `labelled_folders` the
    folders whose table has labels.
    """

    captions: dict[Path, list[str]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[Path, str] = field(default_factory=dict)
    groups: dict[Path, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    files: set[Path] = field(default_factory=set)
    labelled_folders: set[Path] = field(default_factory=set)


def read_caption_file(path: Path) -> tuple[str, ...]:
    """One caption a line. Reed's files have U+FFFD where a space belongs."""
    return tuple(caption for line in read_text(path, MAX_CAPTION_BYTES).split("\n") if (caption := _tidy(line)))


def is_box_file(path: Path) -> bool:
    """Whether it holds boxes or outlines for a detector, as YOLO's text files do, or the list of their classes."""
    if path.suffix.lower() != ".txt" or path.name.lower() == DESCRIPTION:
        return False
    try:
        return path.name.lower() == BOX_CLASSES or _are_boxes(read_caption_file(path))
    except (InputError, OSError):
        return False


def read_annotations(root: Path, files: Sequence[Path], media: Sequence[Path]) -> Annotations:
    notes, owners = Annotations(), Owners(media)
    first_rows: dict[tuple[Path, str], str] = {}
    for path in files:
        if path.name.lower() in TABLES:
            _read_table(path, owners, notes, first_rows)
        elif path.suffix.lower() == ".txt" and (described := owners.at(path.with_suffix(""))) and path not in described:
            if _are_boxes(captions := read_caption_file(path)) and captions:
                continue
            for owner in described:
                notes.captions[owner].extend(captions)
        elif path.name.lower() == DESCRIPTION and path.parent.parent == root:
            notes.descriptions[path.parent.name] = " ".join(read_caption_file(path))
        else:
            continue
        notes.files.add(path)
    if crowded := [path for path, captions in notes.captions.items() if len(captions) > MAX_CAPTIONS]:
        raise InputError(f"These files have more than {MAX_CAPTIONS} captions: {name_some(crowded)}. Keep the best.")
    return notes


class Owners:
    """The images and videos that a name refers to, with or without their suffix, and in any case."""

    def __init__(self, media: Sequence[Path]) -> None:
        self.by_path: dict[str, list[Path]] = defaultdict(list)
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for path in media:
            for form in {path, path.with_suffix("")}:
                self.by_path[_key(form)].append(path)
                self.by_name[_key(Path(form.name))].append(path)

    def at(self, path: Path) -> list[Path]:
        return self.by_path.get(_key(path), [])

    def named(self, folder: Path, name: str) -> list[Path]:
        """A bare name also refers to a file further down, if no other has it."""
        if described := self.at(folder / name.replace("\\", "/")):
            return [owner for owner in described if owner == folder / name] or described
        namesakes = self.by_name.get(_key(Path(name)), [])
        return namesakes if len(namesakes) == 1 and namesakes[0].is_relative_to(folder) else []


def _read_table(path: Path, owners: Owners, notes: Annotations, first_rows: dict[tuple[Path, str], str]) -> None:
    """`first_rows` says where each file's label and group were given."""
    unmatched: list[str] = []
    columns: set[str] = set()
    for number, row in read_rows(path):
        columns |= row.keys()
        place = f"{path}, line {number}"
        name = one_value(row, "filename", place, tidy=False)
        if not (described := owners.named(path.parent, name)):
            unmatched.append(f"line {number} ({name!r})")
        for owner in described:
            notes.captions[owner].extend(row_captions(row))
            for column, known in (("label", notes.labels), ("group", notes.groups)):
                if not (value := one_value(row, column, place)):
                    continue
                first = first_rows.setdefault((owner, column), place)
                if known.setdefault(owner, value) != value:
                    raise InputError(
                        f"{owner} has two {column}s: {known[owner]!r} ({first}) and {value!r} ({place}). Keep one."
                    )
                if column == "label":
                    notes.labelled_folders.add(path.parent)
    if unmatched:
        log.warning("%s names files that are not there, so these rows are not used: %s", path, name_some(unmatched))
    if not {column.rstrip("0123456789") for column in columns} & {*CAPTION_COLUMNS, "label", "group"}:
        log.warning("%s is not used: it has no column named %s, label or group.", path, ", ".join(CAPTION_COLUMNS))


def row_captions(row: dict[str, list[str]]) -> tuple[str, ...]:
    cells = (values for column, values in row.items() if column.rstrip("0123456789") in CAPTION_COLUMNS)
    return tuple(caption for values in cells for value in values if (caption := _tidy(value)))


def one_value(row: dict[str, list[str]], column: str, place: str, tidy: bool = True) -> str:
    values = {_tidy(value) if tidy else value.strip() for value in row.get(column, ())} - {""}
    if len(values) > 1:
        raise InputError(f"{place} gives more than one {column}: {name_some(sorted(values))}. Keep one.")
    return values.pop() if values else ""


def _are_boxes(lines: Sequence[str]) -> bool:
    for line in lines:
        numbers = [bool(NUMBER.fullmatch(word)) for word in line.replace(",", " ").split()]
        if sum(numbers) < BOX_NUMBERS or numbers.count(False) > BOX_WORDS:
            return False
    return True


def _tidy(text: str) -> str:
    return " ".join(NO_CHARACTER.sub(" ", unicodedata.normalize("NFC", text)).split())


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()
