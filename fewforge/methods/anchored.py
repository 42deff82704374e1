"""`anchored-proto`, and the baseline that gets the same balance of seen and novel classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import torch

from fewforge.features import FeatureSet
from fewforge.generators.anchored import PRIOR_SHOTS, SPREAD, AnchoredGenerator
from fewforge.generators.protogan import ProtoGenerator
from fewforge.methods.balance import best_offset, mocks
from fewforge.methods.base import Head, LinearHead
from fewforge.methods.linear import Linear, NetworkHead

# Past this many shots, classes share the offset of the power of two below their count.
MOST_EXACT_SHOTS = 8


class OffsetLinear(Linear):
    """The linear layer, with an offset on each novel class's logit that depends on its number of shots."""

    base: FeatureSet | None = None

    def learn_base(self, base: FeatureSet) -> None:
        super().learn_base(base)
        self.base, self._offsets = base, dict[int, float]()

    def offset(self, shots: int) -> float:
        if self.base is None:
            return 0.0
        shots = shots if shots <= MOST_EXACT_SHOTS else 2 ** (shots.bit_length() - 1)
        if shots not in self._offsets:
            tasks = mocks(self.base, shots, self.seed)
            problems = [self.problem(task.shots, task.seen) for task in tasks]
            # A mock task has half the rows, and its logits must grow as large as those of the real one.
            problems = [replace(problem, steps_per_epoch=2 * problem.steps_per_epoch) for problem in problems]
            heads = self.solve(problems) if problems else []
            self._offsets[shots] = best_offset(tasks, heads)
        return self._offsets[shots]

    def adjusted(self, head: Head, shots: FeatureSet, seen: FeatureSet | None) -> Head:
        if seen:
            offsets = torch.tensor([self.offset(count) for count in shots.counts.tolist()])
            cast(LinearHead | NetworkHead, head).bias[len(seen.classes) :] += offsets
        return head


class AnchoredProto(OffsetLinear):
    def __init__(
        self,
        generator: ProtoGenerator,
        prior_shots: float = PRIOR_SHOTS,
        spread: float = SPREAD,
        seed: int = 0,
        schedule: Mapping[str, Any] | None = None,
    ) -> None:
        protogan = generator.conditioned(generator.settings["condition"], pruned=False)
        super().__init__(AnchoredGenerator(protogan, prior_shots, spread), balanced=True, seed=seed, schedule=schedule)
