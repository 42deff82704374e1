"""One method beside its baseline, on stored features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fewforge.backbones.class_names import name_vectors
from fewforge.errors import InputError, name_some
from fewforge.evaluation.episodes import EpisodeSampler, episode_row, score_episodes
from fewforge.evaluation.runs import Run, RunScore, check_shots, draw_run, run_row, runs_at_once, score_runs
from fewforge.evaluation.splits import ClassSplit, choose_split
from fewforge.features import FeatureSet, check_same_encoder
from fewforge.methods import check_method, make_method
from fewforge.methods.base import Task
from fewforge.utils.progress import progress
from fewforge.utils.seeding import derive_seed


@dataclass
class Evaluation:
    data: FeatureSet
    method: str = "auto"
    generators: Mapping[str, Any] | None = None
    split_file: Path | None = None
    by_source: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        check_method(self.method, self.generators or {})
        self.trained_on: dict[str, Any] = next((network.provenance for network in (self.generators or {}).values()), {})
        check_same_encoder(self.trained_on.get("backbone"), self.data.backbone)
        check_same_encoder(self.trained_on.get("text_encoder"), self.data.text_encoder)
        if self.trained_on.get("width", self.data.width) != self.data.width:  # Pipelines leave out inner layers.
            self.data = self.data.outputs()
        if self.method == "auto":
            names = name_vectors(self.data.views, self.data.classes, self.data.descriptions)
            self.data = replace(self.data, name_vectors=names)
        if (width := self.trained_on.get("width", self.data.width)) != self.data.width:
            raise InputError(
                f"The model takes {width}-wide features, but the file has {self.data.width}-wide ones. Extract again."
            )

    def split(self, run: int = 0) -> ClassSplit:
        """No class that a generator trained on may be novel."""
        trained = set(map(str, self.trained_on.get("classes", ())))
        known = torch.tensor([str(name) in trained for name in self.data.classes])
        if known.any() and self.split_file is None and self.data.novel is None:
            return choose_split(replace(self.data, novel=(~known)[self.data.labels].numpy()))
        split = choose_split(self.data, self.split_file, seed=self.seed, run=run)
        if leaked := [self.data.classes[index] for index in (known & split.novel).nonzero()[:, 0]]:
            raise InputError(
                f"The model comes from another class split: it trained on the novel classes {name_some(leaked)}."
            )
        return split

    def in_episodes(self, way: int | None, shot: int, queries: int | None, episodes: int) -> dict[str, Any]:
        split = self.split()
        pool = self.data.take(self.data.rows_of(split.novel.nonzero()[:, 0]))
        task = Task(len(pool.classes) if way is None else way, shot, queries, episodes, self.seed)
        sampler = EpisodeSampler(pool, task, self.by_source)
        methods = {
            name: make_method(name, self.generators, derive_seed(self.seed, 0)) for name in ("image-only", self.method)
        }
        if self.method != "image-only" and (split.base | split.validation).any():
            methods[self.method].learn_base(draw_run(self.data, split, 0, self.seed, self.by_source, 0).seen(self.data))
        scorers = {name: method.scorer(pool, task) for name, method in methods.items()}
        scores = score_episodes(sampler, scorers, progress(range(len(sampler)), "Episodes"))
        rows = [
            episode_row(name, task, own, None if name == "image-only" else scores["image-only"])
            for name, own in scores.items()
        ]
        return self._results(rows, split, episodes=episodes, queries=queries or "all")

    def in_runs(self, shot: int, count: int) -> dict[str, Any]:
        runs = [self._run(index) for index in range(count)]
        check_shots(self.data, runs, shot)
        scores: dict[str, list[RunScore]] = {name: [] for name in ("base-balanced", self.method)}
        size = runs_at_once(self.data)
        for start in progress(range(0, count, size), "Runs"):
            for name, own in scores.items():
                stack = runs[start : start + size]
                methods = [make_method(name, self.generators, derive_seed(self.seed, run.index)) for run in stack]
                own += score_runs(self.data, stack, methods, [shot])[shot]
        rows = [
            run_row(name, shot, own, None if name == "base-balanced" else scores["base-balanced"])
            for name, own in scores.items()
        ]
        return self._results(rows, runs[0].split, runs=count)

    def _run(self, index: int) -> Run:
        split = self.split(index)
        run = draw_run(self.data, split, index, self.seed, self.by_source)
        if not self.trained_on:
            return run
        # The generator has seen its run's training clips, so those stay out of every test.
        its = draw_run(self.data, split, self.trained_on["run"], self.trained_on["seed"], self.by_source)
        return replace(run, train=its.train, seen_test=its.seen_test)

    def _results(self, rows: list[dict[str, Any]], split: ClassSplit, **protocol: Any) -> dict[str, Any]:
        settings = {
            "seed": self.seed,
            **protocol,
            "split_by": "source" if self.by_source and self.data.groups is not None else "clip",
            "backbone": self.data.backbone or "not recorded",
            "text_encoder": None if self.data.text is None else self.data.text_encoder or "not recorded",
            "split": split.names(self.data),
        }
        return {"settings": settings, "results": rows}
