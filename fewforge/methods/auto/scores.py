"""The scores that `auto` adds up, and the classifier that holds their weighted sum."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet
from fewforge.methods.auto.names import NameScores
from fewforge.methods.auto.regression import EXPLAINED_SHARE, Kernel, Regression, solve
from fewforge.methods.auto.space import ROWS_PER_PASS, Space
from fewforge.methods.base import Head

SCORES = ("regression", "kernel mean", "prototype", "hubness", "constant")
NEIGHBOURS = 15
# A caption moves its example less as the class's examples grow.
CAPTION_POWER = -0.6


@dataclass
class Setting:
    """All that is fixed before the classes are fitted, whether base classes or the examples chose it.

    Attributes:
        caption_shifts: From (N, K, T) captions to the (N, d) shifts toward the features that they generate.
        landmarks: (L, d) points of base classes.
    """

    space: Space
    kernel: Kernel
    caption_shifts: Callable[[Tensor], Tensor] | None = None
    landmarks: Tensor = field(default_factory=lambda: torch.empty(0))

    def taught(self, points: Tensor, text: Tensor | None, counts: Tensor | int) -> Tensor:
        """The (N, d) points of examples, moved toward their captions. `counts` holds the size of each one's class."""
        if text is None or self.caption_shifts is None:
            return points
        strengths = torch.as_tensor(counts).float()[..., None] ** CAPTION_POWER
        return self.space.moved(points, strengths * self.caption_shifts(text))

    def hubness(self, points: Tensor) -> Tensor:
        """(N,) the mean cosine to the nearest base points. Examples in dense regions draw others' queries."""
        if len(self.landmarks) < NEIGHBOURS:
            return torch.zeros(len(points))
        parts = points.split(ROWS_PER_PASS)
        return torch.cat([fast_linear(part, self.landmarks).topk(NEIGHBOURS).values.mean(1) for part in parts])


class Support:
    """Classes as points, with the regression on at most about `most` of them. They follow those of `earlier`.

    Attributes:
        rows: (S,) the rows that the regression keeps. The mean of each class that lost some follows them.
        labels: The class of each of the regression's points.
        means: (C, d) the mean of all points of each class.
        hubness: (C,) the mean over each class's points, or zeros for seen classes, which are the dense regions.
    """

    def __init__(
        self, setting: Setting, rows: FeatureSet, most: int, counts: Tensor | None, earlier: "Support | None" = None
    ) -> None:
        """`counts` holds the (C,) examples per class without their copies, or None for seen classes."""
        points, self.hubness = setting.space(rows.features), torch.zeros(len(rows.classes))
        if counts is not None:
            self.hubness = rows.class_means(setting.hubness(points)[:, None])[:, 0]
            points = setting.taught(points, rows.text, counts[rows.labels])
        self.rows, self.means = rows.thinned_rows(most), rows.class_means(points)
        self.thinned = (torch.bincount(rows.labels[self.rows]) < rows.counts).nonzero()[:, 0]
        self.labels = torch.cat([rows.labels[self.rows], self.thinned])
        kept = torch.cat([points[self.rows], self.means[self.thinned]])
        self.regression: Regression = Regression(setting.kernel, kept, earlier.regression if earlier else None)
        if earlier:
            self.labels = torch.cat([earlier.labels, self.labels + len(earlier.means)])
            self.means, self.hubness = (
                torch.cat([earlier.means, self.means]),
                torch.cat([earlier.hubness, self.hubness]),
            )

    def scores(self, offsets: Tensor) -> "Scores":
        return Scores.fit(self.regression.factor, self.labels, offsets, self.means, self.hubness)

    def at_points(self, rows: FeatureSet, values: Tensor) -> Tensor:
        """(N, W) values of the rows that this support was given, at its own points."""
        return torch.cat([values[self.rows], rows.class_means(values)[self.thinned]])


@dataclass
class Scores:
    """What each of `SCORES` needs to score C classes from S points. Leading dimensions count episodes.

    Attributes:
        factor: (..., S, S) the regression's Cholesky factor.
        members: (S, C) one-hot labels.
        offsets: (C,) added to the regression's scores.
        kernel_means: (..., S, C) the weights of the points in each class's unit mean in the kernel's space.
        means: (..., C, d) of the classes.
        lengths: (..., C) of the means. A prototype is a mean at unit length.
        hubness: (..., C), divided by the length of the mean as the prototypes are.
    """

    factor: Tensor
    members: Tensor
    offsets: Tensor
    kernel_means: Tensor
    means: Tensor
    lengths: Tensor
    hubness: Tensor

    @classmethod
    def fit(cls, factor: Tensor, labels: Tensor, offsets: Tensor, means: Tensor, hubness: Tensor) -> Self:
        """From the (..., S, S) Cholesky factor, (S,) labels, and the classes' means and mean hubness."""
        lengths = means.norm(dim=-1).clamp(min=torch.finfo().eps)
        members = F.one_hot(labels).float()
        # The factor's rows are the points in the kernel's space.
        sums = factor.new_zeros(*factor.shape[:-1], members.shape[1])
        sums.scatter_add_(-1, labels.expand_as(factor), factor.mT)
        kernel_means = members * sums.square().sum(-2, keepdim=True).rsqrt()
        return cls(factor, members, offsets, kernel_means, means, lengths, hubness / lengths)

    def each(self, queries: Tensor, similarities: Tensor) -> Tensor:
        """(Q, d) points and their (Q, S) kernel values to (Q, C, scores)."""
        regression = similarities @ solve(self.factor, self.members) + self.offsets
        kernel_mean = similarities @ self.kernel_means
        columns = regression, kernel_mean, queries @ self.means.T / self.lengths, self.hubness, torch.ones(())
        return torch.stack(torch.broadcast_tensors(*columns), -1)

    def weighted(self, weights: Tensor, names: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With (C, scores) weights: (..., C, S) for kernel values, (..., C) for the means, and a (..., C) bias.

        The regression fits what the (..., S, C) scores of the names leave over, so a share comes off its targets.
        """
        regression, kernel_mean, prototype, hubness, constant = weights.T
        targets = regression * self.members - EXPLAINED_SHARE * names
        coefficients = solve(self.factor, targets) + kernel_mean * self.kernel_means
        bias = regression * self.offsets + hubness * self.hubness + constant
        return coefficients.mT, prototype / self.lengths, bias


@dataclass
class KernelHead(Head):
    """The weighted sum of the scores, and the names. `points` holds the (S, d) points of the regression."""

    space: Space
    names: NameScores
    sharpness: Tensor
    points: Tensor
    coefficients: Tensor
    prototypes: Tensor
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        queries = self.space(features)
        similarities = Kernel(float(self.sharpness), ridge=0)(queries, self.points)
        linear = fast_linear(queries, self.prototypes, self.bias) + self.names(features)
        return linear + fast_linear(similarities, self.coefficients)
