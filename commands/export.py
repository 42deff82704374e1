"""`export`: a model to one ONNX file, or to a folder that needs no connection."""

import argparse
from pathlib import Path

from commands.file_options import MODEL_HELP
from commands.options import CommandParser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("export", "Ship a model: to run without torch, or to run without a connection.")
    parser.reading.add_argument("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    parser.writing.add_argument("--onnx", type=Path, metavar="FILE", help="one file from pixels to probabilities")
    parser.writing.add_argument(
        "--bundle", type=Path, metavar="DIR", help="the model with a copy of each of its networks"
    )
    parser.networks.add_argument(
        "--backbone", metavar="FOLDER", help="where the model's networks are, if they have moved"
    )
    parser.writing.add_argument(
        "--replace", action="store_true", help="overwrite another program's FILE, or a model at DIR that would be lost"
    )
    arguments = parser.parse_args(argv)
    if not (arguments.onnx or arguments.bundle):
        parser.error("give --onnx FILE, --bundle DIR or both")
    return arguments


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from fewforge import Classifier
    from fewforge.model.bundle_export import write_bundle
    from fewforge.model.onnx_export import write_onnx

    model = Classifier.load(arguments.model, arguments.backbone)
    if arguments.bundle:
        write_bundle(model, arguments.bundle, arguments.replace)
        files = [path for path in arguments.bundle.rglob("*") if path.is_file()]
        print(f"Wrote a bundle of {len(model.classes_)} classes to {arguments.bundle} ({megabytes(files)})")
    if arguments.onnx:
        write_onnx(model, arguments.onnx, arguments.replace)
        print(f"Wrote {len(model.classes_)} classes to {arguments.onnx} ({megabytes([arguments.onnx])})")


def megabytes(files: list[Path]) -> str:
    return f"{sum(path.stat().st_size for path in files) / 1e6:,.1f} MB"
