"""Which unlabelled files are most worth labelling next.

A file is worth as much as the model doubts it, times what its label would tell about the other files: the variance
that it takes from them in a Gaussian process. After each pick that variance is gone, so the next one is different.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.regression import Kernel
from fewforge.model.contents import Contents
from fewforge.model.cross_validation import ROWS_PER_PASS
from fewforge.model.plain_space import plain_space
from fewforge.model.predictor import Predictor
from fewforge.model.taught import Taught
from fewforge.utils.seeding import derive_seed

T = TypeVar("T")

# The ridge is small, so that a near copy of a taught or picked file has no variance left.
KERNEL = Kernel(sharpness=1.0, ridge=0.002)
# A label says less about the other files than the kernel alone would have it.
NOISE = 0.1
# A file with less than this share of the usual variance is a near copy. However doubtful, it comes last.
NEAR_COPY_SHARE, NEAR_COPY_GAIN = 0.1, 1e-6
# So many files are compared with each other. A larger pile is sampled, by doubt.
MOST_CANDIDATES = 2000
MOST_EXAMPLES = 2000
# Each varied pick is a pass over all pairs of candidates. Any further picks are simply the most doubtful files.
MOST_VARIED_PICKS = 500
SEED_RANGE = 16**15


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        doubt_power: How much doubt counts beside variety.
        unknown_doubt: The least doubt of a file that is "none of these", however sure the probabilities are.
        novel_every: One pick in so many goes to the most novel file that is "none of these", if there is one.
        least_doubt: Where the model is sure of everything, variety alone decides.
    """

    doubt_power: float = 1.0
    unknown_doubt: float = 0.25
    novel_every: int = 5
    least_doubt: float = 0.01


def doubts_of(probabilities: Tensor, familiar: Tensor, settings: Settings) -> Tensor:
    """(N,) one minus the lead of the best answer, from (N, C) probabilities and the (N,) known files."""
    if probabilities.shape[1] == 1:
        probabilities = torch.cat([probabilities, 1 - probabilities], 1)
    first, second = probabilities.topk(2).values.T
    return (1 - first + second).maximum(torch.where(familiar, settings.least_doubt, settings.unknown_doubt))


@dataclass(frozen=True)
class Candidate(Generic[T]):
    """An unlabelled file's (D,) features, what the model makes of it, and whatever the caller knows it by."""

    features: Tensor
    doubt: float
    familiar: bool
    source: T


class Pool(Generic[T]):
    """Takes any number of files, and keeps a sample of them that is weighted by doubt (Efraimidis and Spirakis).

    A file's content draws its lot, so copies count once and the order of the files does not matter.

    Attributes:
        already_taught: How many files were left out for that reason.
    """

    def __init__(self, contents: Contents, predictor: Predictor, count: int, settings: Settings | None = None) -> None:
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The count must be a whole number of at least 1, not {count!r}.")
        self.contents, self.predictor, self.count, self.settings = contents, predictor, count, settings or Settings()
        self.already_taught, self._taught = 0, Taught(contents)
        self._lots: list[tuple[float, str]] = []
        self._kept: dict[str, Candidate[T]] = {}

    def add(self, features: Tensor, digests: Sequence[str], from_files: bool, sources: Sequence[T]) -> None:
        """(N, D) features, and for each row its digest and its `Candidate.source`."""
        for start in range(0, len(features), ROWS_PER_PASS):
            rows = slice(start, start + ROWS_PER_PASS)
            part = features[rows]
            familiar = self.predictor.familiar(part)
            doubts = doubts_of(self.predictor.probabilities(part), familiar, self.settings).tolist()
            for row, taught in enumerate(self._taught.find(part, digests[rows], from_files)):
                self.already_taught += bool(taught)
                if not taught and (digest := digests[start + row]) not in self._kept:
                    candidate = Candidate(part[row].clone(), doubts[row], bool(familiar[row]), sources[start + row])
                    self._keep(digest, candidate)

    def choose(self, defaults: Defaults | None = None) -> list[Candidate[T]]:
        """Up to `count` files, the most useful first."""
        if not (kept := [self._kept[digest] for _, digest in sorted(self._lots, reverse=True)]):
            return []
        compared = kept[:MOST_CANDIDATES]
        examples = [rows.thinned(MOST_EXAMPLES).features for rows in self.contents.answerable() if rows]
        features = torch.cat([*examples, torch.stack([candidate.features for candidate in compared])])
        labels = torch.zeros(len(features), dtype=torch.long)
        space = plain_space(self.contents.as_taught(FeatureSet(features, labels, [""])), defaults or Defaults())
        covariance = _given(KERNEL.penalised(space(features)), len(features) - len(compared))
        picks = _varied(covariance, compared, min(self.count, len(compared), MOST_VARIED_PICKS), self.settings)
        rest = sorted(set(range(len(kept))) - set(picks), key=lambda row: -kept[row].doubt)
        return [kept[row] for row in [*picks, *rest][: self.count]]

    def _keep(self, digest: str, candidate: Candidate[T]) -> None:
        self._kept[digest] = candidate
        heapq.heappush(self._lots, (math.log((derive_seed(digest) + 1) / SEED_RANGE) / candidate.doubt, digest))
        if len(self._lots) > max(self.count, MOST_CANDIDATES):
            del self._kept[heapq.heappop(self._lots)[1]]


def _given(gram: Tensor, known: int) -> Tensor:
    """The covariance of the other points, once the labels of the first `known` are known."""
    across = gram[:known, known:]
    return gram[known:, known:] - across.T @ torch.linalg.solve(gram[:known, :known], across)


def _varied(covariance: Tensor, candidates: Sequence[Candidate[T]], count: int, settings: Settings) -> list[int]:
    """Greedy picks among N candidates, from their (N, N) covariance."""
    worths = torch.tensor([candidate.doubt for candidate in candidates]) ** settings.doubt_power
    unknown = torch.tensor([not candidate.familiar for candidate in candidates])
    picks: list[int] = []
    for turn in range(count):
        variances = covariance.diagonal()
        novel = unknown & (variances > variances.median())
        if turn % settings.novel_every == 1 and novel.any():
            gains = novel * variances
        else:
            gains = worths * covariance.square().sum(1) / (variances + NOISE)
        gains[variances < NEAR_COPY_SHARE * variances.median()] *= NEAR_COPY_GAIN
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        column = covariance[pick].clone()
        covariance.addr_(column, column, alpha=-1 / float(column[pick]))
    return picks
