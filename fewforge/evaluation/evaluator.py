"""One method beside its baseline, on stored features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fewforge.backbones.class_names import name_vectors
from fewforge.errors import InputError, name_some
from fewforge.evaluation.episodes import EpisodeSampler, episode_row, score_episodes
from fewforge.evaluation.leaks import classes_among, encoder_classes
from fewforge.evaluation.runs import (
    Run,
    RunScore,
    check_shots,
    draw_run,
    run_row,
    runs_at_once,
    score_runs,
    split_mode,
    training_record,
)
from fewforge.evaluation.splits import ClassSplit, choose_split
from fewforge.features import FeatureSet, check_same_encoder
from fewforge.methods import GENERATOR_OF, check_method, make_method
from fewforge.methods.base import Task
from fewforge.utils.progress import progress
from fewforge.utils.seeding import derive_seed
from fewforge.utils.sharing import network_name


@dataclass
class Evaluation:
    """`by_source` is true by default, but in runs it follows the mode that the generators were trained in."""

    data: FeatureSet
    method: str = "auto"
    generators: Mapping[str, Any] | None = None
    split_file: Path | None = None
    by_source: bool | None = None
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
        own = self._generators_split()
        known = own.base
        if known.any() and self.split_file is None and self.data.novel is None:
            novel, validation = own.novel & ~encoder_classes(self.data), own.validation
            labels = self.data.labels
            return choose_split(replace(self.data, novel=novel[labels].numpy(), validation=validation[labels].numpy()))
        split = choose_split(self.data, self.split_file, seed=self.seed, run=run)
        if leaked := [self.data.classes[index] for index in (known & split.novel).nonzero()[:, 0]]:
            raise InputError(
                f"The model comes from another class split: it trained on the novel classes {name_some(leaked)}."
            )
        return split

    def in_episodes(self, way: int | None, shot: int, queries: int | None, episodes: int) -> dict[str, Any]:
        split, by_source = self.split(), self.by_source is not False
        pool = self.data.take(self.data.rows_of(split.novel.nonzero()[:, 0]))
        task = Task(len(pool.classes) if way is None else way, shot, queries, episodes, self.seed)
        sampler = EpisodeSampler(pool, task, by_source)
        methods = {
            name: make_method(name, self.generators, derive_seed(self.seed, 0)) for name in ("image-only", self.method)
        }
        if self.method != "image-only" and (split.base | split.validation).any():
            methods[self.method].learn_base(draw_run(self.data, split, 0, self.seed, by_source, 0).seen(self.data))
        scorers = {name: method.scorer(pool, task) for name, method in methods.items()}
        scores = score_episodes(sampler, scorers, progress(range(len(sampler)), "Episodes"))
        rows = [
            episode_row(name, task, own, None if name == "image-only" else scores["image-only"])
            for name, own in scores.items()
        ]
        return self._results(rows, split, by_source, episodes=episodes, queries=queries or "all")

    def in_runs(self, shot: int, count: int) -> dict[str, Any]:
        its = self._generators_run()
        by_source = self.by_source is not False if its is None else self.trained_on["by_source"]
        runs = [self._run(index, by_source, its) for index in range(count)]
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
        return self._results(rows, runs[0].split, by_source, runs=count)

    def _generators_split(self) -> ClassSplit:
        base, validation = (classes_among(self.data, self.trained_on.get(key, ())) for key in ("classes", "validation"))
        return ClassSplit(base, validation, ~base & ~validation)

    def _generators_run(self) -> Run | None:
        """The run that the generators were trained in, drawn again, or None if their training rows do not matter."""
        record, split = self.trained_on, self._generators_split()
        if not split.base.any():
            return None
        run = draw_run(self.data, split, record["run"], record["seed"], record["by_source"])
        found = training_record(self.data, run.train[split.base[self.data.labels[run.train]]])
        mode = split_mode(self.data, record["by_source"])
        if not any(key and key == record.get(name) for name, key in found.items()):
            problem = (
                "The model's generator was trained on classes of this file, and no rows of them are known to have been "
                "held out. Give the features that its video pipeline ran on, or leave out --generalized or --from."
            )
        elif self.by_source is not None and split_mode(self.data, self.by_source) != mode:
            problem = (
                f"The model's generator was trained on a split by {mode}, so its tests must be. Leave out --split-by."
            )
        else:
            return run
        uses_generator = self.method in GENERATOR_OF or (
            self.method == "auto" and "contrastive" in (self.generators or {})
        )
        if uses_generator:
            raise InputError(problem)
        return None

    def _run(self, index: int, by_source: bool, generators_run: Run | None) -> Run:
        run = draw_run(self.data, self.split(index), index, self.seed, by_source)
        if generators_run is None:
            return run
        # In the classes that the generators know, only the rows that they were spared are tested.
        seen = (run.split.base | run.split.validation)[self.data.labels]
        known = (~generators_run.split.novel)[self.data.labels]
        rows = torch.arange(len(self.data))
        tested = torch.where(known, torch.isin(rows, generators_run.seen_test), torch.isin(rows, run.seen_test))
        return replace(run, train=rows[seen & ~tested], seen_test=rows[seen & tested])

    def _results(
        self, rows: list[dict[str, Any]], split: ClassSplit, by_source: bool, **protocol: Any
    ) -> dict[str, Any]:
        settings = {
            "seed": self.seed,
            **protocol,
            "split_by": split_mode(self.data, by_source),
            "backbone": network_name(self.data.backbone) or "not recorded",
            "text_encoder": None if self.data.text is None else network_name(self.data.text_encoder) or "not recorded",
            "split": split.names(self.data),
        }
        return {"settings": settings, "results": rows}
