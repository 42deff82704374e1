"""Labelled time ranges of long videos, from a table with the columns `file_name`, `start`, `end` and `label`."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fewforge.errors import InputError, UnreadableError, name_some
from fewforge.media.captions import MAX_CAPTIONS, Owners, one_value, row_captions
from fewforge.media.folders import ClassFolders, Item, known_group, media_below
from fewforge.media.kinds import is_video
from fewforge.media.player import Player
from fewforge.media.sampling import SHORTEST_SECONDS, within
from fewforge.media.tables import read_rows
from fewforge.media.timeline import ROUNDING_SECONDS, Span

log = logging.getLogger(__name__)

COLUMNS = ("file_name", "start", "end", "label")
MAX_ROWS = 100_000
MAX_TABLE_BYTES = 64 * 2**20
# Seconds, minutes:seconds or hours:minutes:seconds, with a decimal point or comma.
TIME = re.compile(r"(?:(?:([0-9]{1,6}):)?([0-9]{1,6}):)?([0-9]{1,9}(?:[.,][0-9]*)?|[.,][0-9]+) ?s?")
# In these, a mark may be a decimal one or separate thousands.
GROUPED = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
# Ranges with different labels may share this much, as one often ends on the second in which the next begins.
SHARED_SECONDS, SHARED_SHARE = 1.0, 0.5


def read_ranges(table: Path, root: Path | None = None, frame_folders: bool = False) -> ClassFolders:
    """One item per row. All ranges of a video share a group, unless a `group` column names a wider one.

    Args:
        root: The folder that holds the videos, by default the table's own.
        frame_folders: Whether a row may name a folder of numbered frames.
    """
    root = table.parent if root is None else root
    rows = _rows(table)
    videos = _Videos(root, table.parent, frame_folders)
    by_video: dict[Path, list[tuple[int, Item]]] = defaultdict(list)
    unlabelled = []
    for number, row in rows:
        place = f"{table}, line {number}"
        if not (label := one_value(row, "label", place)):
            unlabelled.append(number)
            continue
        path = videos.named(one_value(row, "filename", place, tidy=False), place)
        group = one_value(row, "group", place) or None
        item = Item(path, label, row_captions(row), group=group, span=_span(row, place), frame_folder=path.is_dir())
        by_video[path].append((number, item))
    if not by_video:
        raise InputError(f"{table} has no row with a label. Give each range the name of its class.")
    if unlabelled:
        log.warning("Left out, as they have no label: %s, lines %s", table, name_some(unlabelled))
    return ClassFolders([item for own in by_video.values() for item in _checked(table, own)], {}, [])


def parse_time(text: str) -> float | None:
    """`62.5`, `1:02.5` or `00:01:02,5` as seconds, or None for anything else."""
    if not (match := TIME.fullmatch(text.strip())):
        return None
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    if (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        return None
    return round(3600 * hours + 60 * minutes + seconds, 6)  # So that every spelling gives the same digest.


def _rows(table: Path) -> list[tuple[int, dict[str, list[str]]]]:
    if not table.is_file():
        raise InputError(f"{table} is not a file. Give a table with the columns {', '.join(COLUMNS)}.")
    if not (rows := read_rows(table, ",".join(COLUMNS), MAX_ROWS, MAX_TABLE_BYTES)):
        raise InputError(f"{table} has no rows. Write one per range, such as: talk.mp4,1:02.5,1:08,wave")
    present = {column for _, row in rows for column in row}
    if missing := [column for column in COLUMNS if column.replace("_", "") not in present]:
        raise InputError(f"{table} lacks the column {' and '.join(missing)}. It needs {', '.join(COLUMNS)}.")
    return rows


def _span(row: dict[str, list[str]], place: str) -> Span:
    times = []
    for column in Span._fields:
        if GROUPED.fullmatch(text := one_value(row, column, place)):
            raise InputError(
                f"{place}: the {column} {text!r} may have a decimal comma or mark thousands. "
                f"Write {text.replace(',', '.')} or {text.replace(',', '')}."
            )
        if (seconds := parse_time(text)) is None:
            raise InputError(f"{place}: the {column} {text!r} is no time. Write seconds, or 1:02.5, or 00:01:02.")
        times.append(seconds)
    span = Span(*times)
    if span.end < span.start:
        raise InputError(
            f"{place}: the range {span} ends before it starts. Swap the two, or give the end in place of a duration."
        )
    if span.seconds < SHORTEST_SECONDS:
        raise InputError(f"{place}: the range {span} has no length. Give an end that lies after the start.")
    return span


class _Videos:
    """Finds a row's video as written, and only then among all below the root, in any case and without its suffix."""

    def __init__(self, root: Path, beside: Path, frame_folders: bool) -> None:
        self.root, self.beside, self.frame_folders = root, beside, frame_folders
        self._found: dict[str, Path] = {}
        self._spellings: dict[Path, Path] = {}
        self._owners: Owners | None = None

    def named(self, name: str, place: str) -> Path:
        if name not in self._found:
            path = self._find(name, place)
            if path.is_dir() and not self.frame_folders:
                raise InputError(f"{place}: {path} is a folder. If it holds a video's frames, add --frame-folders.")
            if not (path.is_dir() or is_video(path)):
                raise InputError(f"{place}: {path} is no video. Only videos have time ranges.")
            # Two spellings of one file must count as one video.
            self._found[name] = self._spellings.setdefault(path.resolve(), path)
        return self._found[name]

    def _find(self, name: str, place: str) -> Path:
        if not name:
            raise InputError(f"{place} has no file_name. Name the video in every row.")
        for folder in (self.root, self.beside):
            with suppress(OSError):  # A name may be too long to look up.
                if (path := folder / name.replace("\\", "/")).exists():
                    return path
        self._owners = self._owners or Owners(media_below(self.root, self.frame_folders))
        found = [path for path in self._owners.named(self.root, name) if path.is_dir() or is_video(path)]
        if len(found) != 1:
            state = f"may be {name_some(found)}" if found else f"is not in {self.root}, or is there more than once"
            raise InputError(f"{place}: the video {name!r} {state}. Give its path from that folder.")
        return found[0]


