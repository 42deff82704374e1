"""The similarity that `auto` learns from base classes, and the classifier that it fits with it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet
from fewforge.methods.base import Head
from fewforge.methods.space import Space, spread_rows
from fewforge.utils.seeding import random_stream

SHARPNESS = 1.5
LANDMARKS = 1500
NUISANCE_RANK = 256
NUISANCE_RIDGE = 0.3
NEIGHBOURS = 15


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
