"""`evaluate`: one method beside its baseline on a feature file."""

import argparse
import json
from pathlib import Path

from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "evaluate",
        "Score a method beside image-only (or base-balanced, when generalized) on the same episodes.",
    )
    parser.reading.add_argument("file", type=Path, metavar="FILE", help="a feature file, or a data set's folder")
    parser.reading.add_argument(
        "--layout", metavar="NAME", help="a data set of your own, as a class path or a YAML file"
    )
    parser.networks.add_argument(
        "--method", default="auto", metavar="NAME", help="a name, a class path or a YAML file; default: auto"
    )
    parser.networks.add_argument(
        "--from", dest="model", type=Path, metavar="MODEL", help="a pipeline's model, for its generators"
    )
    parser.scoring.add_argument(
        "--split", type=Path, metavar="FILE", help="a file or folder with the base, validation and novel classes"
    )
    parser.networks.add_argument("--backbone", metavar="NAME", help="for a data set of files; default: as in `extract`")
    parser.scoring.add_argument("--way", type=int, metavar="N", help="classes per episode; default: all novel ones")
    parser.scoring.add_argument("--shot", type=int, default=1, metavar="K", help="examples per novel class; default: 1")
    parser.scoring.add_argument(
        "--episodes", type=int, default=600, metavar="E", help="how many tasks to draw; default: 600"
    )
    parser.scoring.add_argument("--queries", type=int, metavar="Q", help="per class; default: all remaining")
    parser.scoring.add_argument("--generalized", action="store_true", help="score seen and novel classes together")
    parser.scoring.add_argument(
        "--runs", type=int, default=20, metavar="R", help="with --generalized: how many splits; default: 20"
    )
    parser.scoring.add_argument(
        "--split-by", choices=("clip", "source"), help="default: source, or with --generalized as --from was trained"
    )
    parser.scoring.add_argument(
        "--seed", type=int, default=0, metavar="S", help="for the split and the episodes; default: 0"
    )
    parser.writing.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args(argv)
    if arguments.generalized and (arguments.way or arguments.queries):
        parser.error("--generalized scores all classes and queries, so it takes neither --way nor --queries")
    return arguments


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from datamodules.datasets import read_data
    from fewforge.evaluation.stored import StoredFeatures
    from fewforge.features import FeatureSet
    from fewforge.model.store import read_model

    if not isinstance(data := read_data(arguments.file, arguments.layout), FeatureSet):
        from datamodules.encoding import encoded

        data = encoded(data, arguments.backbone)
    generators = read_model(arguments.model)[0].generators if arguments.model else {}
    by_source = None if arguments.split_by is None else arguments.split_by == "source"
    evaluation = StoredFeatures(data, arguments.method, generators, arguments.split, by_source, arguments.seed)
    if arguments.generalized:
        results = evaluation.in_runs(arguments.shot, arguments.runs)
    else:
        results = evaluation.in_episodes(arguments.way, arguments.shot, arguments.queries, arguments.episodes)
    report = results.to_json() | {"settings": {"data": arguments.file.name} | results.settings}
    if arguments.json:
        print(json.dumps(report, indent=1))
    else:
        from fewforge.reports.terminal import print_results

        print_results(report)
