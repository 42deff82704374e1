"""The weights of `auto`'s experts, fitted on rehearsed episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


def class_terms(counts: Tensor, seen: int = 0) -> Tensor:
    """(C, terms) for classes with (C,) examples.

    Every weight is a + b / shots, so one set of weights serves classes of any size. The first `seen` classes have a
    third term to themselves.
    """
    terms = torch.stack([torch.ones(len(counts)), 1 / counts], 1)
    novel = (torch.arange(len(counts)) >= seen)[:, None]
    return torch.cat([terms * novel, ~novel], 1) if seen else terms


@dataclass(frozen=True)
class Episode:
    """(Q, C, experts) scores, (C, terms) of the classes, (Q,) targets, and how many classes are seen."""

    scores: Tensor
    terms: Tensor
    targets: Tensor
    seen: int

    def logits(self, weights: Tensor) -> Tensor:
        return (self.scores * (self.terms @ weights)).sum(2)


def fit_weights(episodes: Sequence[Episode], prior: Tensor, used: Tensor, pull: float = 0.05) -> Tensor:
    """The (terms, experts) weights that best predict the episodes, by Newton's method. Their size is the temperature.

    Args:
        prior: Where the weights stay when episodes say little.
        used: (experts,) false for those that get no weight.
        pull: How strongly the prior holds.
    """
    weights = (prior * used).flatten().double()
    # Every class counts alike, although an episode has as many seen queries as novel ones.
    shares = [torch.where(e.targets < e.seen, e.seen / max(1, len(e.terms) - e.seen), 1.0) for e in episodes]
    inputs = [(e.terms[:, :, None] * (e.scores * used)[:, :, None]).flatten(2) for e in episodes]
    start = weights.clone()

    def loss(candidate: Tensor) -> float:
        losses = (
            F.cross_entropy(x @ candidate.float(), e.targets, reduction="none") @ share
            for x, e, share in zip(inputs, episodes, shares, strict=True)
        )
        return float(sum(losses) + pull * (candidate - start).square().sum() / 2)

    current = loss(weights)
    for _ in range(12):
        slope, curvature = pull * (weights - start), pull * torch.eye(len(weights), dtype=torch.float64)
        for x, episode, share in zip(inputs, episodes, shares, strict=True):
            chances = (x @ weights.float()).softmax(1)
            centred = x - (chances[:, None] @ x)
            slope -= share @ centred[torch.arange(len(x)), episode.targets]
            scaled = centred.mul_((chances * share[:, None]).sqrt()[..., None]).flatten(0, 1)
            curvature += scaled.T @ scaled
        step = torch.linalg.solve(curvature, slope)
        while (improved := loss(weights - step)) > current and step.abs().max() > 1e-3:
            step = step / 2
        weights, gain, current = weights - step, current - improved, improved
        if gain < 1e-4 * current:
            break
    return weights.float().view_as(prior)


def balance(episodes: Sequence[Episode], weights: Tensor) -> Tensor:
    """Move the novel classes' constant, a + b / shots, to where the harmonic mean of seen and novel accuracy peaks."""
    offsets = torch.cartesian_prod(*[torch.linspace(-3, 3, 25)] * 2)
    merits = torch.zeros(len(offsets))
    for episode in episodes:
        logits, is_seen = episode.logits(weights), episode.targets < episode.seen
        seen, novel = logits[:, : episode.seen].max(1), logits[:, episode.seen :].max(1)
        shifts = offsets @ episode.terms[episode.seen + novel.indices, :2].T
        says_novel = (2 * (novel.values + shifts - seen.values)).sigmoid()  # Soft, so that the peak is not noise.
        on_seen = ((1 - says_novel) * (seen.indices == episode.targets))[:, is_seen].mean(1)
        on_novel = (says_novel * (novel.indices + episode.seen == episode.targets))[:, ~is_seen].mean(1)
        merits += 2 * on_seen * on_novel / (on_seen + on_novel + 1e-9)
    moved = weights.clone()
    moved[:2, -1] += offsets[(merits - 1e-4 * offsets.square().sum(1)).argmax()]
    return moved
