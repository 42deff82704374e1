"""A space that plays down how examples vary within base classes.

Classifying in it equals generating endless Gaussian features around each class's examples, without drawing any.
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet
from fewforge.generators.gaussian import Gaussian
from fewforge.methods.auto.captions import Generate, ridge_generator
from fewforge.methods.auto.regression import Kernel
from fewforge.methods.auto.scores import Setting
from fewforge.methods.auto.space import Space

KERNEL = Kernel(sharpness=0.5, ridge=0.03)
LANDMARKS = 1500


@dataclass(frozen=True)
class Choices:
    """
    Attributes:
        shrinkage: How far the covariance within classes is shrunk toward a sphere.
        floor: The variance between classes that every direction is granted, as novel classes differ in new ways.
        caption_weight: How far a lone example moves toward the feature that its captions generate.
        trained_share: The share of that feature that comes from the trained generator, not the ridge regression.
    """

    shrinkage: float = 3.0
    floor: float = 3.0
    caption_weight: float = 0.0
    trained_share: float = 0.0


class Whitening:
    """What (N, d) base rows and their captions teach, and a trained `generator` of features in the same space."""

    def __init__(self, rows: FeatureSet, generator: Generate | None) -> None:
        self.rows, self.generator, self.gaussian = rows, generator, Gaussian(rows)
        self.ridge = ridge_generator(rows, self.gaussian.centre)
        self.landmarks = rows.features[rows.thinned_rows(LANDMARKS)]

    def generated(self, text: Tensor | None) -> Tensor | None:
        """(2, N, d) the features that the ridge regression and the trained generator make of (N, K, T) captions."""
        if text is None or self.ridge is None:
            return None
        linear = self.ridge(text)
        return torch.stack([linear, self.generator(text) if self.generator else torch.zeros_like(linear)])

    def setting(self, choices: Choices, generated: Tensor | None = None) -> Setting:
        """`generated` saves work if the only captions to come are those that it was made from."""
        projection = self.gaussian.projection(choices.shrinkage, choices.floor)
        space = Space(torch.empty(0), torch.ones(()), self.gaussian.centre, projection)

        def caption_shifts(text: Tensor) -> Tensor:
            features = self.generated(text) if generated is None else generated
            linear, trained = F.normalize(fast_linear(cast(Tensor, features), projection), dim=2)
            return choices.caption_weight * linear.lerp(trained, choices.trained_share)

        return Setting(space, KERNEL, caption_shifts if choices.caption_weight else None, space(self.landmarks))
