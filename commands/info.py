"""`info`: what a model or a feature file holds, and what made it."""

import argparse
import json
from pathlib import Path

from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("info", "Say what a model or a feature file holds, and what made it.")
    parser.reading.add_argument("path", type=Path, metavar="MODEL", help="a model's folder, or a feature file")
    parser.writing.add_argument(
        "--digests", action="store_true", help="list each example by the digest that --remove takes"
    )
    parser.writing.add_argument("--json", action="store_true", help="print one JSON object")
    return parser.parse_args(argv)


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from fewforge.model.facts import feature_file_facts, model_facts
    from fewforge.reports.facts import fact_lines
    from fewforge.reports.tables import printable

    facts = (feature_file_facts if arguments.path.is_file() else model_facts)(arguments.path, arguments.digests)
    print(json.dumps(facts) if arguments.json else "\n".join(map(printable, fact_lines(facts))))
