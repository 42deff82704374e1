"""The generalized protocol: runs that each draw a class split, test clips and shots, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.evaluation.episodes import interval
from fewforge.evaluation.splits import ClassSplit
from fewforge.features import FeatureSet
from fewforge.generators import mean_distance
from fewforge.methods.base import Head, Method
from fewforge.utils.files import digest
from fewforge.utils.seeding import derive_seed

BY_CLASS_RUNS = 10  # As in ProtoGAN's Figure 2.
METRICS = ("seen", "novel", "harmonic", "fsl")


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

    def shots(self, count: int) -> Tensor:
        return torch.cat([rows[:count] for rows in self.novel])

    def novel_test(self, count: int) -> Tensor:
        """The novel rows that share no source with the first `count` shots of their class."""
        rows = torch.cat(self.novel)
        return rows[~torch.isin(self.sources[rows], self.sources[self.shots(count)])]


def draw_run(
    data: FeatureSet, split: ClassSplit, index: int, seed: int, by_source: bool, test_share: float = 0.2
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
    """One method's accuracies in one run, in percent: `METRICS`, and each novel class's among all classes."""

    metrics: list[float]
    by_class: dict[str, float]
    mean_distance: float | None


def runs_at_once(data: FeatureSet) -> int:
    """How many runs to score together, so that their copies of the features stay small."""
    return max(1, min(5, 2**26 // data.features.numel()))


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
        answers = [head.scores(data.features[part]).argmax(1) for part in rows.split(2048)]
        return classes[torch.cat(answers)] == data.labels[rows]

    novel_classes, novel_test = data.labels[run.shots(1)], run.novel_test(shot)
    classes, labels = torch.cat([data.labels[run.train].unique(), novel_classes]), data.labels[novel_test]
    novel_hits = hits(joint, classes, novel_test)
    seen, novel = _percent(hits(joint, classes, run.seen_test)), _percent(novel_hits)
    return RunScore(
        [seen, novel, harmonic_mean(seen, novel), _percent(hits(novel_only, novel_classes, novel_test))],
        {str(data.classes[label]): _percent(novel_hits[labels == label]) for label in labels.unique().tolist()},
        mean_distance(generated, data.take(novel_test)) if generated else None,
    )


def harmonic_mean(seen: float, novel: float) -> float:
    """ProtoGAN's Eq. 5."""
    return 2 * seen * novel / (seen + novel) if seen + novel else 0.0


def run_row(
    method: str, shot: int, scores: Sequence[RunScore], baseline: Sequence[RunScore] | None = None
) -> dict[str, Any]:
    """A results row over runs, with the paired difference in harmonic mean from the baseline's."""
    row: dict[str, Any] = {"method": method, "shot": shot}
    columns = _columns(scores)
    for key, values in columns.items():
        row[key], row[f"{key}_std"] = round(values.mean().item(), 3), round(values.std(correction=0).item(), 3)
    if baseline is not None:
        gain = columns["harmonic"] - _columns(baseline)["harmonic"]
        row["gain"], row["gain_ci95"] = round(gain.mean().item(), 3), round(interval(gain), 3)
    if distances := [score.mean_distance for score in scores if score.mean_distance is not None]:
        row["mean_distance"] = round(fmean(distances), 4)
    first = scores[:BY_CLASS_RUNS]
    names = sorted({name for score in first for name in score.by_class})
    row["by_class"] = {name: round(fmean(s.by_class[name] for s in first if name in s.by_class), 1) for name in names}
    return row


def _columns(scores: Sequence[RunScore]) -> Mapping[str, Tensor]:
    return dict(zip(METRICS, torch.tensor([score.metrics for score in scores], dtype=torch.float64).T, strict=True))


def _percent(hits: Tensor) -> float:
    return 100 * hits.sum().item() / len(hits)
