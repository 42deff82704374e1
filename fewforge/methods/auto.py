"""`auto`: closed-form classifiers in a learned space, weighted by rehearsal on base classes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import HUB_NAME, FeatureSet
from fewforge.methods.base import Head, Method, Scorer, Task
from fewforge.methods.experts import EXPERTS, Experts, Taught, blend
from fewforge.methods.kernel import SHARPNESS, Kernel, KernelHead, products
from fewforge.methods.products import MAX_TABLE_ROWS, pick_columns
from fewforge.methods.rehearsal import Fold, Settings, choose_settings, held_out_classes, hint_vectors
from fewforge.methods.space import Gaussian, plain_space, reduction, spread, spread_rows
from fewforge.methods.weighting import balance, class_terms, fit_weights

MOST_BASE_ROWS = 24_000
MOST_EXAMPLES = 6000
# One new class among hundreds must not swallow their queries.
MOST_OFFSET = 0.5
COLLAPSED = 0.65
PLAIN_SHARPNESS = 1.0
# For `EXPERTS`, without and with the factor 1 / shots. Measured on base classes with `python -m benchmarks.defaults`.
USUAL_WEIGHTS = torch.tensor([[15.7, 0.0, 0.0, 5.1, 0.0], [-6.9, 0.0, 0.0, 5.5, 0.0]])


class Auto(Method):
    """
    Args:
        generators: It weighs the one named `contrastive`, if there is one.
        without: Parts to leave out, for ablations: any of `EXPERTS`, or `space`, `text`, `balance` and `memorisation`.
    """

    def __init__(self, generators: Mapping[str, Any] | None = None, without: Collection[str] = ()) -> None:
        self.generator: Any = (generators or {}).get("contrastive")
        self.without = without
        self.used = torch.tensor([name not in without for name in EXPERTS])
        self.gaussian: Gaussian | None = None
        self.folds: list[Fold] = []
        self._seen: tuple[FeatureSet, Taught] | None = None
        self.settings, self.weights = Settings(), USUAL_WEIGHTS * self.used

    def learn_base(self, base: FeatureSet) -> None:
        vars(self).pop("joint_weights", None)
        if len(base.classes) < 2:
            return
        base = spread_rows(base, MOST_BASE_ROWS)
        self.unit = plain_space(base)
        units = self.unit.centred(base.features)
        self.reduction = reduction(units - units.mean(0))
        rows = replace(base, features=self._reduced(units), blocks=())
        self.gaussian = Gaussian(rows)
        self.memorised = "memorisation" not in self.without and is_memorised(base, self.gaussian)

        folds = (self.generator and self.generator.folds(base)) or held_out_classes(base)
        self.folds = [Fold(rows, held, self.memorised, self._understudy(held)) for held in folds]
        if self.folds:
            self.settings = choose_settings(self.folds, "text" not in self.without)
        if "space" in self.without:
            self.settings = replace(self.settings, shrinkage=1e4, floor=1e4)
        self.projection = self.gaussian.projection(self.settings.shrinkage, self.settings.floor)
        centre = replace(base, features=units).class_means().mean(0)
        self.space = replace(
            self.unit,
            centre=centre,
            projection=self.projection if self.reduction is None else self.projection @ self.reduction,
        )
        self.kernel = Kernel.learn(
            replace(base, features=self.space(base.features), text=None), torch.tensor(SHARPNESS)
        )
        shots = (1, 1, 1, 2, 5, 5, 12, 0, 0) * (1 if len(self.folds) > 1 else 3)
        episodes = [episode for fold in self.folds for episode in fold.episodes(self.settings, False, shots)]
        self.weights = fit_weights(episodes, USUAL_WEIGHTS, self.used)

    @cached_property
    def joint_weights(self) -> Tensor:
        """The weights when seen classes are answers too. This rehearsal costs more, so it waits until it is needed."""
        prior = torch.cat([self.weights, self.weights[:1]])
        shots = (1, 1, 2, 5, 0) * (1 if len(self.folds) > 1 else 3)
        episodes = [episode for fold in self.folds for episode in fold.episodes(self.settings, True, shots)]
        if not episodes:
            return prior
        weights = fit_weights(episodes, prior, self.used)
        return weights if "balance" in self.without else balance(episodes, weights)

    def _reduced(self, vectors: Tensor) -> Tensor:
        return vectors if self.reduction is None else fast_linear(vectors, self.reduction)

    def _understudy(self, held: Collection[Any]) -> Any:
        member = self.generator.member_without(held) if self.generator else None
        return None if member is None else partial(self._learned, member=member)

    def _learned(self, text: Tensor, member: int = 0) -> Tensor:
        return self._reduced(F.pad(self.generator.embed(text, member) * self.unit.gains, (0, 1)))

    def _hints(self, rows: FeatureSet, vectors: Tensor) -> Tensor:
        if rows.text is None or self.gaussian is None or not (self.settings.text or self.settings.learned):
            return torch.zeros_like(vectors)
        ridge = self.gaussian.from_text(rows.text)
        learned = self._learned(rows.text) if self.settings.learned else torch.zeros_like(ridge)
        return hint_vectors(torch.stack([ridge, learned]), self.projection, self.settings)

    def fit(self, shots: FeatureSet, seen: FeatureSet | None = None) -> Head:
        space = self.space if self.gaussian else plain_space(shots)
        vectors, first = space(shots.features), len(seen.classes) if seen else 0
        counts = torch.cat([seen.counts, shots.counts]) if seen else shots.counts
        weights = class_terms(counts, first) @ (self.joint_weights if seen else self.weights)
        if seen and self.folds and "balance" not in self.without:
            # The harmonic mean wants an offset of log(seen classes / novel classes), and rehearsal had its own ratio.
            weights[first:, -1] += min(MOST_OFFSET, math.log(first / len(shots.classes) / self.folds[0].seen_to_novel))
        if self.gaussian:
            kernel = self.kernel
        else:  # Cosines are uncentred, so their scale comes from the examples.
            scale = 1 / spread(torch.cat([space(seen.features), vectors]) if seen else vectors)
            kernel = Kernel.plain(vectors.shape[1], PLAIN_SHARPNESS * scale)
            weights[:, 0] *= scale
        if seen and not (self._seen and self._seen[0] is seen and self._seen[1].kernel is kernel):
            self._seen = seen, Taught(replace(seen, features=space(seen.features), text=None), kernel, MOST_EXAMPLES)
        taught = Taught(
            replace(shots, features=vectors, text=None),
            kernel,
            MOST_EXAMPLES // (2 if seen else 1),
            self._hints(shots, vectors),
        )
        experts, examples = taught.experts(self._seen[1] if seen and self._seen else None)
        prototypes, coefficients, bias = experts.weighted(weights)
        return KernelHead(
            **vars(space),
            **vars(kernel),
            examples=examples,
            prototypes=prototypes,
            coefficients=coefficients.contiguous(),
            bias=bias,
        )

    def scorer(self, pool: FeatureSet, task: Task) -> Scorer:
        if self.gaussian is None or task.way * task.shot > MOST_EXAMPLES:
            return super().scorer(pool, task)
        vectors = self.space(pool.features)
        hints, crowding = self._hints(pool, vectors), self.kernel.crowding(vectors)
        moved, asked = blend(vectors, hints, task.shot), self.kernel.points(vectors)
        taught = self.kernel.points(F.normalize(moved, dim=1)) if hints.any() else asked
        labels = torch.arange(task.way).repeat_interleave(task.shot)
        weights = class_terms(torch.full((task.way,), task.shot)) @ self.weights

        def fit(support: Tensor, gram: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return Experts.fit(F.embedding(support, moved).mean(2), crowding[support].mean(2), gram, labels).weighted(
                weights
            )

        def score_directly(support: Tensor, queries: Tensor) -> Tensor:
            shots, points = F.embedding(support.flatten(1), taught), F.embedding(queries, asked)
            prototypes, coefficients, bias = fit(support, self.kernel(shots, shots))
            return (
                products(prototypes, points[..., : vectors.shape[1]])
                + coefficients @ self.kernel(shots, points)
                + bias[..., None]
            )

        def score_by_table(support: Tensor, queries: Tensor) -> Tensor:
            rows = support.flatten(1)
            prototypes, coefficients, bias = fit(support, pick_columns(F.embedding(rows, among_shots), rows))
            return (
                pick_columns(
                    products(prototypes, vectors).baddbmm_(coefficients, F.embedding(rows, with_queries)), queries
                )
                + bias[..., None]
            )

        query_count = task.way * (task.queries or len(pool) // len(pool.classes))
        score, values = score_directly, (query_count + len(labels)) * (len(labels) + asked.shape[1])
        if len(pool) <= min(MAX_TABLE_ROWS, 12 * query_count):
            with_queries = self.kernel(taught, asked)
            among_shots = with_queries if taught is asked else self.kernel(taught, taught)
            score, values = score_by_table, len(labels) * len(pool)
        size = max(1, 2**21 // values)
        return lambda support, queries: torch.cat(list(map(score, support.split(size), queries.split(size))))


def is_memorised(base: FeatureSet, gaussian: Gaussian) -> bool:
    """Whether the encoder was trained on all the base classes, which then look far easier than novel ones."""
    if base.validation is not None or HUB_NAME.fullmatch(base.backbone):
        return False
    return gaussian.collapse > COLLAPSED
