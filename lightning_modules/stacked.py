"""Stages that train many runs side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.networks.stacked import N, stack_networks
from lightning_modules.stage import TrainedStage

# On a CPU, a stack gains only while its weights and Adam's state stay in the processor's cache.
CPU_STACK_BYTES = 32 * 2**20
BYTES_PER_WEIGHT = 20


class StackedStage(TrainedStage):
    """Each run has its own weights, rows and noise, and losses are summed, so runs do not affect each other."""

    def __init__(self, batch_size: int, runs_at_once: int | None) -> None:
        super().__init__(batch_size)
        if runs_at_once is not None and runs_at_once < 1:
            raise InputError("runs_at_once must be at least 1.")
        self.runs_at_once = runs_at_once

    def weights_per_run(self, width: int) -> int:
        raise NotImplementedError

    def stack_size(self) -> int:
        if self.runs_at_once:
            return self.runs_at_once
        width, device = self.data.features.width, self.trainer.strategy.root_device
        needed = BYTES_PER_WEIGHT * self.weights_per_run(width)
        if device.type == "cpu":
            return max(1, CPU_STACK_BYTES // needed)
        needed += 8 * width * self.data.rows_per_epoch()
        return max(1, torch.cuda.get_device_properties(device).total_memory // (3 * needed))

    def setup(self, stage: str) -> None:
        self.bases: list[FeatureSet] = [self.data.training_set(run) for run in self.data.stack]
        self.signed = bool((self.data.features.features < 0).any())

    def build(self, make: Callable[[int], N], name: str = "weights") -> N:
        """Stack `make(stack_index)` for every run, each initialised from its own seed."""
        networks = []
        for stack_index, run in enumerate(self.data.stack):
            self.seed_weights(run, name)
            networks.append(make(stack_index))
        return stack_networks(networks)

    def table(self, by_run: Sequence[Tensor]) -> Tensor:
        """Each run's (N, ...) values as one padded (R, N, ...) tensor on the device."""
        return pad_sequence(list(by_run), batch_first=True).to(self.device)

    def draw(self, sample: Any, *shape: int) -> Tensor:
        """(R, *shape) values from `torch.rand` or `torch.randn`, each run's from its own stream."""
        return torch.stack([sample(shape, generator=rng, device=self.device) for rng in self.rngs])


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """(R, N, ...) values at (R, ...) rows."""
    starts = torch.arange(len(table), device=rows.device) * table.shape[1]
    flat = (rows.flatten(1) + starts[:, None]).flatten()
    return table.flatten(0, 1).index_select(0, flat).unflatten(0, rows.shape)


def feature_scale(base: FeatureSet) -> Tensor:
    return base.features.std().clamp(min=1e-8)
