"""The weights of `auto`'s scores, fitted on episodes of held-out base classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

PRIOR_PULL = 0.05
NEWTON_STEPS = 12
SMALLEST_STEP = 1e-3
TOLERANCE = 1e-4
# The pairs (a, b) among which the novel classes' offset a + b / examples is chosen, and a tie-break toward zero.
OFFSETS, OFFSET_PULL = torch.cartesian_prod(*[torch.linspace(-3, 3, 25)] * 2), 1e-4
# The answer between seen and novel is softened by this factor on their logits, so that the best offset is not noise.
SOFTNESS = 2.0


def class_terms(counts: Tensor, seen_classes: int = 0) -> Tensor:
    """(C, terms) for classes with (C,) examples.

    Every weight is a + b / examples, so one set of weights serves classes of any size. Seen classes come first, and
    have a third term to themselves.
    """
    terms = torch.stack([torch.ones(len(counts)), 1 / counts], 1)
    novel = (torch.arange(len(counts)) >= seen_classes)[:, None]
    return torch.cat([terms * novel, ~novel], 1) if seen_classes else terms


@dataclass(frozen=True)
class Episode:
    """(Q, C, W) values whose weighted sums are the logits, (Q,) targets, (Q,) how much each query counts, the
    (C, terms) of the classes, and how many of those are seen."""

    inputs: Tensor
    targets: Tensor
    importance: Tensor
    terms: Tensor
    seen_classes: int

    @classmethod
    def of(cls, scores: Tensor, terms: Tensor, targets: Tensor, seen_classes: int) -> "Episode":
        """From (Q, C, scores) and (C, terms). Every class counts alike, although half of the queries are seen."""
        importance = torch.where(targets < seen_classes, seen_classes / (len(terms) - seen_classes), 1.0)
        return cls((terms[:, :, None] * scores[:, :, None]).flatten(2), targets, importance, terms, seen_classes)

    def loss(self, weights: Tensor) -> float:
        return float(F.cross_entropy(self.inputs @ weights.float(), self.targets, reduction="none") @ self.importance)

    def harmonic_means(self, weights: Tensor) -> Tensor:
        """A smooth harmonic mean of seen and novel accuracy, for each of `OFFSETS`."""
        logits, first, is_seen = self.inputs @ weights.flatten(), self.seen_classes, self.targets < self.seen_classes
        seen, novel = logits[:, :first].max(1), logits[:, first:].max(1)
        shifts = OFFSETS @ self.terms[first + novel.indices, :2].T
        says_novel = (SOFTNESS * (novel.values + shifts - seen.values)).sigmoid()
        on_seen = ((1 - says_novel) * (seen.indices == self.targets))[:, is_seen].mean(1)
        on_novel = (says_novel * (first + novel.indices == self.targets))[:, ~is_seen].mean(1)
        return 2 * on_seen * on_novel / (on_seen + on_novel).clamp(min=torch.finfo().eps)

    def derivatives(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The (W,) gradient and the (W, W) Hessian of the loss."""
        chances = (self.inputs @ weights.float()).softmax(1)
        centred = self.inputs - chances[:, None] @ self.inputs
        gradient = -self.importance @ centred[torch.arange(len(centred)), self.targets]
        scaled = centred.mul_((chances * self.importance[:, None]).sqrt()[..., None]).flatten(0, 1)
        return gradient, scaled.T @ scaled


def fit_weights(episodes: Sequence[Episode], prior: Tensor) -> Tensor:
    """The (terms, scores) weights that best predict the episodes, by Newton's method. They stay near `prior` where
    the episodes say little."""
    start = weights = prior.flatten().double()

    def loss(candidate: Tensor) -> float:
        pull = PRIOR_PULL * float((candidate - start).square().sum()) / 2
        return pull + sum(episode.loss(candidate) for episode in episodes)

    current = loss(weights)
    for _ in range(NEWTON_STEPS):
        gradient, hessian = PRIOR_PULL * (weights - start), PRIOR_PULL * torch.eye(len(weights), dtype=torch.float64)
        for episode in episodes:
            own_gradient, own_hessian = episode.derivatives(weights)
            gradient, hessian = gradient + own_gradient, hessian + own_hessian
        step = torch.linalg.solve(hessian, gradient)
        while (improved := loss(weights - step)) > current and step.abs().max() > SMALLEST_STEP:
            step = step / 2
        weights, gain, current = weights - step, current - improved, improved
        if gain < TOLERANCE * current:
            break
    return weights.float().view_as(prior)


def balanced(episodes: Sequence[Episode], weights: Tensor) -> Tensor:
    """The weights with the novel classes' constant moved to where the harmonic mean peaks."""
    merits = sum(episode.harmonic_means(weights) for episode in episodes) - OFFSET_PULL * OFFSETS.square().sum(1)
    moved = weights.clone()
    moved[:2, -1] += OFFSETS[merits.argmax()]
    return moved
