"""`make benchmark`: each job beside its peers, each side in a process of its own.

A job takes a side and a scratch folder. It returns its seconds, a figure that shows whether the sides did the same
work, and the multiply-adds that the plain way needs.
"""

import argparse
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import encoding_jobs, episode_jobs, training_jobs
from benchmarks.processes import RELEASE, measured, release_folder, timed
from fewforge.fast.graphs import Threads, compiled
from fewforge.fast.int8 import largest_weight, product_model
from fewforge.fast.linear import fast_linear
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import best_device, fast_dtype

JOBS = encoding_jobs.JOBS | episode_jobs.JOBS | training_jobs.JOBS
ONE_SIDE = """
import json, pathlib, sys
from fewforge.allocator import keep_freed_memory
name, side, scratch = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
if side != "plain":
    keep_freed_memory()  # As the command line does.
from benchmarks.speed import JOBS
print(json.dumps(JOBS[name][0](side, scratch)))
"""
# The first release times these with its own benchmark, which has the same jobs under these names.
RELEASE_JOBS = {
    "ProtoGAN steps": "ProtoGAN steps",
    **{
        f"episodes, image-only, {task}": f"episodes, {task}"
        for task in ("5-way 1-shot", "50-way 1-shot", "50-way 5-shot")
    },
}
RELEASE_SIDE = """
import json, pathlib, sys, tempfile
sys.path.insert(0, sys.argv[2])
from fewforge.allocator import keep_freed_memory
keep_freed_memory()
from benchmarks.jobs import JOBS
with tempfile.TemporaryDirectory() as scratch:
    print(json.dumps(JOBS[sys.argv[1]][0](True, pathlib.Path(scratch))[:3]))
"""
PRODUCT_SIDE = 4096


def run_side(name, side, scratch):
    if side == RELEASE and name in RELEASE_JOBS:
        _, lines = measured("-c", RELEASE_SIDE, RELEASE_JOBS[name], release_folder(scratch))
    else:
        _, lines = measured("-c", ONE_SIDE, name, side, scratch)
    return json.loads(lines[-1])


def product_rates():
    """The multiply-adds per second of large products: in floats, and in the precision of the backbones."""
    matrix = torch.randn(PRODUCT_SIDE, PRODUCT_SIDE)
    floats = matrix.to(best_device(), fast_dtype(best_device()))
    products = [lambda: fast_linear(floats, floats)] * 2
    if encoding_jobs.rounds_to_int8():
        graph = compiled(product_model(matrix, PRODUCT_SIDE, largest_weight()), Threads(torch.get_num_threads()))
        products[1] = lambda: graph(matrix[None].numpy())
    return [PRODUCT_SIDE**3 / min(timed(product)[0] for _ in range(8)) for product in products]


def job_rows(name, rounds, rate, scratch, skipped):
    """A row for each peer, and whether all did the same work. The sides take turns, and each counts at its best."""
    _, goal, tolerance, peers = JOBS[name]
    sides = ["ours", *(peer for peer in (*peers, *[RELEASE] * (name in RELEASE_JOBS)) if peer not in skipped)]
    turns = [[run_side(name, side, scratch) for side in sides] for _ in range(rounds)]
    (seconds, figure, work), *others = (min(own, key=lambda result: result[0]) for own in zip(*turns, strict=True))
    share, rows, agreed = "" if work is None else f"{work / seconds / rate:.0%}", [], True
    for peer, (peer_seconds, peer_figure, _) in zip(sides[1:], others, strict=True):
        # Each figure but a loss is better when it is higher, and a peer's shortfall is no fault of the benchmark.
        gap = 0 if tolerance is None else peer_figure - figure
        same = tolerance is None or (abs(gap) if name in training_jobs.LOSSES else gap) <= tolerance
        agreed &= same
        figures = "" if figure is None else f"{figure:.2f}, {peer_figure:.2f}" + ("" if same else " DIFFER")
        own_goal = goal if peer == peers[0] else ""
        rows.append([name, peer, f"{seconds:.3g}", f"{peer_seconds:.3g}", f"{peer_seconds / seconds:.2f}", own_goal])
        rows[-1] += [figures, share]
        print(*rows[-1], sep=" | ", file=sys.stderr)
    return rows, agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=1, help="how often each side runs")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="leave out these peers")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs and the peers' exports here")
    options, rows, agreed = parser.parse_args(), [], True
    skipped = options.without + ["OpenVINO"] * (importlib.util.find_spec("openvino") is None)
    float_rate, network_rate = product_rates()
    with tempfile.TemporaryDirectory() as folder:
        (scratch := options.keep or Path(folder)).mkdir(parents=True, exist_ok=True)
        for name in (name for name in JOBS if any(word in name for word in options.words or [""])):
            rate = network_rate if name in encoding_jobs.JOBS else float_rate
            own_rows, same = job_rows(name, options.rounds, rate, scratch, skipped)
            rows, agreed = rows + own_rows, agreed and same
    title = f"{best_device().type}, {torch.get_num_threads()} threads. Large products reach "
    title += f"{2 * float_rate / 1e9:.0f} GFLOP/s, and {2 * network_rate / 1e9:.0f} in the backbones' precision"
    header = ["job", "peer", "ours, s", "peer, s", "ratio", "goal", "figure: ours, peer", "our share of the rate"]
    print_table(Table("", title, header, rows))
    sys.exit(not agreed)


if __name__ == "__main__":
    main()
