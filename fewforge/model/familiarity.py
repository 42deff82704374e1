"""The line below which a file is "none of these": its cosine to the nearest class mean, on the networks' outputs."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet

# With one example per class, the line lies this share of the way from the cosine between classes to 1. Measured on
# base birds and flowers, where known and unknown files were then misjudged equally often.
ONE_SHOT_SHARE = 0.22
LEAST_DEVIATION = 0.01


@dataclass
class Familiarity:
    """
    Attributes:
        columns: (D,) true for the columns of the networks' outputs.
        means: (E, D') the unit mean of each class in those columns.
        threshold: () the least cosine to a mean that counts as known.
    """

    columns: Tensor
    means: Tensor
    threshold: Tensor

    @property
    def classes(self) -> int:
        return len(self.means)

    @property
    def width(self) -> int:
        return len(self.columns)

    def margins(self, features: Tensor) -> Tensor:
        """(N, D) to (N,), negative for "none of these"."""
        return (F.normalize(features[:, self.columns], dim=1) @ self.means.T).amax(1) - self.threshold

    @classmethod
    def fit(cls, examples: FeatureSet, groups: Tensor) -> Self:
        """From the cosines that the examples of two or more classes get when their (N,) groups are held out."""
        columns = torch.cat([torch.full((view.width,), view.part == "output") for view in examples.views])
        units = F.normalize(examples.features[:, columns], dim=1)
        sums = examples.class_means(units) * examples.counts[:, None]
        means = F.normalize(sums, dim=1)
        own = _held_out_cosines(units, sums, examples.labels, groups)
        if own.isnan().all():
            between = (means @ means.T).fill_diagonal_(-1).amax(1).mean()
            return cls(columns, means, between + ONE_SHOT_SHARE * (1 - between))
        tested = ~own.isnan()
        # Without its own class, an example is what a file of an unknown class would be.
        unknown = (units[tested] @ means.T).scatter_(1, examples.labels[tested, None], -1).amax(1)
        known = own[tested].maximum(unknown)
        known_deviation, unknown_deviation = (values.std(correction=0) + LEAST_DEVIATION for values in (known, unknown))
        threshold = (known.mean() * unknown_deviation + unknown.mean() * known_deviation) / (
            known_deviation + unknown_deviation
        )
        return cls(columns, means, threshold)


def _held_out_cosines(units: Tensor, sums: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """(N,) each row's cosine to the mean of its class without its group, or NaN if the class has no other."""
    _, pairs, sizes = (labels * len(labels) + groups).unique(return_inverse=True, return_counts=True)
    rest = sums[labels] - units.new_zeros(len(sizes), units.shape[1]).index_add_(0, pairs, units)[pairs]
    return F.cosine_similarity(units, rest).masked_fill(sizes[pairs] == torch.bincount(labels)[labels], torch.nan)
