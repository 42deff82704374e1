"""`make benchmark`: each job beside its peer, each side in a process of its own."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.jobs import JOBS, timed
from benchmarks.processes import measured
from fewforge.fast.linear import fast_linear
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import best_device, fast_dtype

ONE_SIDE = """
import json, pathlib, sys
from fewforge.allocator import keep_freed_memory
name, ours, scratch = sys.argv[1], sys.argv[2] == "ours", pathlib.Path(sys.argv[3])
if ours:
    keep_freed_memory()  # As the command line does.
from benchmarks.jobs import JOBS
(scratch / "result.json").write_text(json.dumps(JOBS[name][0](ours, scratch)))
"""


def run_side(name, side):
    with tempfile.TemporaryDirectory() as scratch:
        memory, _ = measured("-c", ONE_SIDE, name, side, scratch, FEWFORGE_CACHE=scratch)
        return (*json.loads(Path(scratch, "result.json").read_text()), memory)[:4]


def product_rate():
    """The multiply-adds a second of large products in the default precision."""
    matrix = torch.randn(2048, 2048, device=best_device()).to(fast_dtype(best_device()))
    return 2048**3 / min(timed(lambda: fast_linear(matrix, matrix))[0] for _ in range(10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names contain one of these")
    words, rate, rows, agreed = parser.parse_args().words, product_rate(), [], True
    for name, (_, target, tolerance) in JOBS.items():
        if words and not any(word in name for word in words):
            continue
        (seconds, figure, work, memory), (peer_seconds, peer_figure, _, peer_memory) = (
            run_side(name, side) for side in ("ours", "peer")
        )
        # A higher accuracy than scikit-learn's is no disagreement.
        same = (
            tolerance is None
            or abs(figure - peer_figure) <= tolerance
            or (name == "classifier fits" and figure > peer_figure)
        )
        agreed &= same
        figures = "" if tolerance is None else f"{figure:.2f}, {peer_figure:.2f}" + ("" if same else " DIFFER")
        share = "" if work is None else f"{work / seconds / rate:.0%}"
        rows.append(
            [
                name,
                f"{seconds:.2f}",
                f"{peer_seconds:.2f}",
                f"{peer_seconds / seconds:.1f}",
                target,
                figures,
                f"{memory:.1f}, {peer_memory:.1f}",
                share,
            ]
        )
        print(*rows[-1], sep="  ", file=sys.stderr)
    header = ["job", "ours, s", "peer, s", "ratio", "target", "figure: ours, peer", "GiB: ours, peer", "share of rate"]
    print_table(
        Table(
            "",
            f"{best_device().type}, {torch.get_num_threads()} threads, {2 * rate / 1e9:.0f} GFLOP/s in large products",
            header,
            rows,
        )
    )
    sys.exit(not agreed)


if __name__ == "__main__":
    main()
