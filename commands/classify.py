"""`classify`: files or folders to class names and probabilities, as a stream."""

import argparse
import csv
import gc
import json
import math
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIN_WINDOW_SECONDS = 0.01


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="fewforge classify", description="Label images, videos, folders of them or feature files."
    )
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="also give the next best classes")
    parser.add_argument("--reject", action="store_true", help='answer "none of these" for what resembles no class')
    parser.add_argument("--window", type=float, metavar="SECONDS", help="label videos piece by piece")
    parser.add_argument("--backbone", metavar="FOLDER", help="where the model's networks are, if they have moved")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="one JSON object a line")
    form.add_argument("--csv", action="store_true")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.top < 1 or (arguments.window is not None and not MIN_WINDOW_SECONDS <= arguments.window < math.inf):
        parser.error(f"--top must be at least 1, and --window at least {MIN_WINDOW_SECONDS}")

    # Collecting garbage among torch's modules, as they load and again at exit, is a tenth of a short run.
    gc.disable()
    from fewforge import Classifier
    from fewforge.errors import InputError, name_some
    from fewforge.model.answers import LeftOut, answers
    from fewforge.reports.tables import printable

    gc.freeze()
    gc.enable()
    model = Classifier.load(arguments.model, arguments.backbone)
    if untested := model.untested_classes_:
        notice = f"No held-out example has tested the probabilities of {name_some(untested)}. They may be far off."
        print(printable(notice), file=sys.stderr)
    top = min(arguments.top, len(model.classes_))
    write = (
        write_json
        if arguments.json
        else csv_writer(top, bool(arguments.window))
        if arguments.csv
        else table_writer(model.classes_.tolist())
    )
    counts = Counter(answered=0)
    for answer in answers(model, arguments.paths, top, arguments.reject, arguments.window):
        if isinstance(answer, InputError):
            print(printable(f"fewforge classify: {answer}"), file=sys.stderr)
            counts["left out" if isinstance(answer, LeftOut) else "not read"] += 1
        else:
            write(answer)
            counts["answered"] += not answer.get("start")  # A video counts once, by its first window.
    sys.stdout.flush()
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".", file=sys.stderr)
    return 2 if counts["not read"] else 0


def write_json(answer: dict[str, Any]) -> None:
    print(json.dumps(answer))


def csv_writer(top: int, windows: bool) -> Callable[[dict[str, Any]], None]:
    from fewforge.reports.tables import spreadsheet_safe

    writer, times = csv.writer(sys.stdout, lineterminator="\n"), ["start", "end"] if windows else []
    writer.writerow(
        [
            "path",
            *times,
            "label",
            "probability",
            *(f"{key}_{n}" for n in range(2, top + 1) for key in ("label", "probability")),
        ]
    )

    def write(answer: dict[str, Any]) -> None:
        cells = [answer.get(key) for key in ("path", *times, "label", "probability")]
        cells += [value for other in answer.get("top", [])[1:] for value in other.values()]
        writer.writerow(map(spreadsheet_safe, cells))

    return write


def table_writer(classes: list[Any]) -> Callable[[dict[str, Any]], None]:
    """Columns are as wide as the longest class name, so that rows can be printed as they come."""
    from fewforge.reports.tables import printable

    none = "none of these"
    width = max(len(str(name)) for name in [*classes, none])
    print(f"{'label':<{width}}  probability  file")

    def write(answer: dict[str, Any]) -> None:
        span = f" [{answer['start']:g} to {answer['end']:g} s]" if "start" in answer else ""
        label = none if answer["label"] is None else answer["label"]
        print(printable(f"{label!s:<{width}}  {answer['probability']:11.1%}  {answer['path']}{span}"))
        for other in answer.get("top", [])[answer["label"] is not None :]:
            print(printable(f"{other['label']!s:<{width}}  {other['probability']:11.1%}"))

    return write
