"""Which unlabelled files are most worth labelling next.

A file is worth what its label would tell about the files that the model doubts: the variance that it takes from them in
a Gaussian process. After each pick that variance is gone, so the next one is different.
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
from fewforge.methods.auto.defaults import defaults_for
from fewforge.methods.auto.regression import Kernel
from fewforge.methods.auto.scores import KernelHead
from fewforge.methods.auto.space import Space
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
# Where the model is sure of everything, variety alone decides.
LEAST_DOUBT = 0.001
# In the sample of a large pile, a file that is "none of these" counts as at least this doubtful.
UNKNOWN_DOUBT = 0.25
# One pick in so many goes to the most novel such file, if its variance is so many times the usual one, or nearly all.
NOVEL_EVERY, NOVEL_FACTOR, NOVEL_VARIANCE = 5, 1.5, 0.9


def doubts_of(probabilities: Tensor) -> Tensor:
    """(N,) one minus the lead of the best answer, from (N, C) probabilities."""
    if probabilities.shape[1] == 1:
        probabilities = torch.cat([probabilities, 1 - probabilities], 1)
    first, second = probabilities.topk(2).values.T
    return (1 - first + second).clamp(min=LEAST_DOUBT)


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

    def __init__(self, contents: Contents, predictor: Predictor, count: int) -> None:
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"The count must be a whole number of at least 1, not {count!r}.")
        self.contents, self.predictor, self.count = contents, predictor, count
        self.already_taught, self._taught = 0, Taught(contents)
        self._lots: list[tuple[float, str]] = []
        self._kept: dict[str, Candidate[T]] = {}

    def add(self, features: Tensor, digests: Sequence[str], from_files: bool, sources: Sequence[T]) -> None:
        """(N, D) features, and for each row its digest and its `Candidate.source`."""
        for start in range(0, len(features), ROWS_PER_PASS):
            rows = slice(start, start + ROWS_PER_PASS)
            part = features[rows]
            familiar = self.predictor.familiar(part)
            doubts = doubts_of(self.predictor.probabilities(part)).tolist()
            for row, taught in enumerate(self._taught.find(part, digests[rows], from_files)):
                self.already_taught += bool(taught)
                if not taught and (digest := digests[start + row]) not in self._kept:
                    candidate = Candidate(part[row].clone(), doubts[row], bool(familiar[row]), sources[start + row])
                    self._keep(digest, candidate)

    def choose(self) -> list[Candidate[T]]:
        """Up to `count` files, the most useful first."""
        if not (kept := [self._kept[digest] for _, digest in sorted(self._lots, reverse=True)]):
            return []
        compared = kept[:MOST_CANDIDATES]
        examples = [rows.thinned(MOST_EXAMPLES).features for rows in self.contents.answerable() if rows]
        features = torch.cat([*examples, torch.stack([candidate.features for candidate in compared])])
        space = self._space(features)
        covariance = _given(KERNEL.penalised(space(features)), len(features) - len(compared))
        picks = _varied(covariance, compared, min(self.count, len(compared), MOST_VARIED_PICKS))
        rest = sorted(set(range(len(kept))) - set(picks), key=lambda row: -kept[row].doubt)
        return [kept[row] for row in [*picks, *rest][: self.count]]

    def _space(self, features: Tensor) -> Space:
        """That in which the model classifies, if it has one."""
        if isinstance(self.predictor.head, KernelHead):
            return self.predictor.head.space
        rows = FeatureSet(features, torch.zeros(len(features), dtype=torch.long), [""])
        return plain_space(self.contents.as_taught(rows), defaults_for(self.contents.encoders.views))

    def _keep(self, digest: str, candidate: Candidate[T]) -> None:
        self._kept[digest] = candidate
        weight = candidate.doubt if candidate.familiar else max(candidate.doubt, UNKNOWN_DOUBT)
        heapq.heappush(self._lots, (math.log((derive_seed(digest) + 1) / SEED_RANGE) / weight, digest))
        if len(self._lots) > max(self.count, MOST_CANDIDATES):
            del self._kept[heapq.heappop(self._lots)[1]]


def _given(gram: Tensor, known: int) -> Tensor:
    """The covariance of the other points, once the labels of the first `known` are known."""
    across = gram[:known, known:]
    return gram[known:, known:] - across.T @ torch.linalg.solve(gram[:known, :known], across)


def _varied(covariance: Tensor, candidates: Sequence[Candidate[T]], count: int) -> list[int]:
    """Greedy picks among N candidates, from their (N, N) covariance."""
    doubts = torch.tensor([candidate.doubt for candidate in candidates])
    unknown = torch.tensor([not candidate.familiar for candidate in candidates])
    picks: list[int] = []
    for turn in range(count):
        variances = covariance.diagonal()
        novel = unknown & (variances > (NOVEL_FACTOR * variances.median()).clamp(max=NOVEL_VARIANCE))
        if turn % NOVEL_EVERY == 1 and novel.any():
            gains = novel * variances
        else:
            gains = covariance.square() @ doubts / (variances + NOISE)
        gains[variances < NEAR_COPY_SHARE * variances.median()] *= NEAR_COPY_GAIN
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        column = covariance[pick].clone()
        covariance.addr_(column, column, alpha=-1 / float(column[pick]))
    return picks
