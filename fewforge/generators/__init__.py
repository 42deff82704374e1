"""Generators of the features that a novel class lacks."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.utils.seeding import random_stream


@runtime_checkable
class FeatureGenerator(Protocol):
    """What tcGAN, ProtoGAN, the closed-form generator and yours have in common.

    A generator with a closed form may also have `learn_base(base: FeatureSet)`, which is called first.
    """

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Return (C, count, D) features for the C classes of `shots`, which may differ in their number of rows."""
        ...


def generated_set(generator: FeatureGenerator, shots: FeatureSet, count: int, seed: int) -> FeatureSet:
    """`count` generated rows for each class of `shots`."""
    features = generator.generate(shots, count, random_stream(seed, "generation")).float()
    if features.shape != (expected := (len(shots.classes), count, shots.width)):
        raise InputError(f"{type(generator).__name__} must generate the shape {expected}, not {tuple(features.shape)}.")
    if not features.isfinite().all():
        raise InputError(f"{type(generator).__name__} generated NaN or infinite features. Train it again.")
    return FeatureSet(features.flatten(0, 1), torch.arange(len(shots.classes)).repeat_interleave(count), shots.classes)


def mean_distance(generated: FeatureSet, real: FeatureSet) -> float:
    """The cosine distance between generated and real class means, averaged over the classes of `real`."""
    indices = [generated.classes.index(name) for name in real.classes]
    return 1 - torch.cosine_similarity(generated.class_means()[indices], real.class_means()).mean().item()
