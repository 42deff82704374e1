"""How often an exported ONNX file agrees with `classify` on the ten image sets, at many sizes, and how fast it is.

Each set teaches a default model with a few files per class. The files that are asked are others.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import cli
from benchmarks.domains import SETS
from benchmarks.photos import data_folder
from fewforge import Classifier
from fewforge.media.folders import read_class_folders
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

AS_THEY_ARE = "as they are"
# The width and height of each resized copy, and its format.
SIZES = {
    "tiny, 12 x 9": ((12, 9), "png"),
    "wide, 6000 x 30": ((6000, 30), "png"),
    "tall, 30 x 6000": ((30, 6000), "png"),
    "large, 4000 x 3000": ((4000, 3000), "bmp"),
    "large JPEG, 4000 x 3000": ((4000, 3000), "jpg"),
}
DRAFTED = "large JPEG, with draft"


def command(*words) -> list[str]:
    with redirect_stdout(printed := io.StringIO()):
        assert cli.main(list(map(str, words))) == 0
    return printed.getvalue().splitlines()


def draw(name: str, shots: int) -> tuple[list, list[Path]]:
    """The items to teach, and all other files in a seeded order."""
    items, by_class, others = read_class_folders(data_folder() / "domains" / name).items, defaultdict(list), []
    for row in np.random.default_rng(0).permutation(len(items)):
        own = by_class[items[row].label]
        own.append(items[row]) if len(own) < shots else others.append(items[row].path)
    return [item for own in by_class.values() for item in own], others


def resized_copies(files: list[Path], folder: Path) -> list[tuple[str, Path]]:
    copies = []
    for kind, (size, suffix) in SIZES.items():
        for file in files:
            path = folder / f"{len(copies)}.{suffix}"
            Image.open(file).convert("RGB").resize(size).save(path)
            copies.append((kind, path))
    return copies + [(DRAFTED, path) for _, path in copies if path.suffix == ".jpg"]


def measure(names: list[str], arguments: argparse.Namespace, folder: Path) -> list[dict]:
    """One model for the classes of these sets, and one record per asked file."""
    draws = {name: draw(name, arguments.shots) for name in names}
    taught = [item for items, _ in draws.values() for item in items]
    Classifier().teach([item.path for item in taught], [item.label for item in taught]).save(folder / "model")
    start = time.process_time()
    print(*names, *command("export", folder / "model", "--onnx", folder / "model.onnx"), file=sys.stderr, end=" ")
    print(f"in {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)
    asked, sets = [], []
    for name, (_, others) in draws.items():
        (folder / name).mkdir()
        asked += [(AS_THEY_ARE, path) for path in others[: arguments.files]]
        asked += resized_copies(others[: arguments.resized], folder / name)
        sets += [name] * (len(asked) - len(sets))

    lines = command(
        "classify", folder / "model", *dict.fromkeys(path for _, path in asked), "--json", "--reject", "--top=2"
    )
    ours = {answer["path"]: answer for answer in map(json.loads, lines)}
    (folder / "asked.json").write_text(json.dumps([(str(path), kind == DRAFTED) for kind, path in asked]))
    runner = [arguments.python, "-I", Path(__file__).with_name("onnx_runner.py"), folder / "model.onnx"]
    lines = subprocess.run([*runner, folder / "asked.json"], stdout=subprocess.PIPE, check=True).stdout.splitlines()

    model, records = Classifier.load(folder / "model"), []
    model.predict(asked[0][1])
    for row, ((kind, path), theirs) in enumerate(zip(asked, map(json.loads, lines), strict=True)):
        best = ours[str(path)]["top"][0]
        record = {"set": sets[row], "kind": kind, "agrees": theirs["label"] == best["label"], "onnx": theirs["seconds"]}
        record["rejects alike"] = theirs["familiar"] == (ours[str(path)]["label"] is not None)
        record["gap"] = abs(theirs["probabilities"][model.classes_.tolist().index(best["label"])] - best["probability"])
        if row == 0 or asked[row - 1][0] != kind:
            start = time.process_time()
            model.predict(path)
            record["predict"] = time.process_time() - start
        records.append(record)
    return records


def summary(title: str, records: list[dict]) -> list:
    agreed, alike = (sum(record[key] for record in records) for key in ("agrees", "rejects alike"))
    timed = [record for record in records if "predict" in record]
    milliseconds = [round(1000 * np.median([record[key] for record in timed])) for key in ("onnx", "predict")]
    gaps = [100 * record["gap"] for record in records]
    return [title, len(records), agreed, alike, f"{np.mean(gaps):.2f}", f"{max(gaps):.1f}", *milliseconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="of an environment with only onnxruntime, numpy and Pillow")
    parser.add_argument("--files", type=int, help="how many files of each set are asked; default: all")
    parser.add_argument("--resized", type=int, default=3, help="how many of them are also asked at each other size")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--shots", type=int, default=4, help="how many files per class are taught")
    parser.add_argument("--together", action="store_true", help="teach one model for all sets, which saves exports")
    arguments, records = parser.parse_args(), []
    torch.set_num_threads(1)
    for names in [arguments.sets] if arguments.together else [[name] for name in arguments.sets]:
        with tempfile.TemporaryDirectory() as folder:
            records += (own := measure(names, arguments, Path(folder)))
        print(*summary(" ".join(names), own), file=sys.stderr)
    rows = [summary(name, [record for record in records if record["set"] == name]) for name in arguments.sets]
    rows += [summary(kind, [one for one in records if one["kind"] == kind]) for kind in (AS_THEY_ARE, *SIZES, DRAFTED)]
    header = ["files", "asked", "same label", "same rejection", "mean gap", "largest gap", "ONNX ms", "predict ms"]
    print_table(
        Table("", "Gaps are in points of the best class's probability", header, [*rows, summary("all", records)])
    )


if __name__ == "__main__":
    main()
