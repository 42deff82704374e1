"""What every few-shot method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet

Scorer = Callable[[Tensor, Tensor], Tensor]
"""Maps a batch of episodes, as (E, way, shot) support rows and (E, Q) query rows, to (E, way, Q) scores."""


@dataclass(frozen=True)
class Task:
    """Episodes of `way` classes with `shot` examples and `queries` queries each. None takes all remaining rows."""

    way: int
    shot: int
    queries: int | None = None
    episodes: int = 600
    seed: int = 0


class Head(ABC):
    """A fitted classifier. Subclasses are dataclasses of tensors alone, which a saved model stores."""

    @abstractmethod
    def scores(self, features: Tensor) -> Tensor:
        """(N, D) features to (N, C) logits. Each row is scored on its own."""


@dataclass
class LinearHead(Head):
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


@dataclass
class CosineHead(Head):
    prototypes: Tensor  # (C, D)
    scale: Tensor  # (), the inverse temperature

    def scores(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features, dim=-1) @ F.normalize(self.prototypes, dim=-1).T


class Method(ABC):
    """A way from a few labelled rows to a classifier.

    Attributes:
        scale_deviation: How far the logarithm of its logits' scale may be off, before held-out examples correct it.
    """

    scale_deviation = 1.0

    @property
    def ignores_base(self) -> bool:
        """Whether `learn_base` does nothing, so that no base rows need to be copied for it."""
        return type(self).learn_base is Method.learn_base

    def learn_base(self, base: FeatureSet) -> None:  # noqa: B027
        """Learn what carries over from well-filled base classes. `fit` also works without this call."""

    @abstractmethod
    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        """Fit the classes of `seen`, if given, followed by those of `shots`. `seen` holds rows of base classes."""

    def generated(self, shots: FeatureSet) -> FeatureSet | None:
        """The rows that the method generates for these shots, if it generates any."""
        return None

    @classmethod
    def fit_many(cls, jobs: Sequence[tuple[Self, FeatureSet, FeatureSet | None]]) -> list[Head]:
        """Fit each `(method, shots, seen)`. A subclass may batch the work."""
        return [method.fit(shots, seen) for method, shots, seen in jobs]

    def scorer(self, pool: FeatureSet, task: Task) -> Scorer:
        """Prepare to score episodes drawn from `pool`. No statistic of the pool as a whole may be used."""

        def score(support: Tensor, queries: Tensor) -> Tensor:
            heads = self.fit_many([(self, pool.take(rows.flatten()), None) for rows in support])
            scores = pool.features.new_empty(*support.shape[:2], queries.shape[1])
            for episode, head in enumerate(heads):
                head_order = pool.labels[support[episode, :, 0]].argsort()
                scores[episode, head_order] = head.scores(pool.features[queries[episode]]).T
            return scores

        return score
