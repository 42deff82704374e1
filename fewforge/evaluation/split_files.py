"""Class splits from files: ours, and those that other few-shot code keeps, with one file per part."""

import csv
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fewforge.errors import InputError, name_some
from fewforge.utils.files import read_text
from fewforge.utils.yaml_files import parse_yaml

PARTS = ("base", "validation", "novel")
PART_OF_KEY = {**{part: part for part in PARTS}, "train": "base", "val": "validation", "test": "novel"}
# For each name of a file of novel classes, the names of its companions, the preferred first. Xian et al. give three
# numbered divisions of their seen classes.
COMPANIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "novel": {"base": ("base",), "validation": ("val", "validation")},
    "test": {"base": ("train",), "validation": ("val", "validation")},
    "testclasses": {"base": ("trainclasses", "trainclasses1"), "validation": ("valclasses", "valclasses1")},
}
STRUCTURED_SUFFIXES = (".json", ".yaml", ".yml")
SUFFIXES = (*STRUCTURED_SUFFIXES, ".csv", ".txt")
LABEL_COLUMN = re.compile(r"label|class([_ ]?name)?", re.IGNORECASE)
PART_COLUMNS = ("split", "part", "set", "subset")
DELIMITERS = ",;\t|"
MAX_BYTES = 2**28

Split = dict[str, list[str]]


def read_class_list(file: Path) -> list[str]:
    """One class per line."""
    return _lines(read_text(file))


def read_split(path: Path) -> Split:
    """The class names under `novel`, and under `base` and `validation` if those are given."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a split file, or the folder that holds one file per part.")
    if path.is_dir():
        return _read_folder(path)
    content = _read_file(path)
    if isinstance(content, dict):
        return content
    names, is_plain = content
    stem = path.stem.lower()
    part = next((part for parts in COMPANIONS.values() for part, stems in parts.items() if stem in stems), "novel")
    if part == "base" or stem == "trainvalclasses" or (part == "validation" and not is_plain):
        raise InputError(f"By its name, {path} holds no novel classes. Give its folder, or the file of novel classes.")
    # Beside a plain list, all other classes are base classes. A list of images is always one of a set.
    return {"novel": names} if is_plain else {"novel": names} | _companions(path)


def _read_folder(folder: Path) -> Split:
    files = [file for file in sorted(folder.iterdir()) if file.stem.lower() in COMPANIONS]
    splits = {
        file: {"novel": _read_part(file)} | _companions(file) for file in files if file.suffix.lower() in SUFFIXES
    }
    if not splits:
        raise InputError(
            f"{folder} has no file of novel classes, such as novel.json, test.csv or testclasses.txt. "
            "Give the folder that holds it, or one split file."
        )
    first, *others = ({part: set(names) for part, names in split.items()} for split in splits.values())
    if any(other != first for other in others):
        raise InputError(f"{folder} holds different splits: {name_some(file.name for file in splits)}. Give one file.")
    return next(iter(splits.values()))


def _companions(novel_file: Path) -> Split:
    beside = {file.name.lower(): file for file in novel_file.parent.iterdir()}
    split = {}
    for part, stems in COMPANIONS.get(novel_file.stem.lower(), {}).items():
        if files := [beside[name] for stem in stems if (name := stem + novel_file.suffix.lower()) in beside]:
            split[part] = _read_part(files[0])
    return split


def _read_part(file: Path) -> list[str]:
    if isinstance(content := _read_file(file), dict):
        raise InputError(f"{file} holds a whole split, not one part. Give that file itself.")
    if not content[0]:
        raise InputError(f"{file} lists no classes. Fill or remove it.")
    return content[0]


def _read_file(file: Path) -> Split | tuple[list[str], bool]:
    """A whole split, or one part's classes and whether they came as a plain list."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MiB. List only the classes' names.")
    text = read_text(file)
    if file.suffix.lower() == ".csv" and (labels := _label_column(file, text)) is not None:
        return labels, False
    if file.suffix.lower() not in STRUCTURED_SUFFIXES:
        return _lines(text), True
    content = _parse(file, text)
    if isinstance(content, list):
        return _names(file, "its list", content), True
    if not isinstance(content, dict):
        content = {}
    if "image_labels" in content:
        return _classes_with_images(file, content), False
    if "class_names" in content:  # easyfsl
        return _names(file, "`class_names`", content["class_names"]), False
    return _whole_split(file, content)


def _parse(file: Path, text: str) -> Any:
    """Every name stays text, so `007` and `no` stay as typed."""
    with suppress(json.JSONDecodeError, RecursionError):  # YAML covers JSON, but takes seconds over a list of images.
        return json.loads(text, parse_int=str, parse_float=str)
    return parse_yaml(text.expandtabs(), file, yaml.BaseLoader)


def _whole_split(file: Path, content: dict[str, Any]) -> Split:
    parts = {key: PART_OF_KEY.get(key.strip().lower()) for key in content}
    if "novel" not in parts.values():
        raise InputError(
            f"{file} must hold a list of class names under `novel`, and may under `base` and `validation`."
        )
    split = {}
    for key, part in parts.items():
        if part is None:
            raise InputError(f"{file} has the unknown key {key}. Use {', '.join(PARTS)}, or train, val, test.")
        if part in split:
            twins = " and ".join(f"`{other}`" for other in parts if parts[other] == part)
            raise InputError(f"{file} has {twins}, which mean the same. Keep one.")
        split[part] = _names(file, f"`{key}`", content[key])
    return split


def _classes_with_images(file: Path, content: dict[str, Any]) -> list[str]:
    """In Chen et al.'s file lists, `label_names` has the classes of all parts, and `image_labels` indexes it."""
    names = _names(file, "`label_names`", content.get("label_names"))
    by_index = {str(index): name for index, name in enumerate(names)}
    labels = dict.fromkeys(
        label.removesuffix(".0") for label in _names(file, "`image_labels`", content["image_labels"])
    )
    if unknown := [label for label in labels if label not in by_index]:
        raise InputError(
            f"{file} has the image labels {name_some(unknown)}, but only {len(names)} `label_names`, "
            "counted from 0. Write the file again."
        )
    return [by_index[label] for label in labels]


def _label_column(file: Path, text: str) -> list[str] | None:
    """The classes of a table with a row per image, as FEAT's and easyfsl's are, or None if there is no header."""
    lines = text.split("\n")
    for start, line in enumerate(lines):
        delimiter = max(DELIMITERS, key=line.count)
        header = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
        columns = [index for index, cell in enumerate(header) if LABEL_COLUMN.fullmatch(cell)]
        # One name amid a plain list is a class, and no header.
        if columns and (len(header) > 1 or start == 0):
            break
    else:
        return None
    if marks := [cell for cell in header if cell.lower() in PART_COLUMNS]:
        raise InputError(f"{file} has a `{marks[0]}` column, but a table holds one part. Save one table per part.")
    if len(columns) > 1:
        raise InputError(f"{file} has several columns of classes: {name_some(header[i] for i in columns)}. Keep one.")
    rows = csv.reader(
        (line.rstrip() for line in lines[start + 1 :]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    labels = {}
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells):
                if len(cells) <= columns[0] or not (label := cells[columns[0]].strip()):
                    raise csv.Error("the row has no class")
                labels[label] = True
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1 + rows.line_num}: {error}. Correct or remove it.") from error
    return list(labels)


def _names(file: Path, what: str, values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InputError(f"In {file}, {what} must be a flat list without gaps. Write it as [first, second].")
    return values


def _lines(text: str) -> list[str]:
    return [name for line in text.splitlines() if (name := line.strip())]
