"""Kernel ridge regression on the one-hot labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.space import squared_distances

SCARCITY_POWER = -1 / 3
# The share of the names' scores that is taken off the regression's targets. All of it would remove each name's bias,
# but among many classes the regression would then cancel the names.
EXPLAINED_SHARE = 0.5


@dataclass(frozen=True)
class Kernel:
    """exp(-sharpness * squared distance), and the penalty of the regression that uses it."""

    sharpness: float
    ridge: float

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """(..., A, d) and (..., B, d) points to (..., A, B)."""
        return squared_distances(left, right).mul_(-self.sharpness).exp_()

    def penalised(self, points: Tensor) -> Tensor:
        """(..., S, d) points to their (..., S, S) kernel, with the ridge on its diagonal."""
        gram = self(points, points)
        gram.diagonal(dim1=-2, dim2=-1).fill_(1 + self.ridge)
        return gram


class Regression:
    """The Cholesky factor for (S, d) points, which follow those of an `earlier` regression if there is one.

    Seen classes have many points and never change, so their part of the factor is worked out once.
    """

    def __init__(self, kernel: Kernel, points: Tensor, earlier: "Regression | None" = None) -> None:
        gram = kernel.penalised(points)
        if earlier is None:
            self.points, self.factor = points, torch.linalg.cholesky(gram)
            return
        across = torch.linalg.solve_triangular(earlier.factor, kernel(earlier.points, points), upper=False)
        self.points = torch.cat([earlier.points, points])
        self.factor = F.pad(earlier.factor.T, (0, len(points), 0, len(points))).T
        self.factor[-len(points) :] = torch.cat([across.T, torch.linalg.cholesky(gram - across.T @ across)], 1)


def solve(factor: Tensor, targets: Tensor) -> Tensor:
    """The (..., S, C) coefficients that fit (S, C) targets, from the (..., S, S) Cholesky factor."""
    half = torch.linalg.solve_triangular(factor, targets, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def count_offsets(counts: Tensor, defaults: Defaults) -> Tensor:
    """What is added to the scores of classes with (..., C) examples, so that each is answered equally often."""
    counts = counts.clamp(min=1)
    shares = counts / counts.sum(-1, keepdim=True)
    return defaults.scarcity_offset * counts**SCARCITY_POWER - defaults.share_offset * shares


def held_out_errors(gram: Tensor, targets: Tensor, groups: Tensor) -> Tensor:
    """The (..., S, C) targets less what a regression predicts for each point without any point of its (..., S) group.

    With A the inverse of the penalised (..., S, S) kernel, a group's errors are inv(A[g, g]) (A targets)[g].
    """
    inverse = torch.linalg.inv(gram)
    coefficients = inverse @ targets
    errors = coefficients / inverse.diagonal(dim1=-2, dim2=-1)[..., None]
    sizes = groups.new_zeros(*groups.shape[:-1], int(groups.max()) + 1)
    has_company = sizes.scatter_add_(-1, groups, torch.ones_like(groups)).gather(-1, groups) > 1
    if not (most := int(has_company.sum(-1).max())):
        return errors
    # Only points that share a group need a solve. Lone ones fill up the episodes that have fewer of them.
    rows = has_company.argsort(dim=-1, descending=True, stable=True)[..., :most, None]
    own = groups[..., None].take_along_dim(rows, -2)
    blocks = inverse.take_along_dim(rows, -2).take_along_dim(rows.mT, -1) * (own == own.mT)
    rows = rows.expand(*errors.shape[:-2], -1, errors.shape[-1])
    return errors.scatter(-2, rows, torch.linalg.solve(blocks, coefficients.gather(-2, rows)))


def errors_beside_names(gram: Tensor, members: Tensor, names: Tensor, groups: Tensor) -> Tensor:
    """`held_out_errors` of (S, C) one-hot labels, when the names' (..., S, C) scores are added to the regression's."""
    return held_out_errors(gram, members - EXPLAINED_SHARE * names, groups) - (1 - EXPLAINED_SHARE) * names
