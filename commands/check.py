"""`check`: likely wrong labels, copies and outliers among labelled files."""

import argparse
import json
import sys

from commands.file_options import add_file_flags, tell
from commands.labelled_options import DEFAULT_BACKBONES, add_labelled_flags, check_labelled_flags, labelled_of
from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("check", "Find likely wrong labels, copies and outliers.")
    add_labelled_flags(parser, "one sub-folder per class, a data set, a feature file or a model")
    parser.writing.add_argument("--json", action="store_true", help="one JSON object a line")
    add_file_flags(parser, backbone_help=DEFAULT_BACKBONES)
    arguments = parser.parse_args(argv)
    check_labelled_flags(parser, arguments)
    return arguments


def main(argv: list[str]) -> int:
    arguments = parse(argv)

    from fewforge import Classifier
    from fewforge.media.finding import Finder
    from fewforge.model.checking import check_labelled_files, check_model
    from fewforge.model.store import is_model
    from fewforge.reports.findings import counted_findings, print_findings, untested_notice

    files, cache = arguments.files or arguments.examples, not arguments.no_cache
    finder = files and Finder(files, arguments.frame_folders)
    if is_model(arguments.folder):
        checked = check_model(Classifier.load(arguments.folder, arguments.backbone), finder)
    else:
        checked = check_labelled_files(labelled_of(arguments), arguments.folder, arguments.backbone, finder, cache)
    for error in checked.errors:
        tell(f"fewforge check: {error}")
    if arguments.json:
        for finding in checked.findings:
            print(json.dumps(checked.record(finding)))
    else:
        print_findings(checked)
    sys.stdout.flush()
    found = counted_findings(checked.findings) or "nothing looks wrong"
    tell(f"Checked {len(checked.rows)} files: {found}. {untested_notice(checked)}".strip())
    if arguments.html:
        from fewforge.reports.galleries import check_page

        check_page(checked).write(arguments.html, cache)
        tell(f"Wrote {arguments.html}")
    return 2 if checked.errors else 0
