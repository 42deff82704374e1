"""ProtoGAN's classifier (Section 3.4): one linear layer on real and generated features."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from fewforge.fast.linear_fits import Problem, Schedule, fit_side_by_side
from fewforge.features import FeatureSet
from fewforge.generators import generated_set
from fewforge.generators.anchored import AnchoredGenerator
from fewforge.generators.protogan import Condition, ConditionedGenerator, ProtoGenerator
from fewforge.methods.base import Head, LinearHead, Method
from fewforge.utils.devices import best_device, fast_dtype, has_fast_bf16

GENERATED_WITHOUT_BASE = 100
VALUES_PER_STACK = 2**27


@dataclass
class NetworkHead(Head):
    """A researcher's own network in place of the linear layer. It is scored, but a saved model cannot hold it."""

    network: nn.Module
    bias: Tensor  # (C,)

    @torch.no_grad()
    def scores(self, features: Tensor) -> Tensor:
        return self.network(features) + self.bias


def linear_head(network: Any) -> LinearHead | None:
    """A trained `FinalClassifier` as a saved model holds it, or None if it is not the usual linear layer."""
    is_usual = type(layer := network.layers) is nn.Linear and layer.bias is not None
    return LinearHead(layer.weight.detach() / network.scale, layer.bias.detach().clone()) if is_usual else None


class Linear(Method):
    """Softmax regression. With a generator, each novel class gets as many generated rows as the largest seen class.

    Args:
        balanced: Weigh every class alike in the loss.
        schedule: Any of `epochs`, `batch_size` and `learning_rate`.

    Attributes:
        train: Fits one problem in place of the fast twin. A pipeline sets it if its classifier module was changed.
    """

    def __init__(
        self, generator: Any = None, balanced: bool = False, seed: int = 0, schedule: Mapping[str, Any] | None = None
    ) -> None:
        self.generator, self.balanced, self.seed = generator, balanced, seed
        self.schedule = Schedule(**schedule or {})
        self.train: Callable[[Problem], Head] | None = None
        self.device = best_device()
        self.dtype = fast_dtype(self.device)
        self.count = GENERATED_WITHOUT_BASE
        self._generated: tuple[FeatureSet, FeatureSet] | None = None

    def learn_base(self, base: FeatureSet) -> None:
        self.count = int(base.counts.max())
        if hasattr(self.generator, "learn_base"):
            self.generator.learn_base(base)

    def generated(self, shots: FeatureSet) -> FeatureSet | None:
        if self.generator is None:
            return None
        if self._generated is None or self._generated[0] is not shots:
            trained = isinstance(self.generator, ConditionedGenerator | AnchoredGenerator)
            with torch.autocast("cpu", enabled=trained and self.dtype == torch.bfloat16 and has_fast_bf16("cpu")):
                self._generated = shots, generated_set(self.generator, shots, self.count, self.seed)
        return self._generated[1]

    def problem(self, shots: FeatureSet, seen: FeatureSet | None) -> Problem:
        """The real rows of seen and novel classes, and the generated rows of the novel ones."""
        first = len(seen.classes) if seen else 0
        sets = [(part, offset) for part, offset in ((seen, 0), (shots, first), (self.generated(shots), first)) if part]
        features = torch.cat([part.features for part, _ in sets])
        labels = torch.cat([part.labels + offset for part, offset in sets])
        weights = 1 / torch.bincount(labels)[labels] if self.balanced else torch.ones(len(labels))
        # Among novel classes alone, every method takes as many steps as one that generates.
        rows_per_epoch = len(labels) if seen else len(shots) + self.count * len(shots.classes)
        steps = math.ceil(rows_per_epoch / self.schedule.batch_size)
        return Problem(features, labels, weights / weights.mean(), first + len(shots.classes), steps, self.seed)

    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        return self.fit_many([(self, shots, seen)])[0]

    @classmethod
    def fit_many(cls, jobs: Sequence[tuple[Self, FeatureSet, FeatureSet | None]]) -> list[Head]:
        heads: list[Head] = []
        stack: list[Problem] = []
        for method, shots, seen in jobs:
            problem, values = method.problem(shots, seen), sum(one.features.numel() for one in stack)
            if stack and (values > VALUES_PER_STACK or problem.classes != stack[0].classes):
                heads, stack = heads + method.solve(stack), []
            stack.append(problem)
        heads += jobs[-1][0].solve(stack) if jobs else []
        return [method.adjusted(head, shots, seen) for head, (method, shots, seen) in zip(heads, jobs, strict=True)]

    def adjusted(self, head: Head, shots: FeatureSet, seen: FeatureSet | None) -> Head:
        """The trained layer, after any last change that a subclass makes."""
        return head

    def solve(self, problems: Sequence[Problem]) -> list[Head]:
        if self.train:
            return [self.train(problem) for problem in problems]
        return [LinearHead(*fit) for fit in fit_side_by_side(problems, self.schedule, self.device, self.dtype)]


class ProtoLinear(Linear):
    """The linear layer on what a ProtoGAN generates under one of the paper's three conditions."""

    def __init__(
        self,
        generator: ProtoGenerator,
        condition: Condition,
        pruned: bool = True,
        seed: int = 0,
        schedule: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(generator.conditioned(condition, pruned), seed=seed, schedule=schedule)
