"""The space that `auto` classifies in: it plays down how examples vary within base classes."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, caption_mean
from fewforge.utils.seeding import random_stream

WIDEST = 1280
REDUCED_WIDTH = 768
NARROW = 16
TEXT_RIDGE = 0.1


@dataclass
class Space:
    """Features to unit vectors.

    Attributes:
        gains: (D,) evens out the parts that several backbones gave.
        lift: () a further coordinate. Without it, very narrow features would lose too much with their length.
        centre: (D + 1,) the mean of the unit features.
        projection: (d, D + 1), or empty for none.
    """

    gains: Tensor
    lift: Tensor
    centre: Tensor
    projection: Tensor

    def centred(self, features: Tensor) -> Tensor:
        """(N, D) to (N, D + 1), before the projection."""
        return (
            F.normalize(torch.cat([features * self.gains, self.lift.expand(len(features), 1)], 1), dim=1) - self.centre
        )

    def project(self, centred: Tensor) -> Tensor:
        return fast_linear(centred, self.projection) if len(self.projection) else centred

    def __call__(self, features: Tensor) -> Tensor:
        return torch.cat([F.normalize(self.project(self.centred(part)), dim=1) for part in features.split(8192)])


def plain_space(rows: FeatureSet) -> Space:
    """The space when there are no base classes to learn from."""
    features = spread_rows(rows, 4096).features
    parts = features.split(rows.blocks or rows.width, 1)
    gains = torch.cat([spread(F.normalize(part, dim=1)).pow(-0.25).expand(part.shape[1]) for part in parts])
    lift = 2 * (features * gains).norm(dim=1).mean() * (rows.width < NARROW)
    return Space(gains, lift, torch.zeros(rows.width + 1), torch.empty(0))


def spread(vectors: Tensor) -> Tensor:
    """One minus the mean cosine between two different unit vectors."""
    return vectors.var(0).sum().clamp(min=1e-3) if len(vectors) > 1 else torch.tensor(1.0)


def spread_rows(rows: FeatureSet, most: int) -> FeatureSet:
    """About `most` rows, taken evenly from large classes. Small classes stay whole."""
    if len(rows) <= most:
        return rows
    low, high = 1, int(rows.counts.max())
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if rows.counts.clamp(max=middle).sum() <= most else (low, middle - 1)
    kept = [own[torch.linspace(0, len(own) - 1, min(low, len(own))).long()] for own in rows.rows_by_class]
    return rows.take(torch.cat(kept))


def reduction(centred: Tensor) -> Tensor | None:
    """(d, D) for very wide features: their main directions, and random ones that stand for all the rest."""
    if centred.shape[1] <= WIDEST:
        return None
    rng, sample = random_stream("reduction"), centred[:: max(1, len(centred) // 4096)]
    main = torch.randn(min(2 * REDUCED_WIDTH // 3, len(sample) // 2), sample.shape[1], generator=rng)
    for _ in range(2):
        main = torch.linalg.qr(fast_linear(sample.T.contiguous(), fast_linear(main.contiguous(), sample))).Q.T
    rest = torch.randn(REDUCED_WIDTH - len(main), sample.shape[1], generator=rng) / (REDUCED_WIDTH - len(main)) ** 0.5
    return torch.cat([main, rest - rest @ main.T @ main])


class Gaussian:
    """Class means follow N(centre, B) and examples N(class mean, W). Both are estimated on (N, d) base rows."""

    def __init__(self, rows: FeatureSet) -> None:
        self.rows, means = rows, rows.class_means()
        self.centre = means.mean(0)
        self.offsets = means - self.centre
        residuals = (rows.features - means[rows.labels]).T.contiguous()
        within = fast_linear(residuals, residuals) / len(rows)
        variances, self.directions = torch.linalg.eigh(within)
        self.variances = variances.clamp(min=0) + 1e-4 * self.offsets.square().mean() + 1e-12

    def projection(self, shrinkage: float, floor: float) -> Tensor:
        """(d, d): whiten by W, shrunk toward a sphere, then favour the directions in which class means differ.

        Args:
            floor: The variance between classes granted to every direction, as novel classes differ in new ways.
        """
        whitening = self.directions * (self.variances + shrinkage * self.variances.mean()).rsqrt()
        unit = (self.variances / (self.variances + shrinkage * self.variances.mean())).mean()
        _, strengths, axes = torch.linalg.svd(self.offsets @ whitening, full_matrices=False)
        between = strengths.square() / len(self.offsets) / unit + floor
        gains, least = (between / (1 + 2 * between)).sqrt(), (floor / (1 + 2 * floor)) ** 0.5
        return (least * whitening + (whitening @ axes.T * (gains - least)) @ axes).T.contiguous()

    @property
    def collapse(self) -> float:
        """From 0 to 1: how much of W lies along the class means, beyond chance. Training on the classes raises it."""
        count = max(1, min(len(self.offsets) - 1, self.offsets.shape[1] // 3))
        axes = torch.linalg.svd(self.offsets, full_matrices=False).Vh[:count]
        share, chance = (
            ((axes @ self.directions).square() @ self.variances).sum() / self.variances.sum(),
            count / axes.shape[1],
        )
        return float((share - chance) / (1 - chance))

    @cached_property
    def text_map(self) -> tuple[Tensor, Tensor] | None:
        """The mean caption vector, and the (d, T) ridge regression from captions to centred features."""
        if self.rows.text is None or not (present := self.rows.text.flatten(1).any(1)).any():
            return None
        text = caption_mean(self.rows.text)[present]
        mean = text.mean(0)
        text = (text - mean).T.contiguous()
        gram = fast_linear(text, text)
        gram.diagonal().add_(TEXT_RIDGE * gram.diagonal().mean() + 1e-8)
        return mean, torch.linalg.solve(gram, text @ (self.rows.features[present] - self.centre)).T.contiguous()

    def from_text(self, text: Tensor) -> Tensor:
        """(N, K, T) captions to the (N, d) centred features that they suggest, or zeros where there are none."""
        if self.text_map is None:
            return torch.zeros(len(text), len(self.centre))
        mean, weights = self.text_map
        return fast_linear(caption_mean(text) - mean, weights) * text.flatten(1).any(1, keepdim=True)
