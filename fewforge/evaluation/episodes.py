"""Seeded N-way K-shot episodes, drawn and scored in batches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewforge.errors import InputError, name_some
from fewforge.fast.shuffles import shuffled_positions
from fewforge.features import FeatureSet
from fewforge.methods.base import Scorer, Task
from fewforge.utils.seeding import derive_seed

TOP_K = (1, 3, 5)
SCORES_PER_BATCH = 2**19


@dataclass(frozen=True)
class Episodes:
    """E episodes as rows of a pool.

    Attributes:
        support: (E, way, shot) rows.
        queries: (E, Q) rows.
        targets: (E, Q) each query's class, as an index along `way`.
        real: (E, Q) false for padding, or None if there is none.
    """

    support: Tensor
    queries: Tensor
    targets: Tensor
    real: Tensor | None

    def ranks(self, scores: Tensor) -> Tensor:
        """(E, way, Q) scores to the (E, Q) rank of the true class, from 1. Ties and NaN count against it."""
        beaten = scores < scores.gather(1, self.targets[:, None])
        counter = torch.uint8 if scores.shape[1] < 256 else torch.int32
        return scores.shape[1] - beaten.view(torch.uint8).sum(1, dtype=counter)

    def accuracies(self, scorer: Scorer) -> Tensor:
        """(E, 3) top-1, top-3 and top-5 accuracy in percent."""
        ranks = self.ranks(scorer(self.support, self.queries)).numpy()
        real = np.ones(ranks.shape, bool) if self.real is None else self.real.numpy()
        hits = np.stack([((ranks <= k) & real).sum(1) for k in TOP_K], 1)
        return torch.from_numpy(100 * hits / real.sum(1, keepdims=True))


class EpisodeSampler:
    """A task's episodes in batches. Batch `i` is the same whichever process draws it.

    With `by_source`, no query shares its source video with a shot of its class.
    """

    def __init__(self, pool: FeatureSet, task: Task, by_source: bool = False) -> None:
        check_task(pool, task)
        self.task = task
        self.counts = pool.counts.numpy()
        self.rows = pad_sequence(list(pool.rows_by_class), batch_first=True).numpy()
        self.sources = pool.sources.numpy() if by_source and pool.groups is not None else None
        scores = task.way**2 * (task.queries or self.rows.shape[1])
        self.batch_size = max(1, SCORES_PER_BATCH // max(scores, task.way * self.rows.shape[1]))

    def __len__(self) -> int:
        return -(-self.task.episodes // self.batch_size)

    def __getitem__(self, index: int) -> Episodes:
        if index >= len(self):
            raise IndexError(index)
        task = self.task
        size = min(self.batch_size, task.episodes - index * self.batch_size)
        rng = np.random.default_rng(derive_seed(task.seed, "episodes", task.way, task.shot, index))
        classes = shuffled_positions(rng, np.full(size, len(self.counts)), len(self.counts), task.way)
        most = self.rows.shape[1]
        drawn = most if task.queries is None or self.sources is not None else task.shot + task.queries
        positions = shuffled_positions(rng, self.counts[classes], most, drawn)
        rows = self.rows.take(classes[..., None] * most + positions)
        support, queries = rows[..., : task.shot], rows[..., task.shot :]
        targets = np.arange(task.way).repeat(queries.shape[2])
        if task.queries is not None and self.sources is None:
            flat = torch.from_numpy(queries.reshape(size, -1))
            return Episodes(torch.from_numpy(support.copy()), flat, torch.from_numpy(targets).expand(size, -1), None)

        real = np.arange(task.shot, most) < self.counts[classes][..., None]
        if self.sources is not None:
            real &= (self.sources[queries][..., None] != self.sources[support][:, :, None]).all(-1)
        if task.queries is not None:
            real &= real.cumsum(-1) <= task.queries
        real = real.reshape(size, -1)
        if not real.any(1).all():
            raise InputError("The shots of an episode use up every source or group. Add some, or use fewer shots.")
        kept = np.argsort(~real, axis=1, kind="stable")[:, : real.sum(1).max()]
        arrays = support.copy(), np.take_along_axis(queries.reshape(size, -1), kept, 1), targets[kept]
        support_rows, query_rows, query_targets = map(torch.from_numpy, arrays)
        return Episodes(support_rows, query_rows, query_targets, torch.from_numpy(np.take_along_axis(real, kept, 1)))


def check_task(pool: FeatureSet, task: Task) -> None:
    if min(task.shot, task.episodes, 1 if task.queries is None else task.queries) < 1:
        raise InputError("Shots, queries and episodes must each be at least 1.")
    if not 2 <= task.way <= len(pool.classes):
        raise InputError(
            f"Cannot draw {task.way}-way episodes from {len(pool.classes)} novel classes. "
            "Lower the way, or add classes."
        )
    needed = task.shot + (task.queries or 1)
    short = [
        f"{name} ({count})" for name, count in zip(pool.classes, pool.counts.tolist(), strict=True) if count < needed
    ]
    if short:
        raise InputError(
            f"{task.shot}-shot episodes need {needed} examples per class, but these have fewer: {name_some(short)}. "
            "Add examples, or ask for fewer shots or queries."
        )


def score_episodes(sampler: EpisodeSampler, scorer: Scorer) -> Tensor:
    """The (E, 3) accuracies of all episodes."""
    return torch.cat([sampler[index].accuracies(scorer) for index in range(len(sampler))])
