"""The one evaluator: it scores every method on the same episodes or runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fewforge.backbones.class_names import name_vectors
from fewforge.evaluation.episodes import EpisodeSampler
from fewforge.evaluation.results import EpisodeRow, Row, RunRow
from fewforge.evaluation.runs import Run, RunScore, check_shots, runs_at_once, score_runs, split_mode
from fewforge.evaluation.trials import Trial
from fewforge.features import FeatureSet
from fewforge.methods import is_published
from fewforge.methods.base import Method, Task
from fewforge.utils import ranks
from fewforge.utils.progress import progress
from fewforge.utils.sharing import network_name, without_paths


@dataclass(frozen=True)
class Protocol:
    """What is scored. A trial may have shots and ways of its own.

    Attributes:
        generalized: Runs that score seen and novel classes together, as ProtoGAN does. Otherwise, episodes.
        ways: Classes per episode. None takes all novel classes.
        queries: Queries per class. None takes all remaining rows.
        by_source: Whether a query never shares its source with a shot of its class.
    """

    generalized: bool
    shots: Sequence[int]
    ways: Sequence[int | None] = (None,)
    queries: int | None = None
    episodes: int = 600
    by_source: bool = True
    seed: int = 0

    @property
    def baseline(self) -> str:
        return "base-balanced" if self.generalized else "image-only"

    def tasks(self, run: Run, trials: Sequence[Trial]) -> list[Task]:
        """The tasks of these trials. Of several ways, those past the number of novel classes are left out."""
        novel, tasks = len(run.novel), []
        for trial in trials:
            ways = trial.ways or self.ways
            for way in (novel if way is None else way for way in ways):
                if way <= novel or len(ways) == 1:
                    shots = trial.shots or self.shots
                    tasks += [Task(way, shot, self.queries, self.episodes, self.seed + run.index) for shot in shots]
        return list(dict.fromkeys(tasks))

    def check(self, data: FeatureSet, runs: Sequence[Run], trials: Sequence[Trial]) -> None:
        """Refuse data with too few classes, rows or sources. Its labels and groups are enough for that."""
        if self.generalized:
            for shot in {shot for trial in trials for shot in trial.shots or self.shots}:
                check_shots(data, runs, shot)
            return
        pool = data.take(runs[0].pool())
        for task in self.tasks(runs[0], trials):  # A first episode shows whether the shots leave a group to query.
            EpisodeSampler(pool, replace(task, episodes=min(1, task.episodes)), self.by_source)[0]


Cells = dict[tuple[int | None, Any], Row]
"""Rows by their trial's position, and by their shots or task."""


class EpisodeJob(NamedTuple):
    """Every `shares`-th batch of a task's episodes in one run, starting with the batch `share`."""

    run: Run
    task: Task
    share: int
    shares: int


class RunJob(NamedTuple):
    """One trial, by its position, in several runs."""

    trial: int
    runs: Sequence[Run]


