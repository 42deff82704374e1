"""The generalized protocol: runs that each draw a class split, test clips and shots, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.evaluation.splits import ClassSplit
from fewforge.features import FeatureSet
from fewforge.generators import mean_distance
from fewforge.methods.base import Head, Method
from fewforge.utils.files import digest
from fewforge.utils.seeding import derive_seed

TEST_SHARE = 0.2
MOST_RUNS_AT_ONCE = 5
VALUES_AT_ONCE = 2**26
ROWS_PER_PASS = 2048


@dataclass(frozen=True, eq=False)
class Run:
    """One division of a data set's rows.

    Attributes:
        train: The rows of seen classes that training may use.
        seen_test: The other rows of seen classes.
        novel: For each novel class, its rows in the order in which they become shots.
        sources: (N,) the source of every row in the data set. Splitting by clip, each row is its own.
    """

    index: int
    split: ClassSplit
    train: Tensor
    seen_test: Tensor
    novel: tuple[Tensor, ...]
    sources: Tensor

    def seen(self, data: FeatureSet) -> FeatureSet:
        """The training rows, with those of validation classes marked, and with sources only if the run heeds them."""
        marks = self.split.validation[data.labels].numpy()
        groups = data.groups if self.sources.max() + 1 < len(data) else None
        return replace(data, validation=marks if marks.any() else None, groups=groups).take(self.train)

    def fingerprint(self) -> str:
        """A key that changes with the part that any row plays."""
        parts = self.split.validation, self.train, self.seen_test, self.sources, *self.novel
        return digest([part.tolist() for part in parts])

    def for_validation(self, data: FeatureSet) -> "Run":
        """The run with its validation classes in the place of the novel ones."""
        base, validation, labels = self.split.base, self.split.validation, data.labels[self.train]
        novel = tuple(self.train[labels == label] for label in validation.nonzero()[:, 0])
        split = ClassSplit(base, torch.zeros_like(base), validation)
        return replace(self, split=split, train=self.train[base[labels]], novel=novel)

    def head_classes(self, data: FeatureSet, with_seen: bool) -> Tensor:
        """The data's class for each column of a classifier: any seen classes, and then the novel ones."""
        novel = data.labels[self.shots(1)]
        return torch.cat([data.labels[self.train].unique(), novel]) if with_seen else novel

    def test_rows(self, data: FeatureSet, shot: int, with_seen: bool) -> dict[str, Tensor]:
        """The test rows' `features`, their `labels` as columns of a classifier, and whether each is `novel`."""
        rows = torch.cat([self.seen_test, self.novel_test(shot)]) if with_seen else self.novel_test(shot)
        labels = data.labels[rows]
        columns = (labels[:, None] == self.head_classes(data, with_seen)).int().argmax(1)
        novel = {"novel": self.split.novel[labels]} if with_seen else {}
        return {"features": data.features[rows], "labels": columns} | novel

    def pool(self) -> Tensor:
        """All rows of novel classes, in the data set's order."""
        return torch.cat(self.novel).sort().values

    def shots(self, count: int) -> Tensor:
        return torch.cat([rows[:count] for rows in self.novel])

    def novel_test(self, count: int) -> Tensor:
        """The novel rows that share no source with the first `count` shots of their class."""
        rows = torch.cat(self.novel)
        return rows[~torch.isin(self.sources[rows], self.sources[self.shots(count)])]


def draw_run(
    data: FeatureSet, split: ClassSplit, index: int, seed: int, by_source: bool, test_share: float = TEST_SHARE
) -> Run:
    """Divide the rows for run `index`, holding out `test_share` of each seen class.

    Data that marks its own `test` rows has exactly those held out, whatever the share.
    """
    rng = np.random.default_rng(derive_seed(seed, "run", index))
    sources = data.sources if by_source else torch.arange(len(data))
    seen_classes = split.base | split.validation
    tested = np.zeros(int(sources.max()) + 1, bool)
    for label in seen_classes.nonzero()[:, 0].tolist():
        own, sizes = np.unique(sources[data.rows_by_class[label]].numpy(), return_counts=True)
        order = rng.permutation(len(own))[:-1]  # One source always stays for training.
        middles = sizes[order].cumsum() - sizes[order] / 2
        tested[own[order[middles < test_share * sizes.sum()]]] = True
    seen = seen_classes[data.labels]
    held_out = torch.from_numpy(tested)[sources] if data.test is None else torch.from_numpy(data.test)
    novel_rows = [data.rows_by_class[label] for label in split.novel.nonzero()[:, 0].tolist()]
    return Run(
        index,
        split,
        train=(seen & ~held_out).nonzero()[:, 0],
        seen_test=(seen & held_out).nonzero()[:, 0],
        novel=tuple(rows[rng.permutation(len(rows))] for rows in novel_rows),
        sources=sources,
    )


