"""Whether features from int8 and float32 mix in one model, on the ten image sets without copies."""

import argparse
import os
import sys
from collections import defaultdict
from itertools import product

import numpy as np
from torch.nn import functional as F

from benchmarks.domains import CONDITIONS, accuracy, load_domains
from fewforge.backbones import Backbone
from fewforge.features import widths_of
from fewforge.methods.auto import Auto
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import PRECISION_VARIABLE

PRECISIONS = {"float32": "float32", "int8": ""}


def in_precision(name):
    os.environ[PRECISION_VARIABLE] = PRECISIONS[name]
    if name == "int8" and not Backbone().encoders[0].int8:
        sys.exit("The backbones do not run in int8 on this device.")
    return load_domains(copies=False)


def measure(versions, counts, seed):
    """`versions` holds one set in each precision. Agreement is with the same model, asked as it was taught."""
    draw, figures = versions["float32"].draw(counts, seed), {}
    for taught, own in versions.items():
        shots, targets = own.rows.take(draw.support), own.rows.labels[draw.queries]
        head = Auto().fit(shots)
        answers = {name: head.scores(one.rows.features[draw.queries]).argmax(1) for name, one in versions.items()}
        for asked, labels in answers.items():
            figures[f"accuracy, taught in {taught}, asked in {asked}"] = accuracy(labels, targets, shots.counts)
        figures[f"agreement, taught in {taught}"] = 100 * float((answers["int8"] == answers["float32"]).float().mean())
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    draws, results, cosines = parser.parse_args().draws, defaultdict(lambda: defaultdict(list)), []
    for domains in zip(*map(in_precision, PRECISIONS), strict=True):
        views = [domain.rows.features.split(widths_of(domain.rows.views), 1) for domain in domains]
        cosines.append(np.stack([F.cosine_similarity(*pair).numpy() for pair in zip(*views, strict=True)]))
        for (condition, counts), seed in product(CONDITIONS.items(), range(draws)):
            for figure, value in measure(dict(zip(PRECISIONS, domains, strict=True)), counts, seed).items():
                results[figure][condition].append(value)
    rows = []
    for figure, own in sorted(results.items()):
        by_set = np.reshape([own[condition] for condition in CONDITIONS], (len(CONDITIONS), -1, draws)).mean(2)
        rows.append([figure, *(f"{value:.2f}" for value in (*by_set.mean(1), by_set.mean(), by_set.mean(0).min()))])
    cosine = np.concatenate(cosines, 1)
    title = f"The views' cosines to float32 have a mean of {cosine.mean():.4f}, and are at least {cosine.min():.4f}"
    print_table(Table("", title, ["figure", *CONDITIONS, "all", "worst set"], rows))


if __name__ == "__main__":
    main()
