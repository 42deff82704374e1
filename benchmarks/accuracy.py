"""`make accuracy`: `teach`'s predictor beside its peers on ten image sets, each left out of its own tuning."""

import argparse
import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from benchmarks import domain_peers
from benchmarks.defaults import draw_tasks, fit_defaults
from benchmarks.domains import CONDITIONS, Domain, accuracy, load_domains, recalls
from fewforge.backbones.class_names import name_vectors
from fewforge.methods.auto import Auto
from fewforge.methods.auto.regression import SCARCITY_POWER
from fewforge.model.estimate import CrossValidation
from fewforge.model.predictor import Predictor
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

TUNING_SEEDS = range(2000, 2006)


def measure_auto(domain: Domain, method: Auto, counts: tuple[int, ...], seed: int) -> dict[str, float]:
    rows, draw = domain.rows, domain.draw(counts, seed)
    shots, queries, targets = rows.take(draw.support), rows.features[draw.queries], rows.labels[draw.queries]
    predictor = Predictor.fit(method, shots, None, rows.classes, rows.views, rows.name_vectors)
    confidence, answers = predictor.logits(queries).softmax(1).max(1)
    figures = figures_of(answers, targets, shots.counts)
    figures["confidence less accuracy"] = 100 * float(confidence.mean() - (answers == targets).float().mean())
    if (estimate := CrossValidation(rows.classes, predictor.held_out, [])).interval:
        tested = torch.tensor([name not in estimate.untested for name in rows.classes])
        truth = float(recalls(answers, targets, len(tested))[tested].nanmean())
        figures["estimate less truth"] = estimate.balanced_accuracy - truth
        figures["interval holds"] = 100.0 * (estimate.interval[0] <= round(truth, 1) <= estimate.interval[1])
        figures["interval width"] = estimate.interval[1] - estimate.interval[0]

    shuffled = np.random.default_rng(seed).permutation(rows.classes).tolist()
    wrong = {
        name: rows.name_vectors[other]
        for name, other in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True)
        if rows.name_vectors
    }
    numbered = name_vectors(rows.views, [f"class_{number:02}" for number in range(len(rows.classes))], {})
    variants = {
        "numbered names": replace(shots, name_vectors=dict(zip(rows.classes, numbered.values(), strict=False))),
        "wrong names": replace(shots, name_vectors=wrong),
        "no copies": replace(shots, copies=None),
    }
    return figures | {
        name: accuracy(method.fit(variant).scores(queries).argmax(1), targets, shots.counts)
        for name, variant in variants.items()
    }


def figures_of(answers, targets, counts) -> dict[str, float]:
    figures = {"accuracy": accuracy(answers, targets, counts)}
    if counts.min() < counts.max():
        figures["one-example classes"] = float(recalls(answers, targets, len(counts))[counts == 1].nanmean())
    return figures


def peer_figures(task: domain_peers.Task, targets, peer, offsets) -> list[dict[str, float]]:
    scores, counts = peer(task), task.members.sum(0)
    favour = scores.std(1).mean() * counts**SCARCITY_POWER
    return [figures_of((scores + offset * favour).argmax(1), targets, counts) for offset in offsets]


def tuning_scores(domain: Domain, counts: tuple[int, ...]) -> dict[str, dict[tuple, float]]:
    """For each peer, the summed accuracy of each of its (features, settings, offset) on one set."""
    offsets, totals = domain_peers.OFFSETS[: 1 if len(counts) == 1 else None], defaultdict(lambda: defaultdict(float))
    for seed, features in product(TUNING_SEEDS, domain_peers.FEATURES):
        draw = domain.draw(counts, seed)
        task = domain_peers.Task.of(domain, draw, features)
        for name, candidates in domain_peers.PEERS.items():
            for peer in candidates:
                for offset, figures in zip(
                    offsets, peer_figures(task, domain.rows.labels[draw.queries], peer, offsets), strict=True
                ):
                    totals[name][features, peer, offset] += figures["accuracy"]
    return totals


def run_peers(domains: list[Domain], draws: int, results) -> None:
    for condition, counts in CONDITIONS.items():
        tuning = {domain.name: tuning_scores(domain, counts) for domain in domains}
        for domain, name in product(domains, domain_peers.PEERS):
            others = [own[name] for other, own in tuning.items() if other != domain.name]
            features, peer, offset = max(others[0], key=lambda choice: sum(own[choice] for own in others))
            print(domain.name, condition, name, features, peer.keywords, offset, file=sys.stderr)
            for draw in (domain.draw(counts, seed) for seed in range(draws)):
                task = domain_peers.Task.of(domain, draw, features)
                for figure, value in peer_figures(task, domain.rows.labels[draw.queries], peer, [offset])[0].items():
                    results[figure, name, condition][domain.name].append(value)


def run_auto(domains: list[Domain], draws: int, results) -> None:
    tasks = [draw_tasks(domain) for domain in domains]
    for index, domain in enumerate(domains):
        defaults = fit_defaults(domains[:index] + domains[index + 1 :], tasks[:index] + tasks[index + 1 :])
        print("Without", domain.name, defaults, file=sys.stderr)
        for (condition, counts), seed in product(CONDITIONS.items(), range(draws)):
            for figure, value in measure_auto(domain, Auto(defaults=defaults), counts, seed).items():
                results[figure, "auto", condition][domain.name].append(value)


def print_results(names: list[str], results) -> None:
    for figure in dict.fromkeys(key[0] for key in results):
        rows = []
        for condition in CONDITIONS:
            for method in ("auto", *domain_peers.PEERS):
                if own := results.get((figure, method, condition)):
                    means = [np.mean(own[name]) for name in names]
                    rows.append([condition, method, *(f"{value:.1f}" for value in (np.mean(means), *means))])
        print_table(Table("", figure.capitalize(), ["examples", "method", "mean", *(name[:5] for name in names)], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--only", choices=("auto", "peers"))
    options, results = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    warnings.filterwarnings("ignore", module="sklearn")
    domains = load_domains(copies=options.only != "peers")
    if options.only != "peers":
        run_auto(domains, options.draws, results)
    if options.only != "auto":
        run_peers(domains, options.draws, results)
    print_results([domain.name for domain in domains], results)


if __name__ == "__main__":
    main()
