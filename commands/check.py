"""`check`: likely wrong labels, copies and outliers among labelled files."""

import json
import sys
from pathlib import Path

from commands.file_options import add_file_flags, tell
from commands.options import command_parser


def main(argv: list[str]) -> int:
    parser = command_parser("check", "Find likely wrong labels, copies and outliers.")
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="one sub-folder per class, a feature file or a model"
    )
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    add_file_flags(parser, backbone_help="default: DINOv2-small and SigLIP side by side")
    arguments = parser.parse_args(argv)

    from fewforge.media.finding import Finder
    from fewforge.model.checking import check_source
    from fewforge.reports.findings import counted_findings, print_findings, untested_notice

    files, cache = arguments.files or arguments.examples, not arguments.no_cache
    checked = check_source(arguments.folder, arguments.backbone, files and Finder(files), cache)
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
