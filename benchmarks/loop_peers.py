"""The usual ways to find wrong labels and to choose what to label, on the same features and classifier as ours."""

import numpy as np
import torch
from torch.nn import functional as F

from fewforge.methods.auto.names import centred_names
from fewforge.methods.auto.regression import errors_beside_names
from fewforge.methods.auto.space import Space
from fewforge.methods.auto.tuning import tune


def label_suspicions(rows, defaults):
    """(N,) for each peer, larger for a label that is likelier to be wrong."""
    names, members = centred_names(rows), F.one_hot(rows.labels).float()
    tuned = tune(rows, names, defaults)
    gram = tuned.kernel.penalised(Space.of_views(rows, tuned.view_weights)(rows.features))
    named = tuned.trust * defaults.name_weight * names(rows.features)
    scores = members - errors_beside_names(gram, members, named, torch.arange(len(rows)))
    return {"leave-one-out margin": scores.masked_fill(members > 0, -torch.inf).amax(1) - scores[members > 0]}


def random_picks(defaults, taught, predictor, pool, count, rng):
    return rng.permutation(len(pool))[:count].tolist()


def margins(predictor, pool):
    first, second = predictor.probabilities(pool.features).topk(2).values.T
    return (first - second).float()


def smallest_margins(defaults, taught, predictor, pool, count, rng):
    return margins(predictor, pool).argsort()[:count].tolist()


def variance_over_doubtful(defaults, taught, predictor, pool, count, rng):
    """Each pick takes the most variance from the pool, in which files count by their doubt."""
    points = predictor.head.space(torch.cat([taught.features, pool.features])).double()
    gram, known = (-torch.cdist(points, points).square()).exp().numpy() + 0.1 * np.eye(len(points)), len(taught)
    covariance = gram[known:, known:] - gram[known:, :known] @ np.linalg.solve(
        gram[:known, :known], gram[:known, known:]
    )
    doubts, picks = 1 - margins(predictor, pool).numpy(), []
    for _ in range(count):
        gains = doubts @ covariance**2 / np.maximum(covariance.diagonal(), 1e-9)
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        covariance = covariance - np.outer(covariance[pick], covariance[pick]) / covariance[pick, pick]
    return picks


PICKERS = {
    "random": random_picks,
    "smallest margins": smallest_margins,
    "variance over doubtful": variance_over_doubtful,
}
