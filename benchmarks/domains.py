"""Ten small image sets from different fields, and seeded draws of examples from them."""

import csv
import sys
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.photos import data_folder
from fewforge.backbones import Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import extract_copies, extract_items
from fewforge.features import FeatureSet
from fewforge.media.folders import read_class_folders
from fewforge.model.examples import anonymous

SETS = (
    "birds",
    "dtd",
    "gtsrb",
    "grocery_packages",
    "magnetic_tile",
    "neu_steel",
    "omniglot_greek",
    "plantvillage_tomato",
    "trashnet",
    "white_blood_cells",
)
# Examples per class. With two counts, half of the classes get each.
CONDITIONS = {"1": (1,), "4": (4,), "10": (10,), "unequal": (10, 1)}


@dataclass(frozen=True)
class Draw:
    """The rows of the examples, in class order, and the rows of the queries."""

    support: Tensor
    queries: Tensor


@dataclass(frozen=True)
class Domain:
    """`rows` are as `teach` would keep them. `true_groups` only keeps the queries apart, and no method sees it."""

    name: str
    rows: FeatureSet
    true_groups: Tensor

    def draw(self, counts: tuple[int, ...], seed: int, ways: int | None = None) -> Draw:
        """All other files of the drawn classes are queries, unless they show the same thing as an example."""
        rng = np.random.default_rng([seed, *counts])
        classes = rng.permutation(len(self.rows.classes))[:ways].tolist()
        drawn = {label: counts[turn % len(counts)] for turn, label in enumerate(classes)}
        by_class = self.rows.rows_by_class
        support = torch.cat(
            [by_class[label][rng.permutation(len(by_class[label]))[: drawn[label]]] for label in sorted(drawn)]
        )
        asked = torch.isin(self.rows.labels, torch.tensor(classes)) & ~torch.isin(
            self.true_groups, self.true_groups[support]
        )
        return Draw(support, asked.nonzero()[:, 0])


def load_domains(names=SETS, copies: bool = True, backbone: Backbone | None = None) -> list[Domain]:
    """The first call encodes every file and its three copies, and later ones read the feature cache."""
    backbone, domains = backbone or Backbone(), []
    for name in names:
        print("Reading", name, file=sys.stderr)
        folder = data_folder() / "domains" / name
        items = read_class_folders(folder).items
        rows = anonymous(extract_items(backbone, items))
        rows = replace(rows, name_vectors=name_vectors(rows.views, rows.classes, {}))
        if copies:
            rows = replace(rows, copies=extract_copies(backbone, items))
        groups = dict(zip((item.id for item in items), rows.digests, strict=True))
        if (table := folder.with_suffix(".groups.csv")).is_file():
            groups |= {row["file_name"]: row["group"] for row in csv.DictReader(table.read_text().splitlines())}
        numbers = np.unique([groups[item.id] for item in items], return_inverse=True)[1]
        domains.append(Domain(name, rows, torch.from_numpy(numbers)))
    return domains


def recalls(answers: Tensor, targets: Tensor, classes: int) -> Tensor:
    """(C,) in percent, and NaN for a class without queries."""
    return (
        100
        * torch.bincount(targets, (answers == targets).float(), classes)
        / torch.bincount(targets, minlength=classes)
    )


def accuracy(answers: Tensor, targets: Tensor, counts: Tensor) -> float:
    """Top-1 accuracy in percent. If the classes differ in their (C,) examples, it is balanced."""
    if counts.min() == counts.max():
        return 100 * float((answers == targets).float().mean())
    return float(recalls(answers, targets, len(counts)).nanmean())
