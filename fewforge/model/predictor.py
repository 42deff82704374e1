"""Everything that a model needs to answer: a method's head, text scores, and the line for "none of these"."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.methods.base import CosineHead, Head, LinearHead
from fewforge.methods.kernel import KernelHead

HEADS: dict[str, type[Head]] = {kind.__name__: kind for kind in (CosineHead, LinearHead, KernelHead)}
# Measured for SigLIP on base classes with `python -m benchmarks.defaults`.
NAMES_ALONE_SCALE = 98.0
NAMES_ALONE_THRESHOLD = 0.1


@dataclass
class Predictor:
    """C classes, of which the first E have examples and the rest only a name.

    Attributes:
        head: Scores the E classes. None if there are fewer than two.
        texts: (2, C, T) each class's name and mean caption, or zeros where it has none.
        text_start: () where the T features of the image-text network begin.
        weights: (3,) the weights of the head, the names and the captions.
        means: (E, D) unit class means.
        threshold: () the least cosine to a class mean that counts as known.
        order: (C,) the column of each class in sorted order.
    """

    head: Head | None
    texts: Tensor
    text_start: Tensor
    weights: Tensor
    means: Tensor
    threshold: Tensor
    order: Tensor

    def text_scores(self, features: Tensor) -> Tensor:
        """(N, D) to (2, N, C) cosines."""
        start = int(self.text_start)
        return F.normalize(features[:, start : start + self.texts.shape[2]], dim=1) @ self.texts.mT

    def logits(self, features: Tensor) -> Tensor:
        """(N, D) to (N, C), with classes in sorted order."""
        taught, text = len(self.means), self.text_scores(features)
        seen = self.head.scores(features) if self.head else features.new_zeros(len(features), taught)
        logits = fuse(seen, text[..., :taught], self.texts[:, :taught].any(2), self.weights)
        if taught < len(self.order):
            # Names alone divide the probability between classes with and without examples.
            named = NAMES_ALONE_SCALE * text[0]
            logits = torch.cat(
                [logits.log_softmax(1) + named[:, :taught].logsumexp(1, keepdim=True), named[:, taught:]], 1
            )
        return logits[:, self.order]

    def familiar(self, features: Tensor) -> Tensor:
        """(N,) false for "none of these"."""
        near = F.normalize(features, dim=1) @ self.means.T >= self.threshold
        named = self.text_scores(features)[0, :, len(self.means) :] >= NAMES_ALONE_THRESHOLD
        return near.any(1) | named.any(1)

    def tensors(self) -> dict[str, Tensor]:
        own = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return own | {
            f"{type(self.head).__name__}.{name}": value
            for name, value in (vars(self.head) if self.head else {}).items()
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        stored = {tuple(name.split(".")): value for name, value in tensors.items() if "." in name}
        head = HEADS[next(iter(stored))[0]](**{name: value for (_, name), value in stored.items()}) if stored else None
        return cls(head, **{name: value for name, value in tensors.items() if "." not in name})


def fuse(seen: Tensor, text: Tensor, has_text: Tensor, weights: Tensor) -> Tensor:
    """Add weighted (2, N, E) text scores to (N, E) head scores. `has_text` is (2, E).

    A class without a text gets the score that leaves its probability as it was.
    """
    logits = weights[0] * seen
    for scores, present, weight in zip(text, has_text, weights[1:], strict=True):
        if present.any():
            moved = logits + weight * scores
            neutral = moved[:, present].logsumexp(1, keepdim=True) - logits[:, present].logsumexp(1, keepdim=True)
            logits = torch.where(present, moved, logits + neutral)
    return logits
