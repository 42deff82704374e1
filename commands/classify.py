"""`classify`: files or folders to class names and probabilities, as a stream."""

import argparse
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from commands.file_options import (
    MODEL_HELP,
    add_file_flags,
    add_rule_flags,
    check_examples_flag,
    probability,
    reading_of,
    sources_of,
    tell,
    tell_counts,
)
from commands.options import CommandParser
from fewforge.errors import InputError, name_some

if TYPE_CHECKING:
    from fewforge import Classifier
    from fewforge.reports.answers import Writer

MOST_LONE_FILES = 4


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("classify", "Label images, videos, folders of them or feature files.")
    parser.reading.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.reading.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files, folders or feature files")
    parser.answering.add_argument("--top", type=int, default=1, metavar="K", help="also give the next best classes")
    add_rule_flags(parser)
    parser.answering.add_argument(
        "--min-probability", type=probability, default=0.0, metavar="P", help="leave less probable files unanswered"
    )
    parser.windows.add_argument("--window", type=float, metavar="SECONDS", help="label videos piece by piece")
    parser.windows.add_argument(
        "--step", type=float, metavar="SECONDS", help="between windows; default: a window, or a quarter with --segments"
    )
    parser.windows.add_argument(
        "--segments",
        action="store_true",
        help='merge the windows into a timeline, with "none of these" between actions',
    )
    parser.windows.add_argument("--no-reject", action="store_true", help="with --segments: give every moment a class")
    parser.writing.add_argument(
        "--sort-into", type=Path, metavar="DIR", help="copy each file into the folder of its answer"
    )
    parser.writing.add_argument("--link", action="store_true", help="with --sort-into: make symbolic links, not copies")
    add_file_flags(parser)
    form = parser.writing.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="one JSON object a line")
    form.add_argument("--csv", action="store_true", help="a table for a spreadsheet")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.top < 1:
        parser.error("--top must be at least 1")
    if arguments.window is None and (arguments.segments or arguments.step is not None):
        parser.error("--step and --segments need --window SECONDS, which should be about as long as the taught clips")
    if arguments.no_reject and (arguments.reject or not arguments.segments):
        parser.error("--no-reject needs --segments, and no --reject")
    arguments.reject |= arguments.segments and not arguments.no_reject
    if arguments.window is not None:
        check_step(parser, arguments)
    if arguments.link and not arguments.sort_into:
        parser.error("--link needs --sort-into DIR")
    if arguments.sort_into and arguments.window:
        parser.error("--sort-into takes whole files, so leave out --window")
    check_examples_flag(parser, arguments)
    return arguments


def check_step(parser: CommandParser, arguments: argparse.Namespace) -> None:
    """It also fills in the default."""
    from fewforge.media.sampling import check_windows, timeline_step

    try:
        if arguments.segments:
            arguments.step = timeline_step(arguments.window, arguments.step)
        else:
            check_windows(arguments.window, arguments.window if arguments.step is None else arguments.step)
    except InputError as error:
        parser.error(f"--window and --step: {error}")


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    if len(arguments.paths) <= MOST_LONE_FILES and all(path.is_file() for path in arguments.paths):
        load_graphs_ahead(arguments.model)

    from fewforge import Classifier
    from fewforge.model.answers import Answer, answer_entries, outcome_of, sort_answers, timeline_answers
    from fewforge.model.reading import read_entries
    from fewforge.model.rules import Rule
    from fewforge.utils.sorting import Sorter

    model = Classifier.load(arguments.model, arguments.backbone)
    classes, reading = model.classes_.tolist(), reading_of(arguments, arguments.sort_into)
    reading = replace(reading, window=arguments.window, step=arguments.step, with_cuts=arguments.segments)
    rule, top = (
        Rule(arguments.reject, arguments.min_probability, dict(arguments.threshold)),
        min(arguments.top, len(classes)),
    )
    rule.class_thresholds(classes)
    tell_of_untested(model)
    page = None
    if arguments.html:
        from fewforge.reports.galleries import AnswerPage, Examples

        page = AnswerPage(classes, Examples(model.contents, arguments.examples, arguments.frame_folders))
    entries = read_entries(model.contents.encoders, arguments.paths, reading)
    answers = (timeline_answers if arguments.segments else answer_entries)(model, entries, rule, top)
    if sorter := arguments.sort_into and Sorter(arguments.sort_into, classes, sources_of(arguments), arguments.link):
        answers = sort_answers(answers, sorter)

    write, counts = writer(arguments, model, top), Counter(answered=0)
    for answer in answers:
        if isinstance(answer, Answer):
            write(record := answer.record())
            # A video counts once, by its first window.
            counts["unsure" if answer.unsure and not arguments.window else "answered"] += not record.get("start")
            if page:
                page.add_answer(answer)
        else:
            tell(f"fewforge classify: {answer}")
            counts[outcome_of(answer)] += 1
    sys.stdout.flush()
    tell_counts(counts)
    if sorter:
        tell(sorter.summary())
    if page:
        page.write_with(arguments.html, counts, reading.cache)
        tell(f"Wrote {arguments.html}")
    return 2 if counts["not read"] or counts["not sorted"] else 0


def load_graphs_ahead(model: Path) -> None:
    """For a few files, loading is most of the wait. A core is idle while torch is imported."""
    from fewforge.fast.graphs import load_ahead
    from fewforge.utils.files import read_json

    with suppress(InputError, OSError, LookupError, TypeError):  # Opening the model will name the cause.
        load_ahead(entry["revision"] for entry in read_json(model / "model.json")["networks"]["encoders"])


def writer(arguments: argparse.Namespace, model: "Classifier", top: int) -> "Writer":
    from fewforge.reports.answers import csv_writer, table_writer, write_json

    if arguments.csv:
        return csv_writer(top, bool(arguments.window), reasons=bool(arguments.min_probability or arguments.threshold))
    return write_json if arguments.json else table_writer(model.classes_.tolist())


def tell_of_untested(model: "Classifier") -> None:
    if model.is_detector:
        tell("The model has one class. Each probability is a score, and below 50% a file is none of it.")
    elif untested := model.untested_classes_:
        tell(f"No held-out example has tested the probabilities of {name_some(untested)}. They may be far off.")
