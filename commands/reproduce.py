"""`reproduce`: the papers' tables and figures, from whatever data is at hand."""

import argparse
import subprocess
import sys
from pathlib import Path

from commands.options import CommandParser, common_flags
from fewforge.errors import InputError
from fewforge.reports.published import TITLES, datasets_of

DATA_SETS = ("cub", "flowers", "ucf101", "hmdb51", "olympic")
TARGETS = ("all", "multimodal", "protogan", *DATA_SETS, *TITLES)
STANDARD_ERROR = 2
CLI = Path(__file__).parents[1] / "cli.py"


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = CommandParser(
        "reproduce",
        "Run the pipelines that a target needs, and list what was made and what could not be.",
        "Any other --KEY VALUE goes to every pipeline, and so does --quick.",
    )
    parser.writing.add_argument("target", choices=TARGETS, metavar="TARGET", help=", ".join(TARGETS))
    parser.reading.add_argument(
        "--data", type=Path, default=Path("data"), metavar="DIR", help="holds cub/, flowers/, ucf101/ and so on"
    )
    parser.reading.add_argument(
        "--features", type=Path, metavar="DIR", help="holds DATASET*.npz files, which skip the encoders"
    )
    parser.networks.add_argument("--backbone", metavar="NAME", help="for videos, in place of C3D")
    parser.writing.add_argument("--out", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")
    return parser.parse_known_args(argv)


def main(argv: list[str]) -> int:
    arguments, keys = parse(argv)

    target, made, lacking, failed = arguments.target, [], [], False
    for dataset in DATA_SETS:
        names = [
            name
            for name in TITLES
            if dataset in datasets_of(name) and target in ("all", dataset, name, name.split("-")[0])
        ]
        if not names:
            continue
        out = arguments.out / dataset
        try:
            command = [
                sys.executable,
                str(CLI),
                "pipeline",
                dataset,
                "--out",
                str(out),
                *inputs(dataset, arguments),
                *keys,
                *common_flags(),
            ]
        except InputError as error:
            lacking.append(f"{dataset}: {', '.join(names)}\n    {error}")
            continue
        # Once the pooling stages exist they stay in, so that another target does not make the results stale.
        if "protogan-table-3" in names or (out / "protogan-max").exists():
            command += ["--config", "pooling"]
        if subprocess.run(command, stdout=STANDARD_ERROR).returncode:
            lacking.append(f"{dataset}: {', '.join(names)}\n    Its pipeline failed, with the message above.")
            failed = True
            continue
        paths = {name: out / (f"tables/{name}.csv" if "table" in name else f"figures/{name}.png") for name in names}
        made += [path for path in paths.values() if path.exists()] + [out / "report.html"]
        if absent := [name for name, path in paths.items() if not path.exists()]:
            lacking.append(
                f"{dataset}: {', '.join(absent)}\n"
                f"    These need all the paper's classes, and the images in {arguments.data / dataset}."
            )
    for title, lines in (("Made:", made), ("Not made:", lacking)):
        if lines:
            print(title, *lines, sep="\n  ")
    return 2 if failed or not made else 0


def inputs(dataset: str, arguments: argparse.Namespace) -> list[str]:
    """The pipeline's arguments for a data set's files. Among feature files, those of the paper's encoder come first."""
    folder = arguments.data / dataset
    has_files = any(folder.glob("[!.]*"))
    stored = sorted(arguments.features.glob(f"{dataset}*.npz")) if arguments.features else []
    if stored:
        chosen = min(stored, key=lambda path: not any(name in path.stem for name in ("halfresnet", "c3d")))
        return [
            "--data",
            str(chosen),
            *(["--classifier.data.pictures", str(folder)] if dataset == "cub" and has_files else []),
        ]
    if not has_files:
        features = (arguments.features or Path("FEATURES")) / f"{dataset}.npz"
        raise InputError(f"Lacks {folder} (see `fewforge download {dataset}`) or {features}.")
    if dataset in ("cub", "flowers") or any(folder.rglob("*.fc6-1")):
        return ["--data", str(folder)]
    weights = sorted(arguments.data.glob("c3d*.p*"))
    backbone = arguments.backbone or (f"c3d:{weights[0]}" if weights else None)
    return ["--data", str(folder), *(["--data.backbone", backbone] if backbone else [])]
