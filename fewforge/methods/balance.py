"""The offset on novel classes' logits that balances them against seen ones, found on base classes alone.

Some base classes play the novel ones, with a few shots each, and the offset is the one with the best harmonic mean.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewforge.features import FeatureSet
from fewforge.methods.base import Head
from fewforge.utils.seeding import random_stream

LEAST_CLASSES = 4
# With few base classes, several draws are pooled until about so many classes have played a novel one.
PLAYED_CLASSES = 24
MOST_DRAWS = 6
QUERY_SHARE = 0.2
CANDIDATES = 201


@dataclass(frozen=True)
class Mock:
    """A generalized task among base classes. Query labels count the seen classes, and then the novel ones."""

    shots: FeatureSet
    seen: FeatureSet
    queries: Tensor
    labels: Tensor

    @classmethod
    def draw(cls, base: FeatureSet, shot: int, rng: torch.Generator) -> Self:
        """Half of the classes are novel. No query shares its source with a training row, where a class has several."""
        order = torch.randperm(len(base.classes), generator=rng)
        novel, seen = (part.sort().values.tolist() for part in order.tensor_split([len(order) // 2]))
        trained, queries = [], []
        for label in seen + novel:
            rows = base.rows_by_class[label]
            rows = rows[torch.randperm(len(rows), generator=rng)]
            if label in novel:
                trained.append(rows[: max(1, min(shot, len(rows) - 1))])
                queries.append(rows[~torch.isin(base.sources[rows], base.sources[trained[-1]])])
            else:
                sources = base.sources[rows].unique()
                sources = sources[torch.randperm(len(sources), generator=rng)]
                asked = torch.isin(base.sources[rows], sources[1 : 1 + math.ceil(QUERY_SHARE * len(sources))])
                trained.append(rows[~asked])
                queries.append(rows[asked])
        labels = torch.cat([torch.full((len(rows),), label) for label, rows in enumerate(queries)])
        seen_rows, shots = (base.take(torch.cat(part)) for part in (trained[: len(seen)], trained[len(seen) :]))
        return cls(shots, seen_rows, base.features[torch.cat(queries)], labels)


def mocks(base: FeatureSet, shot: int, seed: int) -> list[Mock]:
    """None if there are too few base classes."""
    if len(base.classes) < LEAST_CLASSES:
        return []
    rng = random_stream(seed, "balance", shot)
    return [
        Mock.draw(base, shot, rng) for _ in range(min(MOST_DRAWS, math.ceil(PLAYED_CLASSES / (len(base.classes) // 2))))
    ]


def best_offset(tasks: Sequence[Mock], heads: Sequence[Head]) -> float:
    """The offset at which the heads, one per task, reach their best harmonic mean. Zero if the tasks cannot tell."""
    leads, hits, is_novel = [], [], []
    for task, head in zip(tasks, heads, strict=True):
        first, logits = len(task.seen.classes), head.scores(task.queries)
        on_seen, on_novel = logits[:, :first].max(1), logits[:, first:].max(1)
        leads.append(on_seen.values - on_novel.values)  # A larger offset makes the answer a novel class.
        is_novel.append(task.labels >= first)
        hits.append(task.labels == torch.where(is_novel[-1], first + on_novel.indices, on_seen.indices))
    if not tasks or (novel := torch.cat(is_novel)).all() or not novel.any():
        return 0.0
    lead, hit = torch.cat(leads), torch.cat(hits)
    offsets = torch.linspace(lead.min(), lead.max(), CANDIDATES)[:, None]
    seen_accuracy = (hit & (lead >= offsets))[:, ~novel].float().mean(1)
    novel_accuracy = (hit & (lead < offsets))[:, novel].float().mean(1)
    harmonic = (2 * seen_accuracy * novel_accuracy / (seen_accuracy + novel_accuracy)).nan_to_num()
    return float(offsets[harmonic == harmonic.max()].median())