def split_mode(data: FeatureSet, by_source: bool) -> str:
    """What results record as `split_by`: `source` only if some rows do share one."""
    return "source" if by_source and len(data.sources.unique()) < len(data) else "clip"


def training_record(data: FeatureSet, rows: Tensor) -> dict[str, str | None]:
    """Keys for a network's training rows: by their features, and by their files, which a new extraction keeps."""
    files = None if data.digests is None else digest(sorted(data.digests[rows.numpy()].tolist()))
    return {"features": digest(data.fingerprint, rows.tolist()), "files": files}


def check_shots(data: FeatureSet, runs: Sequence[Run], shot: int) -> None:
    if shot < 1 or not runs:
        raise InputError("Shots and runs must each be at least 1.")
    for run in runs:
        if not len(run.train):
            raise InputError("The split has no seen classes. List some under `base`.")
        for rows in run.novel:
            if len(rows) <= shot:
                name = data.classes[int(data.labels[rows[0]])]
                raise InputError(f"Class {name} has {len(rows)} examples, but {shot} shots need {shot + 1}. Add some.")
        if not len(run.novel_test(shot)) or not len(run.seen_test):
            raise InputError(f"No test clips are left at {shot} shots. Add source videos, or use fewer shots.")


@dataclass(frozen=True)
class RunScore:
    """One method's accuracies in one run, in percent. `fsl` is among novel classes alone, and the rest among all."""

    seen: float
    novel: float
    fsl: float
    by_class: dict[str, float]
    mean_distance: float | None

    @property
    def harmonic(self) -> float:
        return harmonic_mean(self.seen, self.novel)


def runs_at_once(data: FeatureSet) -> int:
    """How many runs to score together, so that their copies of the features stay small."""
    return max(1, min(MOST_RUNS_AT_ONCE, VALUES_AT_ONCE // data.features.numel()))


def score_runs(
    data: FeatureSet, runs: Sequence[Run], methods: Sequence[Method], shots: Sequence[int]
) -> dict[int, list[RunScore]]:
    """Score one method, given as an instance for each run, at each shot count."""
    seen_sets = [run.seen(data) for run in runs]
    for method, seen in zip(methods, seen_sets, strict=True):
        method.learn_base(seen)
    fit_many = type(methods[0]).fit_many
    scores: dict[int, list[RunScore]] = {}
    for shot in shots:
        shot_sets = [data.take(run.shots(shot)) for run in runs]
        joint_heads = fit_many(list(zip(methods, shot_sets, seen_sets, strict=True)))
        novel_heads = fit_many([(method, examples, None) for method, examples in zip(methods, shot_sets, strict=True)])
        generated = [method.generated(examples) for method, examples in zip(methods, shot_sets, strict=True)]
        scores[shot] = list(map(partial(_score_run, data, shot), runs, joint_heads, novel_heads, generated))
    return scores


def _score_run(
    data: FeatureSet, shot: int, run: Run, joint: Head, novel_only: Head, generated: FeatureSet | None
) -> RunScore:
    def hits(head: Head, classes: Tensor, rows: Tensor) -> Tensor:
        answers = [head.scores(data.features[part]).argmax(1) for part in rows.split(ROWS_PER_PASS)]
        return classes[torch.cat(answers)] == data.labels[rows]

    classes, novel_classes = (run.head_classes(data, with_seen) for with_seen in (True, False))
    novel_test = run.novel_test(shot)
    labels = data.labels[novel_test]
    novel_hits = hits(joint, classes, novel_test)
    return RunScore(
        seen=_percent(hits(joint, classes, run.seen_test)),
        novel=_percent(novel_hits),
        fsl=_percent(hits(novel_only, novel_classes, novel_test)),
        by_class={
            str(data.classes[label]): _percent(novel_hits[labels == label]) for label in labels.unique().tolist()
        },
        mean_distance=mean_distance(generated, data.take(novel_test)) if generated else None,
    )


def harmonic_mean(seen: float, novel: float) -> float:
    """ProtoGAN's Eq. 5."""
    return 2 * seen * novel / (seen + novel) if seen + novel else 0.0


def _percent(hits: Tensor) -> float:
    return 100 * hits.sum().item() / len(hits)
