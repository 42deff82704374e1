"""The rows of CSV and JSON Lines tables, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from fewforge.errors import InputError
from fewforge.utils.files import MAX_TEXT_BYTES, read_text

HEADER = re.compile(r"(?:^|[,;\t|]) *+\"? *+file[_ ]?name *+\"? *+(?:$|[,;\t|])", re.IGNORECASE)
DELIMITERS = ",;\t|"
MAX_LINES, MAX_CELLS = 1_000_000, 10_000_000
NUMBERED_COLUMNS = ("label", "group")
REMEMBERED_COLUMNS = 4096
WHOLE, FRACTION = re.compile(r"(-?\d+)\.0"), re.compile(r"-?\d*\.\d*[1-9]0*")

Cells = Iterable[tuple[str, Any]]


def read_rows(
    path: Path, usual_header: str = "file_name,text", most_lines: int = MAX_LINES, most_bytes: int = MAX_TEXT_BYTES
) -> list[tuple[int, dict[str, list[str]]]]:
    """Each row's line number and its values by column, whose name is in lower case, without spaces and underscores.

    A column has several values if the header repeats it, or if its cell is a JSON list.
    """
    text = read_text(path, most_bytes).rstrip()
    # Both are counted before any is made, as each takes far more memory than it does bytes.
    if text.count("\n") > most_lines or sum(map(text.count, DELIMITERS)) > MAX_CELLS:
        raise InputError(
            f"{path} has more than {most_lines:,} rows or {MAX_CELLS:,} separators. Keep fewer rows or columns."
        )
    rows, lines = [], text.split("\n")
    is_json = path.suffix.lower() == ".jsonl"
    for number, cells in _json_rows(path, lines) if is_json else _csv_rows(path, lines, usual_header):
        row: dict[str, list[str]] = defaultdict(list)
        for column, cell in cells:
            values = cell if isinstance(cell, list) else [cell]
            row[_plain_name(column)] += [str(value) for value in values if value is not None]
        rows.append((number, dict(row)))
    for column in NUMBERED_COLUMNS:
        _restore_integers([row[column] for _, row in rows if column in row])
    return rows


@lru_cache(REMEMBERED_COLUMNS)
def _plain_name(column: str) -> str:
    """Remembered, so that all rows share one copy of it."""
    return re.sub(r"[\s_]", "", column.lower())


def _restore_integers(cells: list[list[str]]) -> None:
    """pandas writes 1 as 1.0 in a column with gaps. A column that also has 1.5 is left as it is."""
    if not any(FRACTION.fullmatch(value.strip()) for cell in cells for value in cell):
        for cell in cells:
            cell[:] = [whole[1] if (whole := WHOLE.fullmatch(value.strip())) else value for value in cell]


def _csv_rows(path: Path, lines: list[str], usual_header: str) -> Iterator[tuple[int, Cells]]:
    start = next((index for index, line in enumerate(lines) if HEADER.search(line)), None)
    if start is None:
        raise InputError(f"{path} has no file_name column. Start it with a line such as: {usual_header}")
    delimiter = max(DELIMITERS, key=lines[start].count)
    table = io.StringIO("\n".join(line.rstrip() for line in lines[start:]))
    # Without `strict`, a stray quote would swallow all later rows.
    reader = csv.reader(table, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("more cells than columns")
            if any(cell.strip() for cell in cells):
                yield start + reader.line_num, zip(header, cells, strict=False)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + reader.line_num}: {error}. "
            f"Put quotes around a cell that contains {delimiter!r} or a quote, and double the quotes inside."
        ) from error


def _json_rows(path: Path, lines: list[str]) -> Iterator[tuple[int, Cells]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, {**json.loads(line, parse_constant=lambda _: None)}.items()  # NaN is a gap.
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}: not one JSON object ({error}). Correct or remove it."
                ) from error