class Evaluator:
    """
    Args:
        build: Makes a trial's method for a run.
    """

    def __init__(
        self,
        data: FeatureSet,
        runs: Sequence[Run],
        trials: Sequence[Trial],
        protocol: Protocol,
        build: Callable[[Trial, Run], Method],
    ) -> None:
        protocol.check(data, runs, trials)
        if not all(is_published(trial.spec) for trial in trials):
            data = replace(data, name_vectors=name_vectors(data.views, data.classes, data.descriptions))
        self.data, self.runs, self.trials, self.protocol, self.build = data, runs, trials, protocol, build
        self._prepared: dict[int, list[tuple[Method, FeatureSet]]] = {}

    def rows(self, shared: bool = False) -> list[Row]:
        """One row per trial and task. If `shared`, every rank calls this, and they share out the work."""
        usual = Trial(self.protocol.baseline)
        baseline = self.trials.index(usual) if usual in self.trials else None
        cells = self._run_rows(shared) if self.protocol.generalized else self._episode_rows(shared)
        rows = [
            row.beside(cells[baseline, task]) if trial != baseline and (baseline, task) in cells else row
            for (trial, task), row in cells.items()
        ]
        return sorted(rows, key=lambda row: (row.variant is not None, -getattr(row, "way", 0), row.shot))

    def settings(self) -> dict[str, Any]:
        """What a reader needs in order to judge the rows."""
        data, protocol = self.data, self.protocol
        episodes = {} if protocol.generalized else {"episodes": protocol.episodes, "queries": protocol.queries or "all"}
        return {
            "seed": protocol.seed,
            "runs": len(self.runs),
            **episodes,
            "split_by": split_mode(data, protocol.by_source),
            "backbone": network_name(data.backbone) or "not recorded",
            "preprocessing": without_paths(data.recipe),
            "text_encoder": None if data.text is None else network_name(data.text_encoder) or "not recorded",
            "captions": None if data.text is None else data.text.shape[1],
            "rows": len(data),
            "width": data.width,
            "split": self.runs[0].split.names(data),
        }

    def _run_rows(self, shared: bool) -> Cells:
        size = runs_at_once(self.data)
        stacks = [self.runs[start : start + size] for start in range(0, len(self.runs), size)]
        jobs = [RunJob(trial, runs) for trial in range(len(self.trials)) for runs in stacks]
        scores: dict[tuple[int, int], list[RunScore]] = defaultdict(list)
        for job, by_shot in zip(jobs, _work(self._score_runs, jobs, shared), strict=True):
            for shot, own in by_shot.items():
                scores[job.trial, shot] += own
        return {(trial, shot): RunRow.of(self.trials[trial], shot, own) for (trial, shot), own in scores.items()}

    def _score_runs(self, job: RunJob) -> dict[int, list[RunScore]]:
        trial = self.trials[job.trial]
        methods = [self.build(trial, run) for run in job.runs]
        return score_runs(self.data, job.runs, methods, trial.shots or self.protocol.shots)

    def _episode_rows(self, shared: bool) -> Cells:
        shares = ranks.world_size() if shared else 1
        jobs = [
            EpisodeJob(run, task, share, shares)
            for run in self.runs
            for task in self.protocol.tasks(run, self.trials)
            for share in range(shares)
        ]
        # The (E, 3) accuracies by trial and task, then by run, then by batch of episodes.
        scores: dict[tuple[int, Task], dict[int, dict[int, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        for job, by_trial in zip(jobs, _work(self._score_episodes, jobs, shared), strict=True):
            for trial, by_batch in by_trial.items():
                scores[trial, replace(job.task, seed=0)][job.run.index] |= by_batch
        cells: Cells = {}
        for trial, task in sorted(scores, key=lambda key: key[0]):
            by_run = [torch.cat([own[batch] for batch in sorted(own)]) for own in scores[trial, task].values()]
            cells[trial, task] = EpisodeRow.of(self.trials[trial], task, by_run)
        return cells

    def _score_episodes(self, job: EpisodeJob) -> dict[int, dict[int, Tensor]]:
        prepared = self._prepare(job.run)
        scorers = {
            trial: method.scorer(pool, job.task)
            for trial, (method, pool) in enumerate(prepared)
            if job.task in self.protocol.tasks(job.run, [self.trials[trial]])
        }
        sampler = EpisodeSampler(prepared[0][1], job.task, self.protocol.by_source)
        scores: dict[int, dict[int, Tensor]] = {trial: {} for trial in scorers}
        for batch in range(job.share, len(sampler), job.shares):
            episodes = sampler[batch]
            for trial, scorer in scorers.items():
                scores[trial][batch] = episodes.accuracies(scorer)
        return scores

    def _prepare(self, run: Run) -> list[tuple[Method, FeatureSet]]:
        """Each trial's method after its base classes, and the novel rows with the captions that it may use."""
        if run.index not in self._prepared:
            pool, base, prepared = self.data.take(run.pool()), cache(lambda: run.seen(self.data)), []
            for trial in self.trials:
                method = self.build(trial, run)
                if len(run.train) and not method.ignores_base:
                    method.learn_base(base())
                text = pool.text[:, : trial.captions] if trial.captions and pool.text is not None else None
                prepared.append((method, pool if text is None else replace(pool, text=text)))
            self._prepared = {run.index: prepared}
        return self._prepared[run.index]


def _work(score: Callable[[Any], Any], jobs: Sequence[Any], shared: bool) -> list[Any]:
    def work(own: Sequence[Any]) -> list[Any]:
        return [score(job) for job in (own if ranks.rank() else progress(own, "Scoring"))]

    return ranks.shared_out(work, jobs) if shared else work(jobs)
