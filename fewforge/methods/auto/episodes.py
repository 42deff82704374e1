"""Many episodes at once. Tests hold these scores equal to those of a fit per episode."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.distances import DistanceTable, ViewDistances
from fewforge.methods.auto.names import NameScores, centred, trusts_alone
from fewforge.methods.auto.regression import EXPLAINED_SHARE, count_offsets, solve
from fewforge.methods.auto.rehearsal import Rehearsal
from fewforge.methods.auto.scores import Scores
from fewforge.methods.auto.tuning import Draws, tune_draws
from fewforge.methods.base import Task
from fewforge.methods.look_alikes import LookAlikes
from fewforge.methods.products import MAX_TABLE_ROWS, MeanProducts, look_up

VALUES_PER_PASS = 2**20
# Each pass of the tuning makes a thousand small calls, so its passes are larger.
VALUES_PER_TUNING = 2**23
MOST_TABLE_VALUES = 2 * MAX_TABLE_ROWS**2
# Fetching a row's features costs about as much as this many of its products in one large table.
PRODUCTS_PER_FETCH = 100
# Fresh memory for one cell of a table costs about as much as this many multiply-adds.
MULTIPLY_ADDS_PER_CELL = 400


class EpisodeScorer(ABC):
    """A `Scorer` for episodes from `pool`. They all have the labels of `layout`, with S examples of C classes."""

    def __init__(self, pool: FeatureSet, task: Task, defaults: Defaults) -> None:
        self.pool, self.task, self.defaults = pool, task, defaults
        labels = torch.arange(task.way).repeat_interleave(task.shot)
        self.layout = FeatureSet(torch.empty(len(labels), 0), labels, list(range(task.way)), known_views=pool.views)
        self.members, self.offsets = F.one_hot(labels).float(), count_offsets(self.layout.counts, defaults)
        names = NameScores.of(pool.views, pool.name_vectors, pool.classes)
        self.named = names.vectors.any(1)
        self.cosines = names(pool.features).T.contiguous() if self.named.any() else None

    def __call__(self, support: Tensor, queries: Tensor) -> Tensor:
        # A fit takes the classes in the pool's order, which decides those that it tunes on.
        order, episodes = self.pool.labels[support[:, :, 0]].argsort(1), torch.arange(len(support))[:, None]
        return self._score(support[episodes, order].flatten(1), queries)[episodes, order.argsort(1)]

    @abstractmethod
    def _score(self, rows: Tensor, queries: Tensor) -> Tensor:
        """(E, S) and (E, Q) rows to (E, C, Q) scores."""

    def _names(self, rows: Tensor, asked: Tensor) -> Tensor:
        """(E, A, C) the `centred_names` of the classes of (E, S) examples, at (E, A) rows."""
        if self.cosines is None:
            return torch.zeros(()).expand(*asked.shape, self.task.way)
        classes = self.pool.labels[rows[:, :: self.task.shot]]
        return centred(look_up(self.cosines, classes, asked), self.named[classes]).mT

    def _tables_pay(self, tables: int, width: int) -> bool:
        task, size = self.task, len(self.pool)
        rows = task.way * (task.shot + (task.queries or size // len(self.pool.classes)))
        spared = task.episodes * rows * (task.way * task.shot + PRODUCTS_PER_FETCH)
        cost = size**2 * (width + tables * MULTIPLY_ADDS_PER_CELL)
        return tables * size**2 <= MOST_TABLE_VALUES and spared * width > cost


class RehearsedScorer(EpisodeScorer):
    """After base classes have fixed the setting. An episode's examples choose only the trust in the names."""

    def __init__(self, pool: FeatureSet, task: Task, defaults: Defaults, rehearsal: Rehearsal) -> None:
        super().__init__(pool, task, defaults)
        setting, self.weights = rehearsal.setting, rehearsal.class_weights(self.layout.counts)
        self.kernel, self.points = setting.kernel, setting.space(pool.features)
        self.taught, self.hubness = setting.taught(self.points, pool.text, task.shot), setting.hubness(self.points)
        self.products, self.tables = MeanProducts(self.taught, self.points, task), None
        if self._tables_pay(3, self.points.shape[1]):
            self.tables = self.kernel.penalised(self.taught), self.kernel(self.taught, self.points)

    def _score(self, rows: Tensor, queries: Tensor) -> Tensor:
        examples, asked, width = rows.shape[1], queries.shape[1], self.points.shape[1]
        values = (examples + asked) * (examples + (0 if self.tables else width)) + self.task.way * width
        return _in_passes(self._logits, VALUES_PER_PASS // values, rows, queries)

    def _logits(self, rows: Tensor, queries: Tensor) -> Tensor:
        support = rows.unflatten(1, (self.task.way, -1))
        if self.tables:
            gram, similarities = look_up(self.tables[0], rows, rows), look_up(self.tables[1], rows, queries)
        else:
            shots = F.embedding(rows, self.taught)
            gram, similarities = self.kernel.penalised(shots), self.kernel(shots, F.embedding(queries, self.points))
        factor, means = torch.linalg.cholesky(gram), self.products.means(support)
        scores = Scores.fit(factor, self.layout.labels, self.offsets, means, self.hubness[support].mean(2))
        names = self._names(rows, rows)
        trust = trusts_alone(self.layout, lambda at: names[:, at])
        name_weights = (self.defaults.scale * self.defaults.name_weight * trust)[:, None, None]
        coefficients, on_means, bias = scores.weighted(self.weights, name_weights * names)
        logits = self.products(support, queries).mul_(on_means[..., None]).add_(bias[..., None])
        if self.cosines is not None:
            logits.addcmul_(name_weights, self._names(rows, queries).mT)
        return logits.baddbmm_(coefficients, similarities)


class TunedScorer(EpisodeScorer):
    """Without base classes. Each episode's examples choose its weights, its kernel and its trust in the names."""

    def __init__(self, pool: FeatureSet, task: Task, defaults: Defaults) -> None:
        super().__init__(pool, task, defaults)
        self.table = DistanceTable(pool) if self._tables_pay(len(pool.views) + 2, pool.width) else None
        self.look_alikes = LookAlikes(pool, tabled=self.table is not None and task.shot > 1)

    def _score(self, rows: Tensor, queries: Tensor) -> Tensor:
        scores, left = torch.empty(len(rows), self.task.way, queries.shape[1]), torch.ones(len(rows), dtype=torch.bool)
        values = (len(self.pool.views) + 8) * rows.shape[1] ** 2
        if self.table:
            spreads = self.table.spreads(rows)
            if (served := self.table.resolves(rows, spreads)).any():
                parts = rows[served], queries[served], spreads[served]
                scores[served] = _in_passes(partial(self._tuned, self.table), VALUES_PER_TUNING // values, *parts)
            left = ~served
        if left.any():
            plain, values = ViewDistances(self.pool), values + rows.shape[1] * self.pool.width
            scores[left] = _in_passes(
                partial(self._tuned, plain), VALUES_PER_TUNING // values, rows[left], queries[left]
            )
        return scores

    def _tuned(self, distances: ViewDistances, rows: Tensor, queries: Tensor, spreads: Tensor | None = None) -> Tensor:
        names, spreads = self._names(rows, rows), distances.spreads(rows) if spreads is None else spreads
        draws = Draws(self.layout, rows, spreads, lambda at: names[:, at], distances, self.look_alikes)
        tuned = tune_draws(draws, self.defaults)
        exponents = tuned.sharpness[:, None] * F.normalize(tuned.view_weights, p=1) / spreads
        name_weights = (self.defaults.name_weight * tuned.trust)[:, None, None]

        def logits(own: Tensor) -> Tensor:
            kernel = distances.mixed(rows[own], torch.cat([rows[own], queries[own]], 1), exponents[own]).neg_().exp_()
            gram, similarities = kernel.tensor_split([rows.shape[1]], 2)
            gram.diagonal(dim1=1, dim2=2).copy_(1 + tuned.ridge[own, None])
            targets = self.members - EXPLAINED_SHARE * name_weights[own] * names[own]
            scores = torch.addcmul(self.offsets[:, None], name_weights[own], self._names(rows[own], queries[own]).mT)
            scores = scores.baddbmm_(solve(torch.linalg.cholesky(gram), targets).mT, similarities)
            return scores.mul_(tuned.scale[own, None, None])

        examples, asked = rows.shape[1], queries.shape[1]
        values = examples * len(self.pool) if distances is self.table else (examples + asked) * self.pool.width
        return _in_passes(logits, VALUES_PER_PASS // values, torch.arange(len(rows)))


def _in_passes(score: Callable[..., Tensor], episodes: int, *columns: Tensor) -> Tensor:
    """`score` on so many episodes at a time, which keeps its arrays in the processor's cache."""
    parts = zip(*(column.split(max(1, episodes)) for column in columns), strict=True)
    return torch.cat([score(*part) for part in parts])