def _checked(table: Path, rows: list[tuple[int, Item]]) -> list[Item]:
    """The ranges of one video in the order of their starts, cut at its end, in one group, and without repeats."""
    path = rows[0][1].path
    try:
        with Player(path) as player:
            length = player.length()
    except UnreadableError as error:
        raise InputError(f"{table}, line {rows[0][0]}: {error}") from error
    if len(groups := {item.group for _, item in rows} - {None}) > 1:
        raise InputError(f"{table} puts {path} in the groups {name_some(sorted(map(str, groups)))}. Keep one.")
    group = groups.pop() if groups else known_group(rows[0][1])
    kept: dict[Span, Item] = {}
    latest: dict[str, tuple[int, Span]] = {}  # Of each label, the range that ends last so far.
    for number, item in sorted(rows, key=lambda row: row[1].span or ()):
        assert item.span
        if (span := within(item.span, length)) is None:
            raise InputError(
                f"{table}, line {number}: the range {item.span} reaches past the end of {path}, which lasts "
                f"{length:.2f} seconds. Correct it: times count in seconds, not in frames or milliseconds."
            )
        latest = {label: own for label, own in latest.items() if own[1].end > span.start}
        for label, (line, other) in latest.items():
            allowed = min(SHARED_SECONDS, SHARED_SHARE * min(span.seconds, other.seconds))
            if label != item.label and min(span.end, other.end) - span.start > allowed + ROUNDING_SECONDS:
                raise InputError(
                    f"{table}: lines {line} and {number} give the same time of {path} two labels, {label!r} ({other}) "
                    f"and {item.label!r} ({span}). A moment has one class, so shorten or remove one of them."
                )
        if item.label not in latest or latest[item.label][1].end < span.end:
            latest[item.label] = number, span
        captions = tuple(dict.fromkeys((*kept.get(span, item).captions, *item.captions)))
        if len(captions) > MAX_CAPTIONS:
            raise InputError(f"{table}, line {number}: the range has more than {MAX_CAPTIONS} captions. Keep the best.")
        kept[span] = replace(item, span=span, group=group, captions=captions)
    return list(kept.values())
