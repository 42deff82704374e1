"""`suggest`: the unlabelled files that are most worth labelling next."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from commands.file_options import (
    MODEL_HELP,
    add_file_flags,
    check_examples_flag,
    reading_of,
    sources_of,
    tell,
    tell_counts,
)
from commands.options import CommandParser

# Beyond this, empty folders would hide those that have files.
MOST_EMPTY_FOLDERS = 50


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("suggest", "Choose the unlabelled files whose labels would teach a model the most.")
    parser.reading.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.reading.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files, folders or feature files")
    parser.writing.add_argument("--count", type=int, default=20, metavar="N", help="how many; default: 20")
    parser.writing.add_argument(
        "--copy-to", type=Path, metavar="DIR", help="copy them into folders named by the model's guess"
    )
    parser.writing.add_argument("--json", action="store_true", help="one JSON object a line")
    add_file_flags(parser)
    arguments = parser.parse_intermixed_args(argv)
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    check_examples_flag(parser, arguments)
    return arguments


def main(argv: list[str]) -> int:
    arguments = parse(argv)

    from fewforge import Classifier
    from fewforge.model.answers import Answer, outcome_of, sort_answers, suggested_answers
    from fewforge.model.reading import read_entries
    from fewforge.reports.answers import suggestion_record, suggestion_writer, write_json
    from fewforge.utils.sorting import Sorter

    model, reading = (
        Classifier.load(arguments.model, arguments.backbone),
        reading_of(arguments, arguments.copy_to),
    )
    classes, counts, chosen = model.classes_.tolist(), Counter(suggested=0), []
    entries = read_entries(model.contents.encoders, arguments.paths, reading)
    answers = suggested_answers(model, entries, arguments.count, counts)
    if sorter := arguments.copy_to and Sorter(arguments.copy_to, classes, sources_of(arguments)):
        answers = sort_answers(answers, sorter, by_guess=not model.is_detector)
    write = write_json if arguments.json else suggestion_writer(classes)
    for answer in answers:
        if isinstance(answer, Answer):
            write(suggestion_record(answer, model.is_detector))
            chosen.append(answer)
            counts["suggested"] += 1
        else:
            tell(f"fewforge suggest: {answer}")
            counts[outcome_of(answer)] += 1
    sys.stdout.flush()
    tell_counts(counts)
    if sorter and chosen:
        if len(classes) <= MOST_EMPTY_FOLDERS:
            sorter.make_folders()
        tell(f"{sorter.summary()} Move the wrong ones, then teach that folder with --from {arguments.model}.")
    if arguments.html:
        from fewforge.reports.galleries import Examples, suggestion_page

        examples = Examples(model.contents, arguments.examples, arguments.frame_folders)
        suggestion_page(chosen, examples).write(arguments.html, reading.cache)
        tell(f"Wrote {arguments.html}")
    return 2 if counts["not read"] or counts["not sorted"] else 0
