"""A ProtoGAN that supplies the variation, while the shots supply the centre.

What ProtoGAN generates for a novel class varies as real clips do, but around a poor centre, since it has only seen
other classes. So that centre counts as a prior, which the shots soon outweigh.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewforge.features import FeatureSet
from fewforge.generators.protogan import ConditionedGenerator

# Both are the best of `python -m benchmarks.anchoring` on held-out base classes of UCF101.
PRIOR_SHOTS = 1.0
SPREAD = 2.0


@dataclass(frozen=True)
class AnchoredGenerator:
    """
    Attributes:
        prior_shots: How many shots the generated centre is worth.
        spread: The factor on the generated variation.
    """

    protogan: ConditionedGenerator
    prior_shots: float = PRIOR_SHOTS
    spread: float = SPREAD

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """(C, count, D): each class's moved shots in turn, plus the generated variation."""
        generated = self.protogan.generate(shots, count, rng)
        centres = generated.mean(1)
        in_turn = torch.stack([rows[torch.arange(count) % len(rows)] for rows in shots.rows_by_class])
        return self.moved(shots, centres)[in_turn] + self.spread * (generated - centres[:, None])

    def moved(self, shots: FeatureSet, centres: Tensor) -> Tensor:
        """The (N, D) shots, moved so that each class's mean takes in its generated (C, D) centre."""
        shares = self.prior_shots / (self.prior_shots + shots.counts[:, None])
        return shots.features + (shares * (centres - shots.class_means()))[shots.labels]
