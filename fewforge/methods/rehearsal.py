"""Rehearsal: treat some base classes as novel, and choose there all that `auto` needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, Label
from fewforge.methods.experts import Taught, blend
from fewforge.methods.kernel import SHARPNESS, Kernel
from fewforge.methods.space import Gaussian
from fewforge.methods.weighting import Episode, class_terms
from fewforge.utils.seeding import random_stream

FOLDS = 3
MOST_HELD_CLASSES = 64
MOST_SEEN_CLASSES = 128
HELD_ROWS_PER_CLASS = 32
SEEN_EXAMPLES = 3000
QUERIES = 400
SHRINKAGES = (0.05, 0.2, 0.8, 3.0)
FLOORS = (0.02, 0.1, 0.5, 3.0)
TEXT_WEIGHTS = (0.0, 0.2, 0.4, 0.7, 1.0, 1.4, 2.0)
# Measured on the validation classes of three encoders trained from scratch: novel classes lie this much closer together
# than memorised ones, do best with this weight of text, and want this share of the shrinkage.
MEMORISED_SEPARATION = 0.55
MEMORISED_TEXT = 1.4
MEMORISED_SHRINKAGE = 0.25


@dataclass(frozen=True)
class Settings:
    """`text` and `learned` weigh what the ridge regression and the learned generator make of a shot's captions."""

    shrinkage: float = 3.0
    floor: float = 3.0
    text: float = 0.0
    learned: float = 0.0


