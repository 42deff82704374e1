"""Time and peak memory at the usual size and at ten times that, on synthetic features."""

import argparse
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import cli
from benchmarks.processes import measured
from fewforge.features import FeatureSet, View, widths_of
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

DEFAULT_VIEWS = tuple(
    View(width, family, part)
    for family, widths in (("dinov2", (384, 512, 512)), ("siglip", (768, 1024, 1024)))
    for width, part in zip(widths, ("output", "inner", "centre"), strict=True)
)
LEARN_BASE = "import sys, numpy, fewforge; f = numpy.load(sys.argv[1]); "
LEARN_BASE += "fewforge.Classifier(None).learn_base(f['features'], f['labels'])"


def synthetic_rows(classes: int, each: int, views: tuple[View, ...]) -> FeatureSet:
    rng, width = np.random.default_rng(0), sum(widths_of(views))
    labels = np.arange(classes).repeat(each)
    features = rng.standard_normal((len(labels), width), np.float32)
    features += 0.3 * rng.standard_normal((classes, width), np.float32)[labels]
    return FeatureSet.from_arrays(features, labels, known_views=views)


def narrow_jobs(file: Path, model: Path, size: int) -> dict[str, list]:
    """13,000 rows of 384 features, times `size`."""
    synthetic_rows(100 * size, 130, (View(384),)).save(file)
    episodes = [cli.__file__, "evaluate", file, "--way=5", "--queries=15", f"--episodes={10_000 * size}"]
    return {
        "evaluate, image-only": [*episodes, "--method=image-only"],
        "evaluate, auto": episodes,
        "evaluate --generalized, one run": [cli.__file__, "evaluate", file, "--generalized", "--runs=1"],
        "learn_base": ["-c", LEARN_BASE, file],
        "teach": [cli.__file__, "teach", file, "--out", model],
        "classify": [cli.__file__, "classify", model, file, "--json"],
        "score": [cli.__file__, "score", model, file],
    }


def wide_jobs(file: Path, model: Path, size: int) -> dict[str, list]:
    """100 classes of 100 rows in the views of the default backbone, with `size` times as many rows per class."""
    synthetic_rows(100, 100 * size, DEFAULT_VIEWS).save(file)
    return {"teach, all views": [cli.__file__, "teach", file, "--out", model]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("narrow", "wide"))
    only, rows = parser.parse_args().only, {}
    for (kind, jobs), size in product({"narrow": narrow_jobs, "wide": wide_jobs}.items(), (1, 10)):
        with tempfile.TemporaryDirectory() as name:
            for job, words in (
                jobs(Path(name, "rows.npz"), Path(name, "model"), size).items() if only in (None, kind) else ()
            ):
                start, memory = time.perf_counter(), measured(*words)[0]
                rows.setdefault(job, []).extend([f"{time.perf_counter() - start:.1f}", f"{memory:.1f}"])
                print(job, *rows[job], file=sys.stderr)
    columns = ["job", "seconds", "GiB", "ten times as many, seconds", "GiB"]
    print_table(Table("", "Whole processes", columns, [[job, *cells] for job, cells in rows.items()]))


if __name__ == "__main__":
    main()
