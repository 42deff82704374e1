"""What the names of the classes say about a picture, and how far the examples bear them out."""

from collections.abc import Callable, Mapping, Sequence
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
        """(..., D) to (..., C)."""
        start = int(self.start)
        return F.normalize(features[..., start : start + self.vectors.shape[1]], dim=-1) @ self.vectors.T

    def scaled(self, factor: float) -> "NameScores":
        return NameScores(factor * self.vectors, self.start)


def centred_names(examples: FeatureSet) -> NameScores:
    """The cosines to the classes' names less their mean, so that a class without a name loses nothing."""
    names = NameScores.of(examples.views, examples.name_vectors, examples.classes)
    return NameScores(centred(names.vectors, names.vectors.any(1)), names.start)


def centred(values: Tensor, named: Tensor) -> Tensor:
    """(..., C, W) values less their mean over the (..., C) named classes. The others have zeros, and keep them."""
    named = named[..., None].float()
    return torch.addcmul(
        values, named, values.sum(-2, keepdim=True) / named.sum(-2, keepdim=True).clamp(min=1), value=-1
    )


def trust_alone(examples: FeatureSet, names: NameScores) -> float:
    """From 0 to 1: how well the names alone predict the examples' labels. None needs to be held out for that."""
    return float(trusts_alone(examples, lambda rows: names(examples.features[rows])))


def trusts_alone(examples: FeatureSet, names_at: Callable[[Tensor], Tensor]) -> Tensor:
    """(...) `trust_alone` in episodes that have the labels of `examples`, and (..., A, C) names at their (A,) rows."""
    rows = examples.thinned_rows(ROWS_FOR_TRUST)
    labels, logits = examples.labels[rows], TRUSTED_SCALE * names_at(rows).mT.contiguous()
    named = logits.any(-1, keepdim=True)
    if not named.any():
        return logits.new_zeros(logits.shape[:-2])
    logits = logits - logits.masked_fill(~named, -torch.inf).amax(-2, keepdim=True).nan_to_num(neginf=0)
    # The levels are evenly spaced, so each one's odds are those of the level before, times these.
    odds, factors, totals = named.expand_as(logits).float(), (TRUST_LEVELS[1] * logits * named).exp(), []
    for _ in TRUST_LEVELS:
        totals.append(odds.sum(-2))
        odds *= factors
    true = logits[..., labels, torch.arange(len(rows))]
    chances = TRUST_LEVELS[:, None] * true[..., None, :] - torch.stack(totals, -2).log()
    log_likelihoods = torch.where(named[..., labels, :].mT, chances, 0).sum(-1)
    return posterior_trust(log_likelihoods, DOUBT_ALONE) * named.any(-2)[..., 0]


def posterior_trust(log_likelihoods: Tensor, doubt: float) -> Tensor:
    """(...) the posterior mean, from the (..., L) log-likelihoods of `TRUST_LEVELS` and the prior weight of none."""
    prior = torch.tensor([doubt, *[SOME_TRUST] * (len(TRUST_LEVELS) - 2), FULL_TRUST])
    return (prior.log() + log_likelihoods).softmax(-1) @ TRUST_LEVELS
