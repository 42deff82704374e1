"""Answers for the examples themselves, each from a fit that saw neither it nor its look-alikes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.methods.base import Method

FOLDS, FOLDS_FOR_MANY, MANY_EXAMPLES = 10, 5, 1000
ROWS_PER_PASS = 2048
ROWS_FOR_SCALE = 4000
# Held-out answers come from fits with fewer examples, so the whole fit is surer, by this over the examples per class.
LEARNING_CURVE = 0.5
LOG_SCALES = torch.linspace(-4, 4, 161)


def assign_folds(examples: FeatureSet, groups: Tensor) -> Tensor:
    """(N,) the fold that holds out each row, or -1 where that would leave its class without an example.

    Each of the (N,) groups goes whole to the fold that has the fewest rows of its classes so far.
    """
    labels, numbers = examples.labels.numpy(), groups.numpy()
    groups_per_class = np.bincount(np.unique(np.stack([labels, numbers]), axis=1)[0])
    count = min(groups_per_class.max(), FOLDS if len(examples) <= MANY_EXAMPLES else FOLDS_FOR_MANY)
    members = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    filled, fold_of = np.zeros((count, len(examples.classes)), int), np.empty(len(examples), int)
    for rows in sorted(members, key=lambda rows: (-len(rows), rows[0])):
        fold_of[rows] = fold = filled[:, labels[rows]].sum(1).argmin()
        np.add.at(filled[fold], labels[rows], 1)
    whole_class = filled[fold_of, labels] == examples.counts.numpy()[labels]
    return torch.from_numpy(np.where(whole_class, -1, fold_of))


def held_out_logits(method: Method, shots: FeatureSet, seen: FeatureSet | None, fold_of: Tensor) -> Tensor:
    """(N, C) logits for the rows of `seen` and then of `shots`, or zeros for those in no fold."""
    parts = [part for part in (seen, shots) if part is not None]
    logits = torch.zeros(len(fold_of), sum(len(part.classes) for part in parts))
    for fold in fold_of[fold_of >= 0].unique():
        masks = (fold_of == fold).split([len(part) for part in parts])
        kept = [
            part.take((~out).nonzero()[:, 0]) if out.any() else part for part, out in zip(parts, masks, strict=True)
        ]
        head = method.fit(kept[-1], kept[0] if seen else None)
        asked = torch.cat([part.features[out] for part, out in zip(parts, masks, strict=True)])
        logits[fold_of == fold] = torch.cat([head.scores(rows) for rows in asked.split(ROWS_PER_PASS)])
    return logits


def best_scale(logits: Tensor, targets: Tensor, weights: Tensor, deviation: float) -> Tensor:
    """The most probable factor on (N, C) held-out logits, the inverse of a temperature.

    Rows count by their (N,) weights. The factor's logarithm has a normal prior with the standard `deviation`.
    """
    rows = weights.nonzero()[:, 0]
    if not len(rows):
        return torch.ones(())
    per_class = weights.sum() / len(targets[rows].unique())
    rows = rows[:: max(1, len(rows) // ROWS_FOR_SCALE)]
    logits, targets, weights = logits[rows], targets[rows], weights[rows]
    losses = [F.cross_entropy(scale * logits, targets, reduction="none") @ weights for scale in LOG_SCALES.exp()]
    best = LOG_SCALES[(torch.stack(losses) + (LOG_SCALES / deviation).square() / 2).argmin()].exp()
    return best * (1 + LEARNING_CURVE / per_class)
