"""One taught class: is a file like its examples?

The measure is a Gaussian process's variance at the file, given the examples. It is small for what the examples could
be mixed into, so it forgives the ways in which they differ from each other, which a nearest neighbour does not.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults, defaults_for
from fewforge.methods.auto.regression import Kernel
from fewforge.methods.auto.space import Space
from fewforge.methods.auto.tuning import RIDGE, SHARPNESS
from fewforge.model.plain_space import plain_space, usual_distance

KERNEL = Kernel(SHARPNESS, RIDGE)
# The share of the class's own files that should pass.
KEPT_SHARE = 0.9
MOST_POINTS = 1000
LEAST_GROUPS, GROUPS_FOR_QUANTILE = 3, 50
# No variance exceeds 1, so a wide interval from a few examples would otherwise let everything pass.
LARGEST_VARIANCE = 0.9
# Of the log variances. A few examples can agree by chance, and a lone one has no spread at all.
LEAST_DEVIATION, LONE_DEVIATION = 0.1, 0.5


@dataclass
class Detector:
    """
    Attributes:
        points: (S, d) the examples.
        whitening: (S, S) the inverse of the Cholesky factor of their penalised kernel.
        threshold: () the largest log variance that passes.
        deviation: () how much the log variance differs between the class's own files.
    """

    space: Space
    points: Tensor
    whitening: Tensor
    threshold: Tensor
    deviation: Tensor

    @property
    def classes(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return len(self.space.gains)

    def margins(self, features: Tensor) -> Tensor:
        """(N,) how far inside the threshold each row lies, in standard deviations."""
        explained = (KERNEL(self.space(features), self.points) @ self.whitening.T).square().sum(1)
        return (self.threshold - (1 + RIDGE - explained).clamp(min=RIDGE).log()) / self.deviation

    @classmethod
    def fit(cls, examples: FeatureSet, groups: Tensor, defaults: Defaults | None = None) -> Self:
        """The threshold comes from the variances that the examples get when their (N,) groups are held out."""
        defaults, kept = defaults or defaults_for(examples.views), examples.thinned_rows(MOST_POINTS)
        space = plain_space(examples, defaults)
        points, groups = space(examples.features[kept]), groups[kept]
        gram = KERNEL.penalised(points).double()
        whitening = torch.linalg.inv(torch.linalg.cholesky(gram))
        if len(groups.unique()) < LEAST_GROUPS:  # Parts under a fixed camera all look alike, and yet each one counts.
            groups = torch.arange(len(points))
        if torch.equal(
            *points.aminmax(dim=0)
        ):  # Nothing shows how the class varies, so it gets the room of a whole field.
            similarity = (-SHARPNESS * usual_distance(space, examples, defaults)).exp()
            threshold, deviation = (1 + RIDGE - similarity.square()).log(), torch.tensor(LONE_DEVIATION)
        else:
            together = (whitening.T @ whitening) * (groups[:, None] == groups)
            threshold, deviation = _upper_end(torch.linalg.inv(together).diagonal().log().float(), groups)
        return cls(space, points, whitening.float(), threshold.clamp(max=math.log(LARGEST_VARIANCE)), deviation)


def _upper_end(values: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """What one more value stays below with the chance `KEPT_SHARE`, and the values' standard deviation.

    Each of the (N,) groups counts once. The end is that of Student's prediction interval, unless there are so many
    groups that their own quantile is the surer guide.
    """
    from scipy.special import stdtrit

    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    values, count = torch.bincount(numbers, values) / sizes, len(sizes)
    deviation = values.std().clamp(min=LEAST_DEVIATION)
    if count >= GROUPS_FOR_QUANTILE:
        return values.quantile(KEPT_SHARE * (count + 1) / count), deviation
    return values.mean() + float(stdtrit(count - 1, KEPT_SHARE)) * (1 + 1 / count) ** 0.5 * deviation, deviation
