"""Generators of the features that a novel class lacks."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from fewforge.features import FeatureSet


@runtime_checkable
class FeatureGenerator(Protocol):
    """What tcGAN, ProtoGAN, the closed-form generator and yours have in common.

    A generator with a closed form may also have `learn_base(base: FeatureSet)`, which is called first.
    """

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Return (C, count, D) features for the C classes of `shots`, which may differ in their number of rows."""
        ...