def held_out_classes(base: FeatureSet) -> list[list[Label]]:
    """The validation classes if there are any, else each third in turn. Empty if there are too few classes."""
    filled = base.counts >= 3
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
    """Base rows, centred and reduced, with some classes held out.

    Args:
        learned: From (N, K, T) captions to the (N, d) features of a generator that never saw the held classes.
    """

    def __init__(
        self, base: FeatureSet, held: Sequence[Label], memorised: bool, learned: Callable[[Tensor], Tensor] | None
    ) -> None:
        is_held = torch.tensor([name in held for name in base.classes])[base.labels]
        self.rng = random_stream("rehearsal", list(held))
        self.gaussian = Gaussian(base.take((~is_held).nonzero()[:, 0]))
        novel = base.take(is_held.nonzero()[:, 0])
        offsets = (novel.class_means() - self.gaussian.centre)[novel.labels]
        novel = replace(novel, features=novel.features - (1 - MEMORISED_SEPARATION) * offsets) if memorised else novel
        rows = [own[torch.randperm(len(own), generator=self.rng)] for own in novel.rows_by_class]
        self.all_novel, self.novel = novel, novel.take(torch.cat([own[:HELD_ROWS_PER_CLASS] for own in rows]))
        self.learned, self.memorised = learned, memorised
        self.seen_to_novel = min(len(self.gaussian.rows.classes), MOST_SEEN_CLASSES) / len(novel.classes)
        self.suggested = self._suggestions(self.novel)
        self.trials = [self._trial(1, 12), self._trial(4, 6)]

    def _suggestions(self, rows: FeatureSet) -> Tensor:
        """(2, N, d) from the ridge regression and from the learned generator."""
        if rows.text is None:
            return torch.zeros(2, *rows.features.shape)
        return torch.stack(
            [
                self.gaussian.from_text(rows.text),
                self.learned(rows.text) if self.learned else torch.zeros_like(rows.features),
            ]
        )

    def _support(self, rows: FeatureSet, shots: Tensor) -> tuple[Tensor, Tensor]:
        """Rows with (C,) shots a class, in class order, and the (N,) mask of the rows that may be their queries."""
        counts = shots.minimum(rows.counts - 1).tolist()
        support = torch.cat(
            [
                own[torch.randperm(len(own), generator=self.rng)[:count]]
                for own, count in zip(rows.rows_by_class, counts, strict=True)
            ]
        )
        return support, ~torch.isin(rows.sources, rows.sources[support])

    def _trial(self, shot: int, episodes: int) -> tuple[int, Tensor, Tensor]:
        """(episodes * C, N) averaging weights and (episodes, N) query masks."""
        rows, means, masks = self.novel, [], []
        for _ in range(episodes):
            support, mask = self._support(rows, torch.full_like(rows.counts, shot))
            members = torch.zeros(len(rows.classes), len(rows)).index_put_(
                (rows.labels[support], support), torch.ones(())
            )
            means.append(members / members.sum(1, keepdim=True))
            masks.append(mask)
        return shot, torch.cat(means).to_sparse(), torch.stack(masks)

    def merit(self, settings: Settings) -> float:
        """The mean of 1 / rank ** 2 of the true class under the prototypes alone, which is steadier than accuracy."""
        projection = self.gaussian.projection(settings.shrinkage, settings.floor)
        vectors = F.normalize(fast_linear(self.novel.features - self.gaussian.centre, projection), dim=1)
        hints = hint_vectors(self.suggested, projection, settings)
        total = 0.0
        for shot, means, masks in self.trials:
            scores = fast_linear(F.normalize(means @ blend(vectors, hints, shot), dim=1), vectors).unflatten(
                0, (len(masks), -1)
            )
            true = scores.gather(1, self.novel.labels.expand(len(masks), 1, -1))
            ranks = (scores >= true).view(torch.uint8).sum(1, dtype=torch.uint8)[masks]
            total += float(ranks.float().pow(-2).sum() / max(1, len(ranks)))
        return total

    def episodes(self, settings: Settings, with_seen: bool, shots: Sequence[int]) -> Iterator[Episode]:
        """One episode for each shot count, where 0 mixes counts. `with_seen` adds the other base classes as answers."""
        gaussian, novel, tests = self.gaussian, self.novel, None
        if with_seen:  # The space must not have learned from the seen queries, or they would look too easy.
            known, tests = self._hold_out_rows(gaussian.rows)
            gaussian, novel = Gaussian(known), self.all_novel
        projection = gaussian.projection(settings.shrinkage, settings.floor)

        def embedded(rows: FeatureSet) -> FeatureSet:
            vectors = fast_linear(rows.features - gaussian.centre, projection)
            return replace(rows, features=F.normalize(vectors, dim=1), text=None)

        known, hints = embedded(gaussian.rows), hint_vectors(self._suggestions(novel), projection, settings)
        kernel = Kernel.learn(known, torch.tensor(SHARPNESS))
        novel, seen, first = embedded(novel), None, 0
        if tests is not None:
            seen, first = Taught(known, kernel, SEEN_EXAMPLES), len(known.classes)
            tests = embedded(tests.take(torch.randperm(len(tests), generator=self.rng)[: 2 * QUERIES]))
            test_targets = torch.tensor([known.classes.index(name) for name in tests.classes])[tests.labels]
        for shot in shots:
            mixed = 2 ** torch.randint(4, novel.counts.shape, generator=self.rng)
            support, allowed = self._support(novel, torch.full_like(mixed, shot) if shot else mixed)
            queries = allowed.nonzero()[torch.randperm(int(allowed.sum()), generator=self.rng)[:QUERIES], 0]
            if not len(queries):
                continue
            taught = Taught(novel.take(support), kernel, len(support), hints[support])
            vectors, targets, counts = novel.features[queries], novel.labels[queries] + first, taught.counts
            if tests is not None:
                picked = torch.randperm(len(tests), generator=self.rng)[:QUERIES]
                vectors, targets = (
                    torch.cat([tests.features[picked], vectors]),
                    torch.cat([test_targets[picked], targets]),
                )
                counts = torch.cat([known.counts, counts])
            experts, examples = taught.experts(seen)
            scores = experts.scores(vectors, kernel(kernel.points(vectors), examples))
            yield Episode(scores, class_terms(counts, first), targets, first)

    def _hold_out_rows(self, rows: FeatureSet) -> tuple[FeatureSet, FeatureSet]:
        """Keep a sixth of each class's sources as seen queries, of at most `MOST_SEEN_CLASSES` classes."""
        rows = rows.take(rows.rows_of(torch.randperm(len(rows.classes), generator=self.rng)[:MOST_SEEN_CLASSES]))
        tested = torch.zeros(len(rows), dtype=torch.bool)
        for own in rows.rows_by_class:
            sources = rows.sources[own].unique()
            chosen = sources[torch.randperm(len(sources), generator=self.rng)[: (len(sources) + 4) // 6]]
            tested[own] = torch.isin(rows.sources[own], chosen)
        if not tested.any():
            tested[torch.stack([own[0] for own in rows.rows_by_class])] = True
            return rows, rows.take(tested.nonzero()[:, 0])
        return rows.take((~tested).nonzero()[:, 0]), rows.take(tested.nonzero()[:, 0])


def hint_vectors(suggested: Tensor, projection: Tensor, settings: Settings) -> Tensor:
    """(2, N, d) suggested features to (N, d) weighted directions in the space."""
    if not (settings.text or settings.learned):
        return torch.zeros(suggested.shape[1], len(projection))
    directions = F.normalize(fast_linear(suggested, projection), dim=2)
    return settings.text * directions[0] + settings.learned * directions[1]


def choose_settings(folds: Sequence[Fold], use_text: bool) -> Settings:
    """Choose the space, then the weights of text. Text that does not help gets none."""

    def best(candidates: Sequence[Settings]) -> Settings:
        return max(candidates, key=lambda settings: sum(fold.merit(settings) for fold in folds))

    settings = best([Settings(shrinkage, floor) for shrinkage, floor in product(SHRINKAGES[::-1], FLOORS[::-1])])
    if use_text and all(fold.suggested[0].any() for fold in folds):
        shares = (0.0, 0.5, 1.0) if all(fold.learned for fold in folds) else (0.0,)
        settings = best(
            [
                replace(settings, text=weight * (1 - share), learned=weight * share)
                for weight, share in product(TEXT_WEIGHTS, shares)
            ]
        )
    if folds[0].memorised:
        total = settings.text + settings.learned
        more = (total + MEMORISED_TEXT) / 2 / total if total else 0
        return Settings(
            settings.shrinkage * MEMORISED_SHRINKAGE, settings.floor, settings.text * more, settings.learned * more
        )
    return settings
