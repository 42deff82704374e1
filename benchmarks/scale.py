"""Time and peak memory at the usual size and at ten times that, on synthetic 384-wide features."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cli
from benchmarks.processes import measured
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

LEARN_BASE = "import sys, numpy, fewforge; f = numpy.load(sys.argv[1]); "
LEARN_BASE += "fewforge.Classifier(None).learn_base(f['features'], f['labels'])"


def main():
    rows, rng = {}, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        file, model = Path(name, "rows.npz"), Path(name, "model")
        for size in (1, 10):
            labels = np.arange(100 * size).repeat(130)
            features = 0.3 * rng.standard_normal((100 * size, 384), np.float32)[labels] + rng.standard_normal(
                (len(labels), 384), np.float32
            )
            np.savez(file, features=features, labels=labels)
            episodes = [cli.__file__, "evaluate", file, "--way=5", "--queries=15", f"--episodes={10_000 * size}"]
            jobs = {
                "evaluate, image-only": [*episodes, "--method=image-only"],
                "evaluate, auto": episodes,
                "evaluate --generalized, one run": [cli.__file__, "evaluate", file, "--generalized", "--runs=1"],
                "learn_base": ["-c", LEARN_BASE, file],
                "teach": [cli.__file__, "teach", file, "--out", model],
                "classify": [cli.__file__, "classify", model, file, "--json"],
                "score": [cli.__file__, "score", model, file],
            }
            for job, words in jobs.items():
                start, memory = time.perf_counter(), measured(*words)[0]
                rows.setdefault(job, []).extend([f"{time.perf_counter() - start:.1f}", f"{memory:.1f}"])
                print(job, *rows[job], file=sys.stderr)
    print_table(
        Table(
            "",
            "Whole processes",
            ["job", "13,000 rows, s", "GiB", "130,000 rows, s", "GiB"],
            [[job, *cells] for job, cells in rows.items()],
        )
    )


if __name__ == "__main__":
    main()
