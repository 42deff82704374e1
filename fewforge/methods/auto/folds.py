"""Base classes with some of them treated as novel, where `auto` tries out its settings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, Label
from fewforge.methods.auto.captions import Generate
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.regression import count_offsets
from fewforge.methods.auto.scores import Support
from fewforge.methods.auto.weights import Episode, class_terms
from fewforge.methods.auto.whitening import Choices, Whitening
from fewforge.utils.seeding import random_stream

FOLDS = 3
LEAST_ROWS_PER_CLASS = 3
MOST_HELD_CLASSES = 64
MOST_SEEN_CLASSES = 128
HELD_ROWS_PER_CLASS = 32
SEEN_POINTS = 3000
SEEN_QUERY_SHARE = 1 / 6
QUERIES = 400
# The shots and the number of episodes on which choices are compared.
TRIALS = ((1, 12), (4, 6))
MIXED_SHOTS = torch.tensor([1, 2, 4, 8])
# Measured on the validation classes of three encoders trained from scratch: novel classes lie this much closer
# together than the classes that the encoder has memorised.
MEMORISED_SEPARATION = 0.55


def held_out_classes(base: FeatureSet) -> list[list[Label]]:
    """The validation classes if there are any, else each third in turn. Empty if there are too few classes."""
    filled = base.counts >= LEAST_ROWS_PER_CLASS
    if base.validation is not None:
        marked = base.class_means(torch.from_numpy(base.validation).float()[:, None])[:, 0] > 0
        if (marked & filled).sum() >= 3 and (~marked).sum() >= 2:
            return [[base.classes[index] for index in (marked & filled).nonzero()[:MOST_HELD_CLASSES, 0]]]
    usable = filled.nonzero()[:, 0]
    if len(usable) < 2 * FOLDS:
        return []
    usable = usable[torch.randperm(len(usable), generator=random_stream("rehearsal folds"))]
    return [[base.classes[index] for index in usable[fold::FOLDS][:MOST_HELD_CLASSES]] for fold in range(FOLDS)]


class Fold:
    """Base rows, of which those of the `held` classes play the novel ones.

    Args:
        generator: A trained generator that never saw the held classes, if there is one.
    """

    def __init__(self, base: FeatureSet, held: Sequence[Label], memorised: bool, generator: Generate | None) -> None:
        is_held = torch.tensor([name in held for name in base.classes])[base.labels]
        self.rng = random_stream("rehearsal", list(held))
        self.whitening = Whitening(base.take((~is_held).nonzero()[:, 0]), generator)
        novel = base.take(is_held.nonzero()[:, 0])
        if memorised:
            offsets = (novel.class_means() - self.whitening.gaussian.centre)[novel.labels]
            novel = replace(novel, features=novel.features - (1 - MEMORISED_SEPARATION) * offsets)
        self.all_novel = novel
        self.seen_per_novel = min(len(self.whitening.rows.classes), MOST_SEEN_CLASSES) / len(novel.classes)
        self.novel = novel.take(torch.cat([self._pick(own, HELD_ROWS_PER_CLASS) for own in novel.rows_by_class]))
        self.generated = self.whitening.generated(self.novel.text)
        self.trials = [(shot, *self._trial(shot, episodes)) for shot, episodes in TRIALS]

    def merit(self, choices: Choices) -> float:
        """The mean of 1 / rank ** 2 of the true class under the prototypes alone, which is steadier than accuracy."""
        setting, total = self.whitening.setting(choices, self.generated), 0.0
        points = setting.space(self.novel.features)
        for shot, averaging, asked in self.trials:
            prototypes = F.normalize(averaging @ setting.taught(points, self.novel.text, shot), dim=1)
            scores = fast_linear(prototypes, points).unflatten(0, (len(asked), -1))
            true = scores.gather(1, self.novel.labels.expand(len(asked), 1, -1))
            ranks = (scores >= true).view(torch.uint8).sum(1, dtype=torch.uint8)[asked]
            total += float(ranks.float().pow(-2).sum() / max(1, len(ranks)))
        return total

    def episodes(
        self, choices: Choices, defaults: Defaults, with_seen: bool, shots: Sequence[int | None]
    ) -> Iterator[Episode]:
        """One episode per shot count, where None mixes counts. `with_seen` adds the other base classes as answers."""
        whitening, novel, seen = self.whitening, self.novel, None
        seen_counts = seen_targets = torch.empty(0, dtype=torch.long)
        seen_queries = novel.features[:0]
        if with_seen:  # The space must not have learned from the seen queries, or they would look too easy.
            known, tests = self._divide_seen_rows()
            whitening, novel = Whitening(known, whitening.generator), self.all_novel
            seen_counts, seen_queries = known.counts, tests.features
            seen_targets = torch.tensor([known.classes.index(name) for name in tests.classes])[tests.labels]
        setting = whitening.setting(choices)
        if with_seen:
            seen = Support(setting, whitening.rows, SEEN_POINTS, counts=None)
        for shot in shots:
            mixed = MIXED_SHOTS[torch.randint(len(MIXED_SHOTS), novel.counts.shape, generator=self.rng)]
            rows, allowed = self._draw_shots(novel, torch.full_like(mixed, shot) if shot else mixed)
            asked = self._pick(allowed.nonzero()[:, 0], QUERIES)
            if not len(asked):
                continue
            asked_seen, taught = self._pick(torch.arange(len(seen_targets)), QUERIES), novel.take(rows)
            queries = setting.space(torch.cat([seen_queries[asked_seen], novel.features[asked]]))
            targets = torch.cat([seen_targets[asked_seen], novel.labels[asked] + len(seen_counts)])
            counts = torch.cat([seen_counts, taught.counts])
            support = Support(setting, taught, len(taught), taught.counts, seen)
            similarities = setting.kernel(queries, support.regression.points)
            scores = support.scores(count_offsets(counts, defaults)).each(queries, similarities)
            yield Episode.of(scores, class_terms(counts, len(seen_counts)), targets, len(seen_counts))

    def _pick(self, values: Tensor, count: int) -> Tensor:
        return values[torch.randperm(len(values), generator=self.rng)[:count]]

    def _draw_shots(self, rows: FeatureSet, shots: Tensor) -> tuple[Tensor, Tensor]:
        """Rows with (C,) shots per class, in class order, and the (N,) mask of the rows that may be their queries."""
        counts = shots.minimum(rows.counts - 1).clamp(min=1).tolist()
        drawn = torch.cat([self._pick(own, count) for own, count in zip(rows.rows_by_class, counts, strict=True)])
        return drawn, ~torch.isin(rows.sources, rows.sources[drawn])

    def _trial(self, shot: int, episodes: int) -> tuple[Tensor, Tensor]:
        """The (episodes * C, N) weights that average each class's shots, and the (episodes, N) masks of the queries."""
        rows, averaging, masks = self.novel, [], []
        for _ in range(episodes):
            drawn, mask = self._draw_shots(rows, torch.full_like(rows.counts, shot))
            members = torch.zeros(len(rows.classes), len(rows))
            members[rows.labels[drawn], drawn] = 1
            averaging.append(members / members.sum(1, keepdim=True))
            masks.append(mask)
        return torch.cat(averaging).to_sparse(), torch.stack(masks)

    def _divide_seen_rows(self) -> tuple[FeatureSet, FeatureSet]:
        """Rows to learn from, and queries from other sources, of at most `MOST_SEEN_CLASSES` classes."""
        rows = self.whitening.rows
        rows = rows.take(rows.rows_of(self._pick(torch.arange(len(rows.classes)), MOST_SEEN_CLASSES)))
        asked = torch.zeros(len(rows), dtype=torch.bool)
        for own in rows.rows_by_class:
            sources = rows.sources[own].unique()
            asked[own] = torch.isin(
                rows.sources[own], self._pick(sources, math.ceil((len(sources) - 1) * SEEN_QUERY_SHARE))
            )
        if not asked.any():  # Each class has one source, so queries can only come from what was learned.
            return rows, rows
        return rows.take((~asked).nonzero()[:, 0]), rows.take(asked.nonzero()[:, 0])
