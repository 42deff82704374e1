"""Other inductive few-shot methods as fewforge methods, each with the settings to choose among."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from easyfsl.methods import Finetune, PrototypicalNetworks, SimpleShot
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from fewforge.methods.base import Head, Method


@dataclass
class PeerHead(Head):
    """Scores are standardised, so that one range of offsets for novel classes suits every peer."""

    raw: object
    seen: int
    offset: float

    def scores(self, features):
        scores = self.raw(features).detach()
        scores = (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True)
        scores[:, self.seen :] += self.offset
        return scores


def joined(shots, seen):
    if seen is None:
        return shots.features, shots.labels, 0
    return (
        torch.cat([seen.features, shots.features]),
        torch.cat([seen.labels, shots.labels + len(seen.classes)]),
        len(seen.classes),
    )


class EasyFSL(Method):
    offset = 0.0

    def __init__(self, kind, centred, normalised, **options):
        self.make, self.centred = partial(kind, feature_normalization=2 if normalised else None, **options), centred

    def learn_base(self, base):
        self.centre = base.features.mean(0) if self.centred else None

    def fit(self, shots, seen=None):
        features, labels, first = joined(shots, seen)
        model = self.make(feature_centering=self.centre)

        def raw(queries):  # Finetune changes its prototypes on every call, so each starts afresh.
            model.process_support_set(features, labels)
            return model(queries)

        return PeerHead(raw, first, self.offset)


class DistributionCalibration(Method):
    """Yang, Liu and Xu (2021): each shot borrows the statistics of its two nearest base classes.

    The power transform keeps signs, as these features have negative values. It draws 100 features a class.
    """

    offset = 0.0

    def __init__(self, power, alpha):
        self.power, self.alpha = power, alpha

    def transform(self, features):
        return F.normalize(features.sign() * features.abs() ** self.power, dim=1) * 10

    def learn_base(self, base):
        features = self.transform(base.features)
        self.means = base.class_means(features)
        self.roots = [
            (features[rows] - mean) / max(1, len(rows) - 1) ** 0.5
            for rows, mean in zip(base.rows_by_class, self.means, strict=True)
        ]

    def fit(self, shots, seen=None):
        features, labels, first = joined(shots, seen)
        rng, count = torch.Generator().manual_seed(0), 100 // int(shots.counts[0])
        parts, taught = [self.transform(features)], self.transform(shots.features)
        for shot, nearest in zip(taught, torch.cdist(taught, self.means).topk(2, largest=False).indices, strict=True):
            root = torch.cat([self.roots[index] for index in nearest]) / 2**0.5
            spread = torch.randn(count, len(root), generator=rng) @ root + self.alpha**0.5 * torch.randn(
                count, 1, generator=rng
            )
            parts.append((shot + self.means[nearest].sum(0)) / 3 + spread)
        labels = torch.cat([labels, (shots.labels + first).repeat_interleave(count)])
        fitted = LogisticRegression(tol=1e-3).fit(torch.cat(parts).numpy(), labels.numpy())
        return PeerHead(
            lambda queries: torch.from_numpy(fitted.decision_function(self.transform(queries).numpy())),
            first,
            self.offset,
        )


FORMS = list(product((False, True), repeat=2))
PEERS = {
    "ProtoNet": [partial(EasyFSL, PrototypicalNetworks, *form) for form in FORMS],
    "SimpleShot": [partial(EasyFSL, SimpleShot, centred, True) for centred in (False, True)],
    "Finetune": [
        partial(EasyFSL, Finetune, True, True, fine_tuning_steps=30, fine_tuning_lr=rate, temperature=temperature)
        for rate, temperature in product((1e-4, 1e-3), (1.0, 10.0))
    ],
    "Distribution Calibration": [partial(DistributionCalibration, *pair) for pair in product((0.5, 1.0), (0.0, 0.21))],
}
