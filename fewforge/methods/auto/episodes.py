"""Many episodes at once, after base classes have fixed the setting. Tests hold this equal to a fit per episode."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.methods.auto.scores import Scores, Setting
from fewforge.methods.auto.space import products
from fewforge.methods.base import Task
from fewforge.methods.products import MAX_TABLE_ROWS, pick_columns

VALUES_PER_PASS = 2**21
# A table of all pairs of rows pays once an episode's queries are this share of the pool.
TABLE_SHARE = 1 / 12


class EpisodeScorer:
    """A `Scorer` for episodes from `pool`, with the (way, scores) weights and the (way,) offsets of their classes."""

    def __init__(self, setting: Setting, weights: Tensor, offsets: Tensor, pool: FeatureSet, task: Task) -> None:
        self.kernel, self.weights, self.offsets = setting.kernel, weights, offsets
        self.points = setting.space(pool.features)
        self.taught, self.hubness = setting.taught(self.points, pool.text, task.shot), setting.hubness(self.points)
        self.members = torch.eye(task.way).repeat_interleave(task.shot, 0)
        queries = task.way * (task.queries or len(pool) // len(pool.classes))
        self.tables = None
        values = (queries + len(self.members)) * (len(self.members) + self.points.shape[1])
        if len(pool) <= min(MAX_TABLE_ROWS, queries / TABLE_SHARE):
            self.tables = self.kernel.penalised(self.taught), self.kernel(self.taught, self.points)
            values = len(self.members) * len(pool)
        self.episodes_per_pass = max(1, VALUES_PER_PASS // values)

    def __call__(self, support: Tensor, queries: Tensor) -> Tensor:
        parts = zip(support.split(self.episodes_per_pass), queries.split(self.episodes_per_pass), strict=True)
        return torch.cat([self._score(*part) for part in parts])

    def _score(self, support: Tensor, queries: Tensor) -> Tensor:
        rows, shots = support.flatten(1), F.embedding(support, self.taught)
        if self.tables:
            gram = pick_columns(F.embedding(rows, self.tables[0]), rows)
        else:
            gram = self.kernel.penalised(shots.flatten(1, 2))
        means, hubness = shots.mean(2), self.hubness[support].mean(2)
        scores = Scores.fit(torch.linalg.cholesky(gram), self.members, self.offsets, means, hubness)
        coefficients, prototypes, bias = scores.weighted(self.weights)
        if self.tables:
            logits = products(prototypes, self.points).baddbmm_(coefficients, F.embedding(rows, self.tables[1]))
            return pick_columns(logits, queries) + bias[..., None]
        asked = F.embedding(queries, self.points)
        return products(prototypes, asked) + coefficients @ self.kernel(shots.flatten(1, 2), asked) + bias[..., None]
