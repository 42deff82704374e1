"""The scores that `auto` adds up: prototypes, a correction for crowded regions, and two kernel classifiers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.hardware import fast_linear
from fewforge.methods.base import Head
from fewforge.methods.space import Space, spread_rows
from fewforge.seeding import random_stream

SHARPNESS = 1.5
LANDMARKS = 1500
NUISANCE_RANK = 256
NUISANCE_RIDGE = 0.3
RIDGE = 0.05
NEIGHBOURS = 15
EXPERTS = ("prototype", "crowding", "kernel mean", "kernel ridge", "constant")


def products(left: Tensor, right: Tensor) -> Tensor:
    """(..., A, d) and (..., B, d) to (..., A, B)."""
    return fast_linear(left, right) if right.ndim == 2 else left @ right.mT


@dataclass
class Kernel:
    """exp(sharpness * (cosine - 1)), less the part that varies within base classes.

    A point is a unit vector, followed by its coordinates along that variation and one over its remaining length.

    Attributes:
        landmarks: (L, d) base rows.
        nuisances: (r, L) from similarities with the landmarks to those coordinates.
    """

    sharpness: Tensor
    landmarks: Tensor
    nuisances: Tensor

    @classmethod
    def plain(cls, width: int, sharpness: Tensor) -> Self:
        return cls(sharpness, torch.empty(0, width), torch.empty(0, 0))

    @classmethod
    def learn(cls, base: FeatureSet, sharpness: Tensor) -> Self:
        """`base` holds unit vectors."""
        rows = spread_rows(base, LANDMARKS)

        def within(matrix: Tensor) -> Tensor:
            return matrix - rows.class_means(matrix)[rows.labels]

        scatter = within(within(cls.plain(0, sharpness).similarity(rows.features, rows.features)).T.contiguous())
        axes = torch.randn(min(NUISANCE_RANK, len(rows)), len(rows), generator=random_stream("nuisances"))
        for _ in range(2):
            axes = torch.linalg.qr(fast_linear(scatter, axes.contiguous())).Q.T
        strengths, turn = torch.linalg.eigh(fast_linear(axes.contiguous(), scatter) @ axes.T)
        nuisances = within(axes.T @ turn * (strengths.clamp(min=0) + NUISANCE_RIDGE).rsqrt())
        return cls(sharpness, rows.features, nuisances.T.contiguous())

    def similarity(self, left: Tensor, right: Tensor) -> Tensor:
        return products(left, right).sub_(1).mul_(self.sharpness).exp_()

    def points(self, vectors: Tensor) -> Tensor:
        """(N, d) unit vectors to (N, d + r + 1)."""
        along = vectors[:, :0]
        if len(self.landmarks):
            along = torch.cat(
                [fast_linear(self.similarity(part, self.landmarks), self.nuisances) for part in vectors.split(8192)]
            )
        return torch.cat([vectors, along, (1 - along.square().sum(1, keepdim=True)).clamp(min=1e-4).rsqrt()], 1)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """(..., A, p) and (..., B, p) points to (..., A, B)."""
        sizes = [self.landmarks.shape[1], len(self.nuisances), 1]
        (vectors, along, scales), others = (
            [part.contiguous() for part in points.split(sizes, -1)] for points in (left, right)
        )
        values = self.similarity(vectors, others[0])
        return values.sub_(products(along, others[1])).mul_(scales).mul_(others[2].mT) if sizes[1] else values

    def crowding(self, vectors: Tensor) -> Tensor:
        """(N,) the mean cosine to the nearest base rows. Shots in crowded regions attract other classes' queries."""
        if len(self.landmarks) < NEIGHBOURS:
            return torch.zeros(len(vectors))
        return torch.cat(
            [fast_linear(part, self.landmarks).topk(NEIGHBOURS).values.mean(1) for part in vectors.split(8192)]
        )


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
        lengths = centres.norm(dim=-1, keepdim=True).clamp(min=1e-8)
        sums = gram.new_zeros(*gram.shape[:-2], *members.T.shape).index_add_(-2, labels, gram)
        means = members * (sums.mT * members).sum(-2, keepdim=True).clamp(min=1e-8).rsqrt()
        loaded = gram.clone()
        loaded.diagonal(dim1=-2, dim2=-1).add_(RIDGE)
        ridge = torch.cholesky_solve(members.expand_as(means), torch.linalg.cholesky_ex(loaded).L)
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


def shot_terms(counts: Tensor) -> Tensor:
    """(C, 2): every weight is a + b / shots, so one set of weights serves classes of any size."""
    return torch.stack([torch.ones(len(counts)), 1 / counts], 1)


@dataclass
class KernelHead(Head):
    """A `Space`, a `Kernel`, the examples as its points, and the three results of `Experts.weighted`."""

    gains: Tensor
    lift: Tensor
    centre: Tensor
    projection: Tensor
    sharpness: Tensor
    landmarks: Tensor
    nuisances: Tensor
    examples: Tensor
    prototypes: Tensor
    coefficients: Tensor
    bias: Tensor

    def scores(self, features: Tensor) -> Tensor:
        vectors = Space(self.gains, self.lift, self.centre, self.projection)(features)
        kernel = Kernel(self.sharpness, self.landmarks, self.nuisances)
        similarities = kernel(kernel.points(vectors), self.examples)
        return fast_linear(vectors, self.prototypes, self.bias) + fast_linear(similarities, self.coefficients)
