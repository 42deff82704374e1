"""What the names of the classes say about a picture, and how far the examples bear them out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, Label, View, text_view

ROWS_FOR_TRUST = 1000
# The scale from cosines to logits at which names are calibrated where the network knows the field.
TRUSTED_SCALE = 98.0
TRUST_LEVELS = torch.linspace(0, 1, 11)
# Prior weights. Names tend to mean either nothing to the network or a lot, and a few examples can fit wrong names by
# chance. Held-out examples are harder to fit, so there the doubt is smaller.
DOUBT_ALONE, DOUBT_HELD_OUT, SOME_TRUST, FULL_TRUST = 15.0, 2.5, 0.4, 3.0


@dataclass
class NameScores:
    """
    Attributes:
        vectors: (C, T) for each class, in the space of the view that text shares with the pictures.
        start: () the first column of that view.
    """

    vectors: Tensor
    start: Tensor

    @classmethod
    def of(cls, views: Sequence[View], vectors: Mapping[Label, Tensor], classes: Sequence[Label]) -> "NameScores":
        """Scores that are the cosines to the names of `classes`, or zero for a class without a vector."""
        if not (found := text_view(views)) or not vectors:
            return cls(torch.zeros(len(classes), 0), torch.tensor(0))
        start, view = found
        return cls(torch.stack([vectors.get(label, torch.zeros(view.width)) for label in classes]), torch.tensor(start))

    def __call__(self, features: Tensor) -> Tensor:
        """(N, D) to (N, C)."""
        start = int(self.start)
        return F.normalize(features[:, start : start + self.vectors.shape[1]], dim=1) @ self.vectors.T

    def scaled(self, factor: float) -> "NameScores":
        return NameScores(factor * self.vectors, self.start)


def centred_names(examples: FeatureSet) -> NameScores:
    """The cosines to the classes' names less their mean, so that a class without a name loses nothing."""
    names = NameScores.of(examples.views, examples.name_vectors, examples.classes)
    named = names.vectors.any(1)
    mean = names.vectors.sum(0) / named.sum().clamp(min=1)
    return NameScores(named[:, None] * (names.vectors - mean), names.start)


def trust_alone(examples: FeatureSet, names: NameScores) -> float:
    """From 0 to 1: how well the names alone predict the examples' labels. None needs to be held out for that."""
    named = names.vectors.any(1)
    if not named.any():
        return 0.0
    rows = examples.thinned_rows(ROWS_FOR_TRUST)
    rows = rows[named[examples.labels[rows]]]
    logits = TRUSTED_SCALE * TRUST_LEVELS[:, None, None] * names(examples.features[rows])
    chances = logits.masked_fill(~named, -torch.inf).log_softmax(2)[:, torch.arange(len(rows)), examples.labels[rows]]
    return posterior_trust(chances.sum(1), DOUBT_ALONE)


def posterior_trust(log_likelihoods: Tensor, doubt: float) -> float:
    """The posterior mean, from the log-likelihood of each of `TRUST_LEVELS` and the prior weight of no trust."""
    prior = torch.tensor([doubt, *[SOME_TRUST] * (len(TRUST_LEVELS) - 2), FULL_TRUST])
    return float((prior.log() + log_likelihoods).softmax(0) @ TRUST_LEVELS)
