"""`auto` beside peers that learn from base classes, on the same episodes and runs of the papers' data."""

import argparse
import sys
import warnings
from dataclasses import replace
from functools import partial

import torch

from benchmarks.base_peers import PEERS
from benchmarks.photos import data_folder
from fewforge.evaluation.evaluator import Evaluator, Protocol
from fewforge.evaluation.results import interval
from fewforge.evaluation.runs import TEST_SHARE, draw_run, harmonic_mean
from fewforge.evaluation.splits import choose_split
from fewforge.evaluation.trials import Trial
from fewforge.features import FeatureSet
from fewforge.methods.auto import Auto
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

CELLS = {
    "cub_halfresnet18": None,
    "flowers_halfresnet18": None,
    "cub_dinov2s": None,
    "ucf101_dinov2s, by clip": False,
    "ucf101_dinov2s, by source": True,
}


def scores_of(make, data, by_source, shot, count, novel_classes=None):
    """(count,) top-1 accuracies of episodes, or harmonic means of runs if `by_source` is not None."""
    generalized = by_source is not None
    splits = [choose_split(data, None, novel_classes, run=index) for index in range(count if generalized else 1)]
    runs = [draw_run(data, split, n, 0, bool(by_source), TEST_SHARE * generalized) for n, split in enumerate(splits)]
    protocol = Protocol(generalized, [shot], episodes=count, by_source=bool(by_source))
    (row,) = Evaluator(data, runs, [Trial("peer")], protocol, lambda _, run: make(run.seen(data))).rows()
    return row.values


def tuned(candidates, by_source, shot, base):
    """The peer with the settings, and the offset for novel classes, that do best on a held-out third of `base`."""
    base, third = replace(base, novel=None), len(base.classes) // 3
    if by_source is None:
        return max(candidates, key=lambda make: scores_of(lambda _: make(), base, None, shot, 4, third).mean())()
    run, trials = draw_run(base, choose_split(base, None, third), 0, 0, by_source), []
    classes = torch.cat([base.labels[run.train].unique(), base.labels[run.shots(1)]])
    for make in candidates:
        (method := make()).learn_base(run.seen(base))
        head = method.fit(base.take(run.shots(shot)), run.seen(base))
        tests = [
            (head.scores(base.features[rows]), base.labels[rows]) for rows in (run.seen_test, run.novel_test(shot))
        ]
        for offset in torch.linspace(-1, 4, 51).tolist():
            shift = offset * (torch.arange(len(classes)) >= head.seen)
            accuracies = [(classes[(scores + shift).argmax(1)] == labels).float().mean() for scores, labels in tests]
            trials.append((harmonic_mean(*accuracies), offset, make))
    _, offset, make = max(trials, key=lambda trial: trial[0])
    (method := make()).offset = offset
    return method


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the features whose names contain this")
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--runs", type=int, default=3)
    options, peer_rows = parser.parse_args(), []
    warnings.filterwarnings("ignore", module="sklearn")
    for cell, by_source in ((cell, by_source) for cell, by_source in CELLS.items() if options.only in cell):
        data = FeatureSet.load(data_folder() / "features" / f"{cell.split(',')[0]}.npz")
        for shot in (1, 5):
            score = partial(
                scores_of,
                data=data,
                by_source=by_source,
                shot=shot,
                count=options.episodes if by_source is None else options.runs,
            )
            ours = score(lambda _: Auto())

            def beside(scores, ours=ours):
                return f"{(scores - ours).mean():+.1f} ± {interval(scores - ours):.1f}"

            peer_rows.append(
                [
                    cell,
                    shot,
                    f"{ours.mean():.1f}",
                    *(beside(score(partial(tuned, each, by_source, shot))) for each in PEERS.values()),
                ]
            )
            print(*peer_rows[-1], sep=" | ", file=sys.stderr)
    print_table(Table("", "Each peer less auto", ["features", "shots", "auto", *PEERS], peer_rows))


if __name__ == "__main__":
    main()
