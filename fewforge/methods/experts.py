"""The scores that `auto` adds up: prototypes, a correction for crowded regions, and two kernel classifiers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.methods.kernel import Kernel
from fewforge.methods.space import spread_rows

EXPERTS = ("prototype", "crowding", "kernel mean", "kernel ridge", "constant")
RIDGE = 0.05


def blend(vectors: Tensor, hints: Tensor, counts: Tensor | int) -> Tensor:
    """Move (N, d) shots along their captions' hints, by less as their classes' (N,) shot counts grow."""
    return vectors + hints * torch.as_tensor(counts).float()[..., None] ** -0.6


@dataclass
class Experts:
    """What each of `EXPERTS` needs to score C classes with S examples. Leading dimensions count episodes.

    Attributes:
        prototypes: (..., C, d) unit vectors.
        crowding: (..., C).
        means: (..., S, C) the weights of the examples in each class's unit mean in the kernel's space.
        ridge: (..., S, C) their weights in kernel ridge regression on the class.
    """

    prototypes: Tensor
    crowding: Tensor
    means: Tensor
    ridge: Tensor

    @classmethod
    def fit(cls, centres: Tensor, crowding: Tensor, gram: Tensor, labels: Tensor) -> Self:
        """From (..., C, d) class centres, (..., C) mean crowding, the (..., S, S) kernel, and (S,) labels."""
        members = F.one_hot(labels, centres.shape[-2]).float()
        means = _unit_means(gram, members)
        return cls.of(centres, crowding, means, torch.cholesky_solve(members.expand_as(means), _ridge_factor(gram)))

    @classmethod
    def of(cls, centres: Tensor, crowding: Tensor, means: Tensor, ridge: Tensor) -> Self:
        lengths = centres.norm(dim=-1, keepdim=True).clamp(min=1e-8)
        return cls(centres / lengths, crowding / lengths[..., 0], means, ridge)

    def scores(self, queries: Tensor, similarities: Tensor) -> Tensor:
        """(Q, d) vectors and their (Q, S) kernel with the examples to (Q, C, experts)."""
        columns = (
            queries @ self.prototypes.T,
            self.crowding,
            similarities @ self.means,
            similarities @ self.ridge,
            torch.ones(()),
        )
        return torch.stack(torch.broadcast_tensors(*columns), -1)

    def weighted(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With (C, experts) weights: (..., C, d) for vectors, (..., C, S) for the kernel, and a (..., C) bias."""
        coefficients = self.means * weights[:, 2] + self.ridge * weights[:, 3]
        return self.prototypes * weights[:, :1], coefficients.mT, self.crowding * weights[:, 1] + weights[:, 4]


class Taught:
    """Classes of unit vectors, of which the kernel keeps about `most`. Only shots have (N, d) `hints`."""

    def __init__(self, rows: FeatureSet, kernel: Kernel, most: int, hints: Tensor | None = None) -> None:
        self.kernel, self.counts, self.crowding = kernel, rows.counts, torch.zeros(len(rows.classes))
        if hints is not None:
            self.crowding = rows.class_means(kernel.crowding(rows.features)[:, None])[:, 0]
            rows = replace(rows, features=blend(rows.features, hints, rows.counts[rows.labels]))
        self.centres, kept = rows.class_means(), spread_rows(rows, most)
        self.points, self.labels = kernel.points(F.normalize(kept.features, dim=1)), kept.labels

    @cached_property
    def solved(self) -> tuple[Tensor, Tensor, Tensor]:
        """The part of a joint fit that seen classes need only once: their means, their factor, and half their solve."""
        gram, members = self.kernel(self.points, self.points), F.one_hot(self.labels).float()
        means, factor = _unit_means(gram, members), _ridge_factor(gram)
        return means, factor, solve_triangular(factor, members, upper=False)

    def experts(self, seen: "Taught | None" = None) -> tuple[Experts, Tensor]:
        """The experts of the `seen` classes and then these, and the points of all their examples."""
        gram = self.kernel(self.points, self.points)
        if seen is None:
            return Experts.fit(self.centres, self.crowding, gram, self.labels), self.points
        # One ridge regression over all examples, by blocks of the Cholesky factor.
        (seen_means, factor, half), members = seen.solved, F.one_hot(self.labels).float()
        across = solve_triangular(factor, self.kernel(seen.points, self.points), upper=False)
        means = torch.block_diag(seen_means, _unit_means(gram, members))
        own = torch.cholesky_solve(torch.cat([-across.T @ half, members], 1), _ridge_factor(gram - across.T @ across))
        theirs = solve_triangular(factor.T, F.pad(half, (0, members.shape[1])) - across @ own, upper=True)
        centres, crowding = torch.cat([seen.centres, self.centres]), torch.cat([seen.crowding, self.crowding])
        return Experts.of(centres, crowding, means, torch.cat([theirs, own])), torch.cat([seen.points, self.points])


def _unit_means(gram: Tensor, members: Tensor) -> Tensor:
    sums = gram.new_zeros(*gram.shape[:-2], *members.T.shape).index_add_(-2, members.argmax(1), gram)
    return members * (sums.mT * members).sum(-2, keepdim=True).clamp(min=1e-8).rsqrt()


def _ridge_factor(gram: Tensor) -> Tensor:
    """It adds the ridge to `gram` in place."""
    gram.diagonal(dim1=-2, dim2=-1).add_(RIDGE)
    return torch.linalg.cholesky(gram)
