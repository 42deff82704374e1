"""One method beside its baseline on stored features, perhaps with the generators of a pipeline's model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from fewforge.errors import InputError, name_some
from fewforge.evaluation.evaluator import Evaluator, Protocol
from fewforge.evaluation.leaks import classes_among, encoder_classes
from fewforge.evaluation.results import Results
from fewforge.evaluation.runs import Run, draw_run, split_mode, training_record
from fewforge.evaluation.splits import ClassSplit, choose_split
from fewforge.evaluation.trials import Trial
from fewforge.features import FeatureSet, check_same_encoder
from fewforge.methods import check_method, stage_of
from fewforge.methods.base import Method
from fewforge.utils.plugins import is_plugin
from fewforge.utils.seeding import derive_seed


@dataclass
class StoredFeatures:
    """Draws runs that test nothing which the generators were trained on, and hands them to the evaluator.

    `by_source` is true by default, but in runs it follows the mode that the generators were trained in.
    """

    data: FeatureSet
    method: str = "auto"
    generators: Mapping[str, Any] = field(default_factory=dict)
    split_file: Path | None = None
    by_source: bool | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_method(self.method, self.generators)
        self.trained_on: dict[str, Any] = next((network.provenance for network in self.generators.values()), {})
        check_same_encoder(self.trained_on.get("backbone"), self.data.backbone)
        check_same_encoder(self.trained_on.get("text_encoder"), self.data.text_encoder)
        if self.trained_on.get("width", self.data.width) != self.data.width:  # Pipelines leave out inner layers.
            self.data = self.data.outputs()
        if (width := self.trained_on.get("width", self.data.width)) != self.data.width:
            raise InputError(
                f"The model takes {width}-wide features, but the file has {self.data.width}-wide ones. Extract again."
            )

    def in_episodes(self, way: int | None, shot: int, queries: int | None, episodes: int) -> Results:
        by_source = self.by_source is not False
        run = draw_run(self.data, self.split(), 0, self.seed, by_source, test_share=0)
        return self._evaluate([run], Protocol(False, [shot], [way], queries, episodes, by_source, self.seed))

    def in_runs(self, shot: int, count: int) -> Results:
        its = self._generators_run()
        by_source = self.by_source is not False if its is None else self.trained_on["by_source"]
        runs = [self._run(index, by_source, its) for index in range(count)]
        return self._evaluate(runs, Protocol(True, [shot], by_source=by_source, seed=self.seed))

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
                f"The model comes from another class split: it trained on the novel classes {name_some(leaked)}. "
                "Use the model's own split."
            )
        return split

    def _evaluate(self, runs: list[Run], protocol: Protocol) -> Results:
        def build(trial: Trial, run: Run) -> Method:
            return trial.build(self.generators, not protocol.generalized, derive_seed(self.seed, run.index))

        trials = [Trial(name) for name in dict.fromkeys([protocol.baseline, self.method])]
        evaluator = Evaluator(self.data, runs, trials, protocol, build)
        return Results(evaluator.settings(), evaluator.rows())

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
        # `auto` takes a ProtoGAN's centres only for novel classes, whose rows it was not trained on in any case.
        if stage_of(self.method) in self.generators or is_plugin(self.method):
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
