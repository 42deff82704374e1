"""Captions beside files, in metadata tables, and one description a class."""

import csv
import io
import json
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fewforge.errors import InputError, name_some
from fewforge.utils.files import read_text

log = logging.getLogger(__name__)

TABLES = ("metadata.csv", "metadata.jsonl")
DESCRIPTION = "description.txt"
CAPTION_COLUMNS = ("text", "caption", "captions", "description", "prompt")
HEADER = re.compile(r"(?:^|[,;\t|]) *\"? *file[_ ]?name *\"? *(?:$|[,;\t|])", re.IGNORECASE)
MAX_CAPTIONS = 100


@dataclass
class Annotations:
    """What the text files of a folder say. `files` holds those that were used."""

    captions: dict[Path, list[str]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[Path, str] = field(default_factory=dict)
    groups: dict[Path, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    files: set[Path] = field(default_factory=set)


def read_caption_file(path: Path) -> tuple[str, ...]:
    """One caption a line. Reed's files have U+FFFD where a space belongs."""
    return tuple(caption for line in read_text(path).split("\n") if (caption := _tidy(line)))


def read_annotations(root: Path, files: Sequence[Path], media: Sequence[Path]) -> Annotations:
    notes = Annotations()
    owners: dict[str, list[Path]] = defaultdict(list)
    for path in media:
        owners[_key(path)].append(path)
        owners[_key(path.with_suffix(""))].append(path)
    for path in files:
        if path.name.lower() in TABLES:
            _read_table(path, owners, notes)
        elif path.suffix.lower() == ".txt" and (described := owners.get(_key(path.with_suffix("")))):
            for owner in described:
                notes.captions[owner].extend(read_caption_file(path))
        elif path.name.lower() == DESCRIPTION and path.parent.parent == root:
            notes.descriptions[path.parent.name] = " ".join(read_caption_file(path))
        else:
            continue
        notes.files.add(path)
    if crowded := [path for path, captions in notes.captions.items() if len(captions) > MAX_CAPTIONS]:
        raise InputError(f"These files have more than {MAX_CAPTIONS} captions: {name_some(crowded)}. Keep the best.")
    return notes


def _read_table(path: Path, owners: dict[str, list[Path]], notes: Annotations) -> None:
    unmatched: list[str] = []
    columns: set[str] = set()
    for number, cells in _json_rows(path) if path.suffix.lower() == ".jsonl" else _csv_rows(path):
        row = {re.sub(r"[\s_]", "", key.lower()): value for key, value in cells.items()}
        columns |= row.keys()
        name = str(row.get("filename") or "").strip()
        described = owners.get(_key(path.parent / name.replace("\\", "/")), [])
        described = [owner for owner in described if owner == path.parent / name] or described
        if not described:
            unmatched.append(f"line {number} ({name!r})")
        for owner in described:
            for value in (row[column] for column in row if column.rstrip("0123456789") in CAPTION_COLUMNS):
                texts = value if isinstance(value, list) else [value]
                notes.captions[owner].extend(filter(None, (_tidy(str(text)) for text in texts if text is not None)))
            if row.get("label") is not None and (label := _tidy(str(row["label"]))):
                notes.labels[owner] = label
            if row.get("group") is not None and (group := _tidy(str(row["group"]))):
                notes.groups[owner] = group
    if unmatched:
        log.warning("%s names files that are not there, so these rows are not used: %s", path, name_some(unmatched))
    if not {column.rstrip("0123456789") for column in columns} & {*CAPTION_COLUMNS, "label", "group"}:
        log.warning("%s is not used: it has no column named %s, label or group.", path, ", ".join(CAPTION_COLUMNS))


def _csv_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = read_text(path).split("\n")
    start = next((index for index, line in enumerate(lines) if HEADER.search(line)), None)
    if start is None:
        raise InputError(f"{path} has no file_name column. Start it with a line such as: file_name,text")
    delimiter = max(",;\t|", key=lines[start].count)
    table = io.StringIO("\n".join(line.rstrip() for line in lines[start:]))
    # Without `strict`, a stray quote would swallow all later rows.
    reader = csv.reader(table, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("more cells than columns")
            if any(cell.strip() for cell in cells):
                yield start + reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + reader.line_num}: {error}. "
            f"Put quotes around a caption that contains {delimiter!r} or a quote, and double the quotes inside."
        ) from error


def _json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                yield number, {**json.loads(line)}
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not one JSON object ({error}).") from error


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufffd", " ").split())


def _key(path: Path) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()
