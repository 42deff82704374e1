"""The flags that `classify`, `suggest`, `score` and `check` share."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from commands.options import CommandParser
from fewforge.errors import InputError

if TYPE_CHECKING:
    from fewforge.model.reading import Reading

MODEL_HELP = "the folder that `teach` wrote"
PAGE_SUFFIXES = (".html", ".htm")


def add_frame_folders_flag(parser: CommandParser) -> None:
    parser.reading.add_argument(
        "--frame-folders", action="store_true", help="take a folder of numbered frames as one clip"
    )


def add_file_flags(parser: CommandParser, backbone_help: str | None = None) -> None:
    backbone_help = backbone_help or "where the model's networks are, if they have moved"
    parser.writing.add_argument("--html", type=page_path, metavar="FILE", help="also write a page of thumbnails")
    parser.reading.add_argument(
        "--examples", type=folder, metavar="DIR", help="where the taught files are, for the page"
    )
    parser.reading.add_argument("--files", type=folder, metavar="DIR", help="where the files of a feature file are")
    parser.networks.add_argument("--backbone", metavar="NAME", help=backbone_help)
    parser.networks.add_argument("--no-cache", action="store_true", help="neither read nor fill the feature cache")
    add_frame_folders_flag(parser)


def add_rule_flags(parser: CommandParser) -> None:
    parser.answering.add_argument(
        "--reject", action="store_true", help='answer "none of these" for what resembles no class'
    )
    parser.answering.add_argument(
        "--threshold",
        type=threshold,
        action="append",
        default=[],
        metavar="CLASS=P",
        help="answer this class exactly when it is at least so probable",
    )


def check_examples_flag(parser: CommandParser, arguments: argparse.Namespace) -> None:
    if arguments.examples and not arguments.html:
        parser.error("--examples needs --html FILE")


def reading_of(arguments: argparse.Namespace, target: Path | None = None) -> "Reading":
    """`target` is the folder into which the files will be copied."""
    from fewforge.media.finding import Finder
    from fewforge.model.reading import Reading, is_feature_file

    if target and not arguments.files and any(map(is_feature_file, arguments.paths)):
        raise InputError("A feature file holds no pictures to copy. Say where its files are with --files DIR.")
    finder = arguments.files and Finder(arguments.files, arguments.frame_folders)
    return Reading(cache=not arguments.no_cache, skipped=target, finder=finder, frame_folders=arguments.frame_folders)


def sources_of(arguments: argparse.Namespace) -> list[Path]:
    """Where the files that are being sorted lie."""
    return [*arguments.paths, *filter(None, [arguments.files])]


def tell(message: object) -> None:
    """On standard error, which keeps the results clean."""
    from fewforge.reports.tables import printable

    print(printable(str(message)), file=sys.stderr)


def tell_counts(counts: Counter[str]) -> None:
    """How many files met each outcome."""
    if counts["not read"]:
        tell("Correct the paths above, or repair, convert or move away those files. The others were read.")
    tell(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".")


def probability(text: str) -> float:
    try:
        share = float(text.strip()[:-1]) / 100 if text.strip().endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no probability. Write it as 0.8 or 80%")
    return share


def threshold(text: str) -> tuple[str, float]:
    label, equals, share = text.rpartition("=")
    if not (label and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form CLASS=P, such as cracked=0.2")
    return label, probability(share)


def page_path(text: str) -> Path:
    """With its name forgotten, `--html` would take the next picture for the page."""
    path = Path(text)
    if path.is_dir() or (path.exists() and path.suffix.lower() not in PAGE_SUFFIXES):
        raise argparse.ArgumentTypeError(f"{text} exists and is no page, so it is left alone. Give a name in .html")
    return path


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder. Give the folder that holds the files")
    return Path(text)
