"""The closed-form generator: novel classes vary as base classes do."""

import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet

LEAST_VARIANCE_SHARE = 1e-4


class Gaussian:
    """Class means follow N(centre, B) and examples N(class mean, W). Both are estimated on (N, d) base rows."""

    def __init__(self, rows: FeatureSet) -> None:
        means = rows.class_means()
        self.centre = means.mean(0)
        self.offsets = means - self.centre
        residuals = (rows.features - means[rows.labels]).T.contiguous()
        within = fast_linear(residuals, residuals) / len(rows)
        variances, self.directions = torch.linalg.eigh(within)
        self.variances = variances.clamp(min=0) + LEAST_VARIANCE_SHARE * self.offsets.square().mean() + 1e-12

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
