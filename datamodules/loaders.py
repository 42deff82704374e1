"""DataLoaders over rows that are in memory. They take a whole batch with one index, so they need no workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from fewforge.errors import InputError
from fewforge.utils.batches import Batch, Rows, epoch_batches

LEAST_ROWS_PER_DEVICE = 2


@dataclass(frozen=True)
class Shuffle:
    """How many training rows a run has, and the seed of their order."""

    rows: int
    seed: int


class _RankBatches(DistributedSampler[Any]):
    """Yields this rank's batches as tensors of indices. Lightning leaves a DistributedSampler in its place."""

    def __init__(self, steps: int, trainer: Trainer | None) -> None:
        super().__init__(range(steps), *((trainer.world_size, trainer.global_rank) if trainer else (1, 0)))  # type: ignore[arg-type]
        self.steps, self.device = steps, device_of(trainer)

    def __len__(self) -> int:
        return self.steps


class ShuffledBatches(_RankBatches):
    """(B,) indices, or (R, B) for the rows of several runs, one run after another. Ranks share out each batch."""

    def __init__(self, shuffles: Sequence[Shuffle], steps: int, batch_size: int, trainer: Trainer | None) -> None:
        super().__init__(steps, trainer)
        if batch_size < LEAST_ROWS_PER_DEVICE * self.num_replicas:
            raise InputError(f"batch_size must be at least 2 per device, not {batch_size} for {self.num_replicas}.")
        self.shuffles, self.batch_size = shuffles, batch_size - batch_size % self.num_replicas

    def __iter__(self) -> Iterator[Tensor]:
        starts = accumulate((shuffle.rows for shuffle in self.shuffles), initial=0)
        by_run = [
            start + epoch_batches(shuffle.rows, self.steps, self.batch_size, shuffle.seed, self.epoch)
            for shuffle, start in zip(self.shuffles, starts, strict=False)
        ]
        batches = by_run[0] if len(by_run) == 1 else torch.stack(by_run, 1)
        # One copy an epoch. A copy in each step would wait for the GPU to finish the step before.
        yield from batches[..., self.rank :: self.num_replicas].to(self.device)


class OrderedBatches(_RankBatches):
    """Every row once, without padding. Ranks take one stretch each, in their order, and equally many steps."""

    def __init__(self, rows: int, batch_size: int, trainer: Trainer | None) -> None:
        ranks = trainer.world_size if trainer else 1
        super().__init__(max(1, rows // (ranks * batch_size)), trainer)
        self.rows = rows

    def __iter__(self) -> Iterator[Tensor]:
        yield from torch.arange(self.rows).tensor_split(self.num_replicas)[self.rank].tensor_split(self.steps)


def training_loader(
    rows: Rows, shuffles: Sequence[Shuffle], steps: int, batch_size: int, trainer: Trainer | None
) -> DataLoader[Batch]:
    if trainer and trainer.overfit_batches:  # type: ignore[attr-defined]
        return DataLoader(rows, batch_size)  # Lightning needs a sampler that it can replace.
    return _loader(rows, ShuffledBatches(shuffles, steps, batch_size, trainer))


def held_out_loader(rows: Rows, batch_size: int, trainer: Trainer | None) -> DataLoader[Batch]:
    return _loader(rows, OrderedBatches(len(rows), batch_size, trainer))


def device_of(trainer: Trainer | None) -> torch.device | None:
    """Rows are kept on the device that trains on them."""
    return trainer.strategy.root_device if trainer else None


def _loader(rows: Rows, batches: _RankBatches) -> DataLoader[Batch]:
    # Without a generator of its own, a DataLoader takes a number from the one that the module's noise comes from.
    return DataLoader(rows, batch_size=None, sampler=batches, generator=torch.Generator())
