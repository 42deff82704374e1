"""The space that `auto` classifies in: the weighted views, whitened if there are base classes to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, widths_of
from fewforge.utils.seeding import random_stream

# A narrower view would lose too much with its length, so it is not normalised.
NARROW = 16
# Whitened points have unit length, which costs one dimension. Fewer features than this cannot spare it.
NARROWEST_WHITENED = 8
WIDEST = 1280
REDUCED_WIDTH = 768
ROWS_FOR_STATISTICS = 4096
ROWS_PER_PASS = 8192
POWER_ITERATIONS = 2


@dataclass
class Space:
    """From features to points.

    Attributes:
        widths: (V,) the widths of the views, which each get unit length, or empty to leave the features as they are.
        gains: (D,) the scale of each column's view.
        centre: (D,) the origin, after the gains.
        projection: (d, D), after which points get unit length, or empty for none.
    """

    widths: Tensor
    gains: Tensor
    centre: Tensor
    projection: Tensor

    @classmethod
    def of_views(cls, rows: FeatureSet, weights: Tensor) -> "Space":
        """The mean squared distance between the rows becomes 1, and the views share it by their (V,) weights."""
        widths, sample = torch.tensor(widths_of(rows.views)), rows.thinned(ROWS_FOR_STATISTICS)
        views = unit_views(sample.features, widths.tolist())
        gains = (weights / weights.sum() / mean_distances(views)).sqrt().repeat_interleave(widths)
        return cls(widths, gains, sample.class_means(torch.cat(views, 1)).mean(0) * gains, torch.empty(0))

    def __call__(self, features: Tensor) -> Tensor:
        """(N, D) to (N, d)."""
        return torch.cat([self._embed(part) for part in features.split(ROWS_PER_PASS)])

    def moved(self, points: Tensor, shifts: Tensor) -> Tensor:
        """(N, d) points after (N, d) shifts, at unit length again if the space has points of unit length."""
        return F.normalize(points + shifts, dim=1) if len(self.projection) else points + shifts

    def _embed(self, features: Tensor) -> Tensor:
        if len(self.widths):
            features = torch.cat(unit_views(features, self.widths.tolist()), 1)
        centred = features * self.gains - self.centre
        return F.normalize(fast_linear(centred, self.projection), dim=1) if len(self.projection) else centred


def unit_views(features: Tensor, widths: Sequence[int]) -> list[Tensor]:
    return [view if view.shape[-1] < NARROW else F.normalize(view, dim=-1) for view in features.split(list(widths), -1)]


def mean_distances(views: Sequence[Tensor]) -> Tensor:
    """(..., V) the mean squared distance between two different rows of each (..., N, W) view, or 1 if none differ."""
    squares = torch.stack([(view - view.mean(-2, keepdim=True)).square().sum((-2, -1)) for view in views], -1)
    distances = 2 * squares / max(1, views[0].shape[-2] - 1)
    sizes = torch.stack([view.square().sum(-1).mean(-1) for view in views], -1)
    return torch.where(distances > torch.finfo().eps ** 2 * 100 * sizes, distances, 1.0)


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """(..., A, d) and (..., B, d) points to (..., A, B)."""
    lengths = left.square().sum(-1)[..., :, None], right.square().sum(-1)[..., None, :]
    return products(left, right).mul_(-2).add_(lengths[0]).add_(lengths[1]).clamp_(min=0)


def products(left: Tensor, right: Tensor) -> Tensor:
    """(..., A, d) and (..., B, d) to (..., A, B)."""
    return fast_linear(left, right) if right.ndim == 2 else left @ right.mT


def reduction(centred: Tensor) -> Tensor | None:
    """(d, D) for very wide features: their main directions, and random ones that stand for all the rest."""
    if centred.shape[1] <= WIDEST:
        return None
    rng, sample = random_stream("reduction"), centred[:: max(1, len(centred) // ROWS_FOR_STATISTICS)]
    main = torch.randn(min(2 * REDUCED_WIDTH // 3, len(sample) // 2), sample.shape[1], generator=rng)
    for _ in range(POWER_ITERATIONS):
        main = torch.linalg.qr(fast_linear(sample.T.contiguous(), fast_linear(main.contiguous(), sample))).Q.T
    rest = torch.randn(REDUCED_WIDTH - len(main), sample.shape[1], generator=rng) / (REDUCED_WIDTH - len(main)) ** 0.5
    return torch.cat([main, rest - rest @ main.T @ main])
