"""`check`, `suggest` and the one-class detector beside their yardsticks, on ten image sets.

Whatever is reported for a set uses `auto`'s defaults and the limits of `check` as the other nine sets choose them.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from benchmarks import loop_peers
from benchmarks.defaults import draw_tasks, fit_defaults
from benchmarks.domains import Domain, load_domains
from fewforge.features import widths_of
from fewforge.methods.auto import Auto
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.look_alikes import look_alike_groups
from fewforge.model.contents import Contents
from fewforge.model.detector import Detector
from fewforge.model.encoders import Encoders
from fewforge.model.findings import Limits, findings_of, gather_evidence
from fewforge.model.predictor import Predictor
from fewforge.model.suggestions import Pool
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

WRONG_SHARE = 0.1
LIMITS = [Limits(*pair) for pair in product((0.05, 0.1, 0.2, 0.3, 0.5), (3.0, 3.5, 4.0, 5.0))]
# Limits are chosen for the most wrong labels and strays found, among those that report at most this percentage of
# the files of any easy set whose labels are right.
MOST_FALSE_ALARMS = 4.0
# The sets on which `auto` scores 90 or more with ten examples per class.
EASY = ("birds", "dtd", "gtsrb", "grocery_packages", "neu_steel", "omniglot_greek", "plantvillage_tomato", "trashnet")
ROUNDS, POOL_PER_CLASS = 3, 9
RARE_FILES = 2
DETECTOR_EXAMPLES = 10


def show(title, names, figures) -> None:
    """`figures[row][set]` holds a value for each draw."""
    means = {row: [np.mean(own[name]) for name in names] for row, own in figures.items()}
    rows = [[row, *(f"{value:.1f}" for value in (np.mean(own), *own))] for row, own in means.items()]
    print_table(Table("", title, ["", "mean", *(name[:5] for name in names)], rows))


def table():
    return defaultdict(lambda: defaultdict(list))


def with_wrong_labels(rows, seed):
    """The rows with a tenth of the labels changed at random, and which rows those are."""
    rng, classes = np.random.default_rng(seed), len(rows.classes)
    wrong = torch.from_numpy(rng.permutation(len(rows))[: round(WRONG_SHARE * len(rows))])
    labels = rows.labels.clone()
    labels[wrong] = (labels[wrong] + torch.from_numpy(rng.integers(1, classes, len(wrong)))) % classes
    return replace(rows, labels=labels), wrong.tolist()


def with_stray(rows, other, seed):
    """The rows with one picture replaced by one from another set, and which row that is."""
    rng = np.random.default_rng(seed)
    row, stray = rng.integers(len(rows)), rng.integers(len(other))
    features, hashes = rows.features.clone(), rows.hashes.copy()
    features[row], hashes[row] = other.features[stray], other.hashes[stray]
    return replace(rows, features=features, hashes=hashes), row


def measure_check(domains: list[Domain], defaults: dict[str, Defaults], draws: int) -> None:
    ours, figures = defaultdict(table), table()
    for number, domain in enumerate(domains):
        name, own = domain.name, defaults[domain.name]
        for each, seed in product((20, 10), range(draws)):
            true = domain.rows if each == 20 else domain.rows.take(domain.draw((each,), seed).support)
            rows, wrong = with_wrong_labels(true, seed)
            evidence = gather_evidence(rows, own)
            for peer, suspicion in loop_peers.label_suspicions(rows, own).items():
                found = set(suspicion.topk(len(wrong)).indices.tolist()) & set(wrong)
                figures[f"{each} per class: {peer}"][name].append(100 * len(found) / len(wrong))
            for limits in LIMITS:
                lines = [one for one in findings_of(rows, evidence, limits) if one.kind == "label"]
                found = [one for one in lines[: len(wrong)] if one.row in wrong]
                ours[limits][f"{each} per class: lines that hit"][name] += [100.0 * (one.row in wrong) for one in lines]
                right = [100.0 * (one.suggested == true.row_labels[one.row]) for one in found]
                ours[limits][f"{each} per class: check"][name].append(100 * len(found) / len(wrong))
                ours[limits][f"{each} per class: its suggested label is right"][name] += right
        clean = gather_evidence(domain.rows, own)
        others = domains[:number] + domains[number + 1 :]
        strays = [with_stray(domain.rows, other.rows, seed) for seed, other in enumerate(others)]
        strays = [(rows, row, gather_evidence(rows, own)) for rows, row in strays]
        for limits in LIMITS:
            reported = {one.row for one in findings_of(domain.rows, clean, limits)}
            ours[limits]["files reported with no label changed"][name] = [100 * len(reported) / len(domain.rows)]
            ours[limits]["a stray from another set is an outlier"][name] = [
                100.0 * any(one.kind == "outlier" and one.row == row for one in findings_of(rows, evidence, limits))
                for rows, row, evidence in strays
            ]

    def best(names):
        def merit(limits):
            own = ours[limits]
            alarms = max(own["files reported with no label changed"][name][0] for name in names if name in EASY)
            found = [np.mean(own[f"{each} per class: check"][name]) for each in (10, 20) for name in names]
            hits = [np.mean(own[f"{each} per class: lines that hit"][name]) for each in (10, 20) for name in names]
            strays = [np.mean(own["a stray from another set is an outlier"][name]) for name in names]
            # A missed wrong label costs far more than a glance at a right one, and strays are rarer.
            return min(0, MOST_FALSE_ALARMS - alarms), np.mean(found) + (np.mean(hits) + np.mean(strays)) / 10

        return max(LIMITS, key=merit)

    names = [domain.name for domain in domains]
    for name in names:
        print("Without", name, limits := best(set(names) - {name}), file=sys.stderr)
        for row, own in ours[limits].items():
            figures[row][name] = own[name]
    print("All sets choose", best(names))
    show("Percent of the N wrong labels among the first N lines", names, dict(sorted(figures.items())))


def suggested(defaults, taught, predictor, pool, count, rng):
    contents = Contents(Encoders(None, views=taught.views), taught)
    chooser = Pool(contents, predictor, count)
    chooser.add(pool.features, pool.digests.tolist(), True, range(len(pool)))
    return [candidate.source for candidate in chooser.choose()]


PICKERS = {"suggest": suggested} | loop_peers.PICKERS


def fitted(taught, defaults):
    return Predictor.fit(Auto(defaults=defaults), taught, None, taught.classes, taught.views, taught.name_vectors)


def labelling_rounds(rows, start, pool, pick, defaults, seed, first):
    """The rows that are taught after `ROUNDS` rounds, each of as many files as there are classes."""
    taught, rng, predictor = start, np.random.default_rng(seed), first
    for turn in range(ROUNDS):
        if turn and pick is not loop_peers.random_picks:
            predictor = fitted(rows.take(taught), defaults)
        picks = pick(defaults, rows.take(taught), predictor, rows.take(pool), len(rows.classes), rng)
        taught = torch.cat([taught, pool[picks]])
        pool = pool[~torch.isin(pool, taught)]
    return taught


def measure_suggest(domains: list[Domain], defaults: dict[str, Defaults], draws: int) -> None:
    figures, names = table(), [domain.name for domain in domains]
    for domain, seed in product(domains, range(draws)):
        rows, own, draw = domain.rows, defaults[domain.name], domain.draw((1 + POOL_PER_CLASS,), seed)
        drawn = draw.support.view(len(rows.classes), -1)
        start, pool = drawn[:, 0], drawn[:, 1:].flatten()
        first = fitted(rows.take(start), own)
        ends = {name: labelling_rounds(rows, start, pool, pick, own, seed, first) for name, pick in PICKERS.items()}
        for name, taught in (ends | {"the whole pool": torch.cat([start, pool])}).items():
            answers = Auto(defaults=own).fit(rows.take(taught)).scores(rows.features[draw.queries]).argmax(1)
            figures[name][domain.name].append(100 * float((answers == rows.labels[draw.queries]).float().mean()))

    gains = np.mean([np.subtract(figures["suggest"][name], figures["random"][name]) for name in names], 0)
    error = gains.std(ddof=1) / draws**0.5
    print(f"suggest gains {gains.mean():.2f} over random picks, with a standard error of {error:.2f}")
    title = f"Accuracy after {ROUNDS} rounds"
    show(title, names, figures)


def measure_discovery(domains: list[Domain], defaults: dict[str, Defaults], draws: int) -> None:
    """Three examples of all classes but one, which has two files in the pool."""
    figures = table()
    for domain, seed in product(domains, range(draws)):
        rows, own = domain.rows, defaults[domain.name]
        drawn, new = domain.draw((20,), seed).support.view(len(rows.classes), -1), seed % len(rows.classes)
        known = drawn[torch.arange(len(drawn)) != new]
        taught, pool = rows.take(known[:, :3].flatten()), torch.cat([known[:, 3:].flatten(), drawn[new, :RARE_FILES]])
        predictor = fitted(taught, own)
        for name, pick in PICKERS.items():
            picks = pick(own, taught, predictor, rows.take(pool), len(drawn), np.random.default_rng(seed))
            figures[name][domain.name].append(100.0 * bool((rows.labels[pool[picks]] == new).any()))
    show("Percent of first rounds that show a rare, untaught class", [domain.name for domain in domains], figures)


def measure_detector(domains: list[Domain], defaults: dict[str, Defaults], draws: int) -> None:
    figures = table()
    for domain in domains:
        rows = domain.rows
        views = dict(zip(rows.views, rows.features.split(widths_of(rows.views), 1), strict=True))
        outputs = {view.family: F.normalize(part, dim=1) for view, part in views.items() if view.part == "output"}
        for label, seed in product(range(len(rows.classes)), range(draws)):
            own = rows.rows_by_class[label]
            own = own[np.random.default_rng([seed, label]).permutation(len(own))[:DETECTOR_EXAMPLES]]
            asked = ~torch.isin(domain.true_groups, domain.true_groups[own])
            if not (good := rows.labels[asked] == label).any():
                continue
            examples = rows.take(own)
            margins = Detector.fit(examples, look_alike_groups(examples), defaults[domain.name]).margins(
                rows.features[asked]
            )
            found = {"own files kept": (margins[good] >= 0).float().mean()}
            found["other files refused"] = (margins[~good] < 0).float().mean()
            found["AUROC"] = roc_auc_score(good, margins)
            for family, units in outputs.items():
                nearest = (units[asked] @ units[own].T).amax(1)
                found[f"AUROC of the nearest neighbour, {family}"] = roc_auc_score(good, nearest)
            for row, value in found.items():
                figures[row][domain.name].append(100 * float(value))
    show(f"A detector from {DETECTOR_EXAMPLES} files of one class", [domain.name for domain in domains], figures)


MEASURES = {
    "check": measure_check,
    "detector": measure_detector,
    "suggest": measure_suggest,
    "discovery": measure_discovery,
}


def left_out_defaults(domains: list[Domain]) -> dict[str, Defaults]:
    tasks = [draw_tasks(domain) for domain in domains]
    return {
        domain.name: fit_defaults(domains[:index] + domains[index + 1 :], tasks[:index] + tasks[index + 1 :])
        for index, domain in enumerate(domains)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--only", choices=MEASURES, nargs="+", default=list(MEASURES))
    options, domains = parser.parse_args(), load_domains(copies=False)
    defaults = left_out_defaults(domains)
    for name in options.only:
        MEASURES[name](domains, defaults, options.draws)


if __name__ == "__main__":
    main()
