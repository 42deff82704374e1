"""The closed-form generator: novel classes vary as base classes do."""

import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.methods.space import Gaussian


class GaussianGenerator:
    """Draws from N(mean of the shots, W), with W the covariance within base classes.

    `auto` builds on the same estimate of W, and scores as if it had drawn without end.
    """

    def __init__(self, shrinkage: float = 0.5) -> None:
        """
        Args:
            shrinkage: The share of W that is replaced by a sphere of the same size.
        """
        self.shrinkage = shrinkage
        self.root: Tensor | None = None

    def learn_base(self, base: FeatureSet) -> None:
        gaussian = Gaussian(base)
        variances = gaussian.variances.lerp(gaussian.variances.mean(), self.shrinkage)
        self.root = (gaussian.directions * variances.sqrt()).T

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        if self.root is None:
            raise InputError("The Gaussian generator needs base classes. Call learn_base first.")
        return (
            shots.class_means()[:, None]
            + torch.randn(len(shots.classes), count, shots.width, generator=rng) @ self.root
        )
