"""ProtoGAN's classifier (Section 3.4): one linear layer on real and generated features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim.adam import adam

from fewforge.features import FeatureSet
from fewforge.generators import generated_set
from fewforge.generators.protogan import ConditionedGenerator
from fewforge.methods.base import Head, LinearHead, Method
from fewforge.networks.stacked import product
from fewforge.utils.devices import best_device, fast_dtype, has_fast_bf16
from fewforge.utils.seeding import random_stream

EPOCHS = 30
BATCH = 256
LEARNING_RATE = 1e-3
STACK_VALUES = 2**27


@dataclass(frozen=True)
class Problem:
    """(N, D) features in parts, with their (N,) labels and (N,) loss weights."""

    parts: list[Tensor]
    labels: Tensor
    weights: Tensor
    classes: int
    seed: int


class Linear(Method):
    """Softmax regression. With a generator, each novel class gets as many generated rows as the largest seen class.

    Args:
        balanced: Weigh every class alike in the loss.
    """

    def __init__(self, generator: Any = None, balanced: bool = False, seed: int = 0) -> None:
        self.generator, self.balanced, self.seed = generator, balanced, seed
        self.device = best_device()
        self.dtype = fast_dtype(self.device)
        self.count = 100
        self._generated: tuple[FeatureSet, FeatureSet] | None = None

    def learn_base(self, base: FeatureSet) -> None:
        self.count = int(base.counts.max())
        if hasattr(self.generator, "learn_base"):
            self.generator.learn_base(base)

    def generated(self, shots: FeatureSet) -> FeatureSet | None:
        if self.generator is None:
            return None
        if self._generated is None or self._generated[0] is not shots:
            trained = isinstance(self.generator, ConditionedGenerator)
            with torch.autocast("cpu", enabled=trained and self.dtype == torch.bfloat16 and has_fast_bf16("cpu")):
                self._generated = shots, generated_set(self.generator, shots, self.count, self.seed)
        return self._generated[1]

    def problem(self, shots: FeatureSet, seen: FeatureSet | None) -> Problem:
        first = len(seen.classes) if seen else 0
        sets = [(part, offset) for part, offset in ((seen, 0), (shots, first), (self.generated(shots), first)) if part]
        labels = torch.cat([part.labels + offset for part, offset in sets])
        weights = 1 / torch.bincount(labels)[labels] if self.balanced else torch.ones(len(labels))
        return Problem(
            [part.features for part, _ in sets], labels, weights / weights.mean(), first + len(shots.classes), self.seed
        )

    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        return self.fit_many([(self, shots, seen)])[0]

    @classmethod
    def fit_many(cls, jobs: Sequence[tuple[Self, FeatureSet, FeatureSet | None]]) -> list[Head]:
        heads: list[Head] = []
        stack: list[Problem] = []
        for number, (method, shots, seen) in enumerate(jobs, 1):
            stack.append(method.problem(shots, seen))
            if number == len(jobs) or sum(len(problem.labels) for problem in stack) * shots.width > STACK_VALUES:
                heads += solve(stack, method.device, method.dtype)
                stack = []
        return heads


@torch.no_grad()
def solve(problems: Sequence[Problem], device: torch.device, dtype: torch.dtype) -> list[LinearHead]:
    """Run Adam on problems with equally many classes, side by side. Each has its own batches and number of steps."""
    count, classes, width = len(problems), problems[0].classes, problems[0].parts[0].shape[1]
    # Features are scaled to unit size, so that one learning rate suits every backbone.
    scales = [problem.parts[0].square().mean().sqrt().clamp(min=1e-8) for problem in problems]
    features = torch.cat(
        [(part / scale).to(device, dtype) for p, scale in zip(problems, scales, strict=True) for part in p.parts]
    )
    labels = torch.cat([problem.labels for problem in problems]).to(device)
    shares = torch.cat([problem.weights for problem in problems]).to(device)
    steps = [EPOCHS * -(-len(problem.labels) // BATCH) for problem in problems]
    starts = torch.tensor([0] + [len(problem.labels) for problem in problems]).cumsum(0)
    batches = torch.stack(
        [_batches(problem, max(steps)) + start for problem, start in zip(problems, starts, strict=False)], 1
    )

    weights = [torch.zeros(count, classes, size, device=device) for size in (width, 1)]
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counters = [torch.zeros((), device=device) for _ in weights]
    minus_one = torch.full((count, 1, BATCH), -1.0, device=device)
    heads: dict[int, LinearHead] = {}
    with torch.autocast(device.type, enabled=False):
        for step, rows in enumerate(batches.to(device).flatten(1), 1):
            inputs = features.index_select(0, rows).view(count, BATCH, width)
            errors = (product(weights[0].to(dtype), inputs.mT) + weights[1]).softmax(1)
            errors.scatter_add_(1, labels[rows].view(count, 1, BATCH), minus_one).mul_(
                shares[rows].view(count, 1, BATCH)
            )
            gradients = [product(errors.to(dtype), inputs).float(), errors.sum(2, keepdim=True)]
            options: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "lr": LEARNING_RATE, "weight_decay": 0}
            # The gradients are sums, not means. Adam notices that only through its epsilon.
            adam(
                weights,
                gradients,
                means,
                squares,
                [],
                counters,
                fused=True,
                amsgrad=False,
                maximize=False,
                eps=1e-8 * BATCH,
                **options,
            )
            for index in (index for index, last in enumerate(steps) if last == step):
                heads[index] = LinearHead(
                    weights[0][index].cpu() / scales[index], weights[1][index, :, 0].cpu().clone()
                )
    return [heads[index] for index in range(count)]


def _batches(problem: Problem, steps: int) -> Tensor:
    """(steps, BATCH) rows: one shuffle after another."""
    rng, rows = random_stream(problem.seed, "classifier batches"), len(problem.labels)
    if rows <= BATCH:
        return (torch.arange(steps * BATCH) % rows).view(steps, BATCH)
    shuffles = [torch.randperm(rows, generator=rng) for _ in range(-(-steps * BATCH // rows))]
    return torch.cat(shuffles)[: steps * BATCH].view(steps, BATCH)
