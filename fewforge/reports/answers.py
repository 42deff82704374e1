"""`classify`'s answers as a table, CSV or JSON lines. Each writer prints an `Answer.record` as it comes."""

import csv
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fewforge.model.answers import DECIMALS, Answer
from fewforge.model.reading import shown_span
from fewforge.reports.tables import printable, spreadsheet_safe

Writer = Callable[[dict[str, Any]], None]
NONE_OF_THESE = "none of these"
WITHHELD = {"unknown": NONE_OF_THESE, "unsure": "unsure"}


def write_json(answer: dict[str, Any]) -> None:
    print(json.dumps(answer))


def csv_writer(top: int, windows: bool, reasons: bool) -> Writer:
    """With `reasons`, a last column tells an unsure answer from "none of these"."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    first, last = ["path", *(["start", "end"] if windows else []), "label", "probability"], ["reason"] * reasons
    writer.writerow([*first, *(f"{key}_{n}" for n in range(2, top + 1) for key in ("label", "probability")), *last])

    def write(answer: dict[str, Any]) -> None:
        others = _others(answer, answer.get("guess", answer["label"]))[: top - 1]
        cells = [*map(answer.get, first), *(value for other in others for value in other.values())]
        writer.writerow(map(spreadsheet_safe, [*cells, *map(answer.get, last)]))

    return write


def table_writer(classes: Sequence[Any], heading: str = "label") -> Writer:
    """Columns are as wide as the longest class name, so that rows can be printed as they come."""
    width = max(len(str(name)) for name in [*classes, NONE_OF_THESE])
    print(f"{heading:<{width}}  probability  file")

    def write(answer: dict[str, Any]) -> None:
        span = shown_span(answer["start"], answer["end"]) if "start" in answer else ""
        label = WITHHELD[answer["reason"]] if "reason" in answer else answer["label"]
        print(printable(f"{label!s:<{width}}  {answer['probability']:11.1%}  {answer['path']}{span}"))
        for other in _others(answer, answer["label"]):
            print(printable(f"{other['label']!s:<{width}}  {other['probability']:11.1%}"))

    return write


def suggestion_record(answer: Answer, is_detector: bool) -> dict[str, Any]:
    """`label` is the model's guess even for an unfamiliar file, unless it has no other class to guess."""
    label, share = answer.label if is_detector else answer.guess, round(answer.probability, DECIMALS)
    return {"path": answer.entry.place.path, "label": label, "probability": share, "familiar": not answer.unknown}


def suggestion_writer(classes: Sequence[Any]) -> Writer:
    write = table_writer(classes, "guess")

    def write_suggestion(record: dict[str, Any]) -> None:
        if record["label"] is None:
            write(record | {"reason": "unknown"})
        else:
            write(record if record["familiar"] else record | {"path": f"{record['path']}  (like no taught class)"})

    return write_suggestion


def _others(answer: dict[str, Any], label: Any) -> list[dict[str, Any]]:
    """A class with a threshold may be the answer without being the most probable."""
    return [other for other in answer.get("top", []) if other["label"] != label]
