"""`teach`'s predictor beside its peers on clips. No figure comes from the classes that chose its settings.

Each half of J-HMDB's actions is answered with the settings of the other half. The lip set gets the defaults that
ship, and the peers' settings from the same data, in none of which it has a part.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from benchmarks import domain_peers
from benchmarks.domains import Domain, Draw
from benchmarks.photos import data_folder
from benchmarks.video_defaults import fit_video_defaults
from benchmarks.video_sets import HALVES, load_jhmdb, load_synthetic, load_videos, with_classes, with_views
from fewforge.allocator import keep_freed_memory
from fewforge.methods.auto import Auto
from fewforge.methods.auto.defaults import MOTION_VIEWS, Defaults
from fewforge.model.predictor import Predictor
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

COUNTS = (1, 3, 5)
TUNING_SEEDS = range(2000, 2004)
PEER_FEATURES = {
    "appearance": lambda view: view.name not in MOTION_VIEWS,
    "motion": lambda view: view.name in MOTION_VIEWS and view.part != "camera",
    "outputs": lambda view: view.part == "output",
    "all but the camera": lambda view: view.part != "camera",
    "all views": lambda view: True,
}


@dataclass(frozen=True)
class Settings:
    """`defaults` is None for those that ship. `peers` holds the features and the peer, by its name and the count."""

    defaults: Defaults | None
    peers: dict[tuple[str, int], tuple[str, Callable]]


def auto_logits(domain: Domain, draw: Draw, settings: Settings) -> Tensor:
    rows, method = domain.rows, Auto(defaults=settings.defaults)
    predictor = Predictor.fit(method, rows.take(draw.support), None, rows.classes, rows.views, rows.name_vectors)
    return predictor.logits(rows.features[draw.queries])


def part_logits(views: Callable, named: bool, domain: Domain, draw: Draw, settings: Settings) -> Tensor:
    """`auto` without some of what it has. The scale that `teach` adds changes no answer."""
    rows = with_views(domain, [view.name for view in domain.rows.views if views(view)]).rows
    shots = replace(rows.take(draw.support), name_vectors=rows.name_vectors if named else {})
    return Auto(defaults=settings.defaults).fit(shots).scores(rows.features[draw.queries])


def peer_logits(name: str, domain: Domain, draw: Draw, settings: Settings) -> Tensor:
    features, peer = settings.peers[name, len(draw.support) // len(domain.rows.classes)]
    scores = peer(domain_peers.Task.of(domain, draw, features, PEER_FEATURES))
    return scores if scores.ndim == 2 else torch.stack([-scores, scores], 1)  # scikit-learn's form for two classes.


AUTO_METHODS = {
    "auto": auto_logits,
    "auto, no names": partial(part_logits, lambda _: True, False),
    "auto, appearance and names": partial(part_logits, PEER_FEATURES["appearance"], True),
    "auto, motion": partial(part_logits, lambda view: view.name in MOTION_VIEWS, False),
}
PEER_METHODS = {name: partial(peer_logits, name) for name in domain_peers.PEERS}


def peer_accuracies(domain: Domain) -> dict[tuple[str, int], dict[tuple, float]]:
    """For each peer and count, the summed accuracy of each of its (features, settings) on one set."""
    totals = defaultdict(lambda: defaultdict(float))
    for count, seed, features in product(COUNTS, TUNING_SEEDS, PEER_FEATURES):
        draw = domain.draw((count,), seed)
        task, targets = domain_peers.Task.of(domain, draw, features, PEER_FEATURES), domain.rows.labels[draw.queries]
        for name, candidates in domain_peers.PEERS.items():
            for peer in candidates:
                totals[name, count][features, peer] += float((peer(task).argmax(1) == targets).float().mean())
    return totals


def best_peers(real: Sequence[dict], synthetic: Sequence[dict]) -> dict[tuple[str, int], tuple[str, Callable]]:
    """As for `auto`, the real sets together count as much as the synthetic ones."""

    def merit(key: tuple[str, int], choice: tuple) -> float:
        return sum(np.mean([own[key][choice] for own in sets]) for sets in (real, synthetic))

    return {key: max(choices, key=partial(merit, key)) for key, choices in real[0].items()}


def measure(domain: Domain, method: Callable, count: int, draws: int, settings: dict[str, Settings]) -> np.ndarray:
    """(draws, 2) accuracy and mean confidence in percent. `settings` holds those that answer each class's queries."""
    figures, distinct = [], {id(own): own for own in settings.values()}.values()
    for draw in (domain.draw((count,), seed) for seed in range(draws)):
        targets, right, sure = domain.rows.labels[draw.queries], [], []
        for own in distinct:
            asked = torch.tensor([settings[name] is own for name in domain.rows.classes])[targets]
            if asked.any():
                confidence, answers = method(domain, draw, own)[asked].softmax(1).max(1)
                right.append((answers == targets[asked]).float())
                sure.append(confidence)
        figures.append([100 * float(torch.cat(values).mean()) for values in (right, sure)])
    return np.array(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--only", choices=("auto", "peers"))
    options = parser.parse_args()
    keep_freed_memory()
    warnings.filterwarnings("ignore", module="sklearn")
    methods = (AUTO_METHODS if options.only != "peers" else {}) | (PEER_METHODS if options.only != "auto" else {})

    jhmdb, synthetic = load_jhmdb(), load_synthetic()
    halves = [with_classes(jhmdb, half) for half in HALVES]
    tuning = [] if options.only == "auto" else [peer_accuracies(domain) for domain in (*halves, *synthetic)]
    by_action = {}
    for chooser, answered in enumerate(reversed(HALVES)):
        defaults = None if options.only == "peers" else fit_video_defaults([halves[chooser]], synthetic)
        print("For", *answered, defaults, file=sys.stderr)
        peers = best_peers([tuning[chooser]], tuning[len(HALVES) :]) if tuning else {}
        by_action |= dict.fromkeys(answered, Settings(defaults, peers))
    shipped = Settings(None, best_peers(tuning[: len(HALVES)], tuning[len(HALVES) :]) if tuning else {})

    lips = load_videos(data_folder() / "domains" / "miracl_lip_words", frame_folders=True)
    tasks = (
        ("jhmdb_8", load_videos(data_folder() / "domains" / "jhmdb_8"), COUNTS, by_action),
        ("lip words", lips, COUNTS, dict.fromkeys(lips.rows.classes, shipped)),
        ("sit, stand", with_classes(jhmdb, ("sit", "stand")), COUNTS[-1:], by_action),
    )
    rows = []
    for name, method in methods.items():
        runs = [
            measure(own, method, count, options.draws, settings)
            for _, own, counts, settings in tasks
            for count in counts
        ]
        print("Measured", name, file=sys.stderr)
        rows.append([name, *(f"{figures[:, 0].mean():.1f}" for figures in runs)])
        if method is auto_logits:
            errors = (figures[:, 0].std(ddof=1) / options.draws**0.5 for figures in runs)
            rows.append(["  its standard error", *(f"{error:.1f}" for error in errors)])
            rows.append(["  its mean confidence", *(f"{figures[:, 1].mean():.1f}" for figures in runs)])
    columns = [f"{name} {count}" for name, _, counts, _ in tasks for count in counts]
    print_table(Table("", "Top-1 accuracy by clips per class", ["method", *columns], rows))


if __name__ == "__main__":
    main()
