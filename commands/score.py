"""`score`: a saved model's accuracy on labelled folders."""

import argparse
import json
from pathlib import Path

from commands.file_options import (
    MODEL_HELP,
    add_file_flags,
    add_rule_flags,
    check_examples_flag,
    probability,
    reading_of,
    tell,
)
from commands.labelled_options import add_labelled_flags, check_labelled_flags, labelled_of
from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("score", "Measure a model on class folders, and list its mistakes.")
    parser.reading.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    add_labelled_flags(parser, "one sub-folder per class, a data set or a feature file")
    add_rule_flags(parser)
    parser.answering.add_argument(
        "--min-probability",
        type=probability,
        action="append",
        default=[],
        metavar="P",
        help="also say how much is answered, and how well, at this probability",
    )
    parser.writing.add_argument("--json", action="store_true", help="print one JSON object")
    add_file_flags(parser)
    arguments = parser.parse_intermixed_args(argv)
    check_labelled_flags(parser, arguments)
    check_examples_flag(parser, arguments)
    return arguments


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from fewforge import Classifier
    from fewforge.model.rules import Rule
    from fewforge.model.scoring import score_labelled
    from fewforge.reports.galleries import Examples, score_page
    from fewforge.reports.scores import print_scorecard

    model, reading = Classifier.load(arguments.model, arguments.backbone), reading_of(arguments)
    rule = Rule(arguments.reject, thresholds=dict(arguments.threshold))
    labelled = labelled_of(arguments, model.classes_.tolist())
    examples = Examples(model.contents, arguments.examples, arguments.frame_folders)
    card = score_labelled(model, labelled, arguments.folder, rule, reading, examples.nearest)
    if card.taught:
        count = len(card.files)
        tell(f"{card.taught} of these {count} were taught to the model, so this overstates its accuracy on new ones.")
    if arguments.json:
        print(json.dumps(card.summary(arguments.min_probability), indent=1))
    else:
        print_scorecard(card, arguments.min_probability)
    if arguments.html:
        score_page(card, arguments.min_probability).write(arguments.html, reading.cache)
        tell(f"Wrote {arguments.html}")
