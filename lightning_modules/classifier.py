"""The last stage of both papers: scores every method on the same episodes or runs, and saves the model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, cast

import torch

from fewforge.errors import InputError
from fewforge.evaluation.episodes import EpisodeSampler, check_task, episode_row, score_episodes
from fewforge.evaluation.leaks import also_trained_on
from fewforge.evaluation.runs import Run, check_shots, run_row, runs_at_once, score_runs, split_mode
from fewforge.evaluation.splits import check_provenance
from fewforge.evaluation.trials import Trial
from fewforge.features import FeatureSet
from fewforge.methods.base import Method, Task
from fewforge.methods.linear import Linear
from fewforge.methods.prototypes import Prototypes
from fewforge.model.classifier import Classifier
from fewforge.reports.files import PAGE, RESULTS, stored_settings
from fewforge.reports.settings import environment, package_version
from fewforge.utils.files import digest, file_digest, locked, write_json
from fewforge.utils.seeding import derive_seed
from fewforge.utils.sharing import network_name, without_paths
from fewforge.utils.storage import load_network, network_path, stored_provenance
from lightning_modules.overwriting import check_not_taught, check_own_files
from lightning_modules.stage import Stage
from lightning_modules.versions import MODEL, keep_results


class FewShotClassifier(Stage):
    """Nearest prototypes in episodes for image-text data, and a linear layer in generalized runs for videos.

    It fits thousands of small classifiers rather than one network, so its work is Lightning's test loop.

    Attributes:
        replaces_taught: Whether a new model may take the place of one that was taught further.
    """

    replaces_taught = False

    def __init__(
        self,
        methods: list[str | Trial],
        generators: dict[str, str] | None = None,
        ablations: list[Trial] | None = None,
        shots: list[int] | None = None,
        ways: list[int | None] | None = None,
        queries: int | None = None,
        episodes: int = 600,
        saved_method: str = "auto",
        saved_shots: int = 5,
        figures: bool = False,
        paper: str | None = None,
        note: str | None = None,
        quick: bool = False,
    ) -> None:
        """
        Args:
            methods: The main rows: names, or entries with more settings.
            generators: The folder of each trained stage, under `tcgan`, `protogan`, `protogan-sample` or `contrastive`.
            ablations: Further rows, each with a `variant`.
            ways: Classes per episode. Null takes all novel classes.
            queries: Queries per class. Null takes all remaining images.
            saved_method: The method of the saved model, which gets `saved_shots` examples of each novel class.
            figures: Also work out the image paper's Figures 3 and 5 to 10.
            paper: The data set whose published figures the report shows beside ours.
            note: A line for the top of the report.
            quick: Mark the results as those of a shortened run.
        """
        super().__init__()
        self.trials = [Trial(entry) if isinstance(entry, str) else entry for entry in [*methods, *(ablations or [])]]
        self.generators, self.shots, self.ways = generators or {}, shots or [1, 5], ways or [None]
        self.queries, self.episodes, self.saved_method, self.saved_shots = queries, episodes, saved_method, saved_shots
        self.figures, self.paper, self.note, self.quick = figures, paper, note, quick
        self.scores: dict[tuple[Any, ...], Any] = {}
        self._built: dict[tuple[int, int], tuple[Method, FeatureSet]] = {}
        self.results: dict[str, Any] = {}

    @property
    def out(self) -> Path:
        return self.folder.parent

    def check(self) -> None:
        check_own_files(self.folder)
        limit = self.trainer.limit_test_batches
        if not self.trainer.fast_dev_run and not (isinstance(limit, float) and limit == 1):  # type: ignore[attr-defined]
            raise InputError(
                "trainer.limit_test_batches would leave some methods, episodes or runs out of the results. "
                "For a shorter evaluation, lower model.episodes or data.runs."
            )
        for trial in [*self.trials, Trial(self.saved_method)]:
            trial.check(self.generators)
        if self.data.generalized:
            for shot in {shot for trial in self.trials for shot in trial.shots or self.shots} | {self.saved_shots}:
                check_shots(self.data.index, self.data.runs, shot)
        else:
            run = self.data.runs[0]
            pool = self.data.index.take(self.data.rows(run, "novel"))
            check_task(pool, Task(len(pool.classes), self.saved_shots))
            for task in self.tasks(run):  # A first episode also shows whether the shots leave a group to query.
                EpisodeSampler(pool, replace(task, episodes=min(1, task.episodes)), self.data.by_source)[0]

    def check_model_replaceable(self) -> None:
        if not self.replaces_taught:
            check_not_taught(self.out, self.data.runs[0].split.names(self.data.index), self.saved_shots)

    def keep_earlier(self, runs: Sequence[Run]) -> None:
        keep_results(self.folder)

    def trained_classes(self, run: Run) -> tuple[str, ...]:
        """The saved model has learned from the novel classes' shots too."""
        return also_trained_on(
            self.data.features, [name for part in run.split.names(self.data.index).values() for name in part]
        )

    def stage_folders(self) -> list[Path]:
        """Every trained stage that a row or the saved model uses."""
        return sorted(map(Path, {*self.generators.values(), *(trial.stage for trial in self.trials if trial.stage)}))

    def setup(self, stage: str) -> None:
        for folder in self.stage_folders():
            recipes = set()
            for run in self.data.runs:
                path = network_path(folder, run.index)
                recorded = stored_provenance(path) or load_network(path).provenance
                check_provenance(str(path), recorded, self.data.provenance(run))
                recipes.add(digest(recorded.get("recipe")))
            if len(recipes) > 1:  # The results name one recipe for all runs.
                raise InputError(f"The runs in {folder} were trained with different settings. Fit that stage again.")

    @cached_property
    def key(self) -> str:
        paths = [network_path(folder, run.index) for folder, run in product(self.stage_folders(), self.data.runs)]
        networks = [path.is_file() and file_digest(path) for path in paths]
        runs = [(self.data.provenance(run), run.fingerprint()) for run in self.data.runs]
        return digest(package_version("fewforge"), self.recipe, runs, networks, self.data.features.views)

    def pending(self) -> list[list[Run]]:
        whole = all((self.out / name).exists() for name in (PAGE, MODEL))
        return [] if whole and self.key == stored_settings(self.out).get("key") else [self.data.runs]

    def method(self, trial: Trial, run: Run) -> Method:
        generators = {
            name: load_network(network_path(Path(folder), run.index))
            for name, folder in trial.folders(self.generators).items()
        }
        method = trial.build(generators, self.data.generalized, derive_seed(self.data.seed, run.index))
        if isinstance(method, Linear):
            dtypes = {"bf16": torch.bfloat16, "16": torch.float16}
            method.device, method.dtype = self.device, dtypes.get(self.trainer.precision.split("-")[0], torch.float32)
        return method

    def tasks(self, run: Run, trial: Trial | None = None) -> list[Task]:
        """The tasks of one trial, or of all. Of several ways, those past the number of novel classes are left out."""
        novel = int(run.split.novel.sum())
        tasks = [
            Task(way or novel, shot, self.queries, self.episodes, self.data.seed + run.index)
            for each in ([trial] if trial else self.trials)
            for way in each.ways or self.ways
            for shot in each.shots or self.shots
            if not way or way <= novel or len(each.ways or self.ways) == 1
        ]
        return list(dict.fromkeys(tasks))

    @cached_property
    def jobs(self) -> list[tuple[Any, ...]]:
        """Pieces of work whose results do not depend on the rank that takes them."""
        runs, ranks = self.data.runs, self.trainer.world_size
        if not self.data.generalized:
            return [(run, task, share) for run in runs for task in self.tasks(run) for share in range(ranks)]
        size = runs_at_once(self.data.features)
        return [
            (trial_index, runs[start : start + size])
            for trial_index in range(len(self.trials))
            for start in range(0, len(runs), size)
        ]

    def test_jobs(self) -> int:
        return len(self.jobs)

    def test_step(self, share: dict[str, int | None]) -> None:
        if share["job"] is not None:
            with torch.autocast(
                self.device.type, enabled=False
            ):  # Closed forms need float32. `Linear` has its own type.
                score: Any = self.score_runs if self.data.generalized else self.score_episodes
                score(*self.jobs[share["job"]])

    def score_runs(self, trial_index: int, runs: list[Run]) -> None:
        trial = self.trials[trial_index]
        methods = [self.method(trial, run) for run in runs]
        for shot, scores in score_runs(self.data.features, runs, methods, trial.shots or self.shots).items():
            self.scores |= {(trial_index, shot, run.index): score for run, score in zip(runs, scores, strict=True)}

    def score_episodes(self, run: Run, task: Task, share: int) -> None:
        scorers = {}
        for trial_index, trial in enumerate(self.trials):
            if task in self.tasks(run, trial):
                method, pool = self.prepared(trial_index, run)
                scorers[str(trial_index)] = method.scorer(pool, task)
        sampler = EpisodeSampler(pool, task, self.data.by_source)
        for batch in range(share, len(sampler), self.trainer.world_size):
            for name, accuracies in score_episodes(sampler, scorers, [batch]).items():
                self.scores[int(name), (task.way, task.shot), run.index, batch] = accuracies.tolist()

    def prepared(self, trial_index: int, run: Run) -> tuple[Method, FeatureSet]:
        """A trial's method after its base classes, and the novel rows with the captions that it may use."""
        if (trial_index, run.index) not in self._built:
            self._built = {key: value for key, value in self._built.items() if key[1] == run.index}
            trial, pool = self.trials[trial_index], self.data.features.take(self.data.rows(run, "novel"))
            method = self.method(trial, run)
            method.learn_base(run.seen(self.data.features))
            self._built[trial_index, run.index] = (
                method,
                replace(pool, text=pool.text[:, : trial.captions]) if trial.captions else pool,
            )
        return self._built[trial_index, run.index]

    def on_test_epoch_end(self) -> None:
        if self.trainer.world_size > 1:
            shares: list[Any] = [None] * self.trainer.world_size
            torch.distributed.all_gather_object(shares, self.scores)
            self.scores = {key: value for share in shares for key, value in share.items()}
        if self.trainer.is_global_zero and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.write_results()
        self.trainer.strategy.barrier()

    def rows(self) -> list[dict[str, Any]]:
        cells: dict[tuple[int, Any], list[Any]] = defaultdict(list)
        for key in sorted(self.scores):
            cells[key[:2]] += [self.scores[key]] if self.data.generalized else self.scores[key]
        usual = Trial("base-balanced" if self.data.generalized else "image-only")
        baseline = self.trials.index(usual) if usual in self.trials else None
        rows = []
        for (trial_index, setting), scores in cells.items():
            trial = self.trials[trial_index]
            beside = None if baseline is None or trial_index == baseline else cells.get((baseline, setting))
            if self.data.generalized:
                row = run_row(trial.method, setting, scores, beside)
            else:
                row = episode_row(
                    trial.method, Task(*setting), torch.tensor(scores), None if beside is None else torch.tensor(beside)
                )
            rows.append(row | ({"variant": trial.variant} if trial.variant else {}))
        return sorted(rows, key=lambda row: ("variant" in row, -row.get("way", 0), row["shot"]))

    def write_results(self) -> None:
        """results.json goes last, as it marks the stage as done."""
        from fewforge.reports.analysis import analyse
        from fewforge.reports.page import write_report

        run, features = self.data.runs[0], self.data.features
        self.results = {"settings": self.settings(), "results": self.rows()}
        items = None
        if self.figures:
            pool = features.take(self.data.rows(run, "novel"))
            method = self.method(Trial("multimodal"), run)
            items = self.data.files_of(pool)
            self.results["analysis"] = analyse(
                pool, cast(Prototypes, method), self.data.seed, self.data.by_source, items
            )
        model = self.saved_model(run)
        with locked(self.out / MODEL):  # `teach` may have added to the model while this stage ran.
            self.check_model_replaceable()
            keep_results(self.folder)
            (self.out / RESULTS).unlink(missing_ok=True)
            model.save(self.out / MODEL)
        write_report(self.results, self.out, items)
        write_json(self.out / RESULTS, self.results)

    def saved_model(self, run: Run) -> Classifier:
        features = self.data.features
        generators = {
            name: load_network(network_path(Path(folder), run.index)) for name, folder in self.generators.items()
        }
        return Classifier.from_experiment(
            self.saved_method,
            generators,
            run.seen(features),
            features.take(run.shots(self.saved_shots)),
            keep_classes=self.data.generalized,
            backbone=None if isinstance(self.data.source, FeatureSet) else self.data.backbone,
            seed=derive_seed(self.data.seed, run.index),
        )

    def settings(self) -> dict[str, Any]:
        data, run = self.data, self.data.runs[0]
        networks = [network_path(folder, 0) for folder in self.stage_folders()]
        networks += [] if isinstance(data.source, FeatureSet) else [Path(data.backbone)]
        protocol = {} if data.generalized else {"episodes": self.episodes, "queries": self.queries or "all"}
        return {
            "data": data.path.resolve().name,
            "paper": self.paper,
            "note": self.note,
            "quick": self.quick,
            "seed": data.seed,
            "runs": len(data.runs),
            **protocol,
            "split_by": split_mode(data.index, data.by_source),
            "backbone": network_name(data.features.backbone) or "not recorded",
            "text_encoder": None
            if data.features.text is None
            else network_name(data.features.text_encoder) or "not recorded",
            "captions": None if data.features.text is None else data.features.text.shape[1],
            "rows": len(data.features),
            "width": data.features.width,
            "split": run.split.names(data.index),
            "stages": {
                path.parent.name: without_paths(recipe)
                for path in networks
                if (recipe := stored_provenance(path).get("recipe"))
            }
            | {self.folder.name: self.recipe},
            **environment(),
            "key": self.key,
        }

    def validation_step(self, part: str) -> None:
        """One-shot accuracy of the main methods on the first run's validation classes."""
        run = self.data.runs[0]
        with torch.autocast(self.device.type, enabled=False):
            for trial in (trial for trial in self.trials if not trial.variant):
                method = self.method(trial, run)
                method.learn_base(self.data.training_set(run))
                accuracy = self.one_shot_accuracy(method, self.data.features.take(self.data.rows(run, part)))
                self.log(f"{part}/{trial.method}", accuracy, batch_size=1, sync_dist=True)

    def predict_step(self, part: str) -> None:
        """The saved method's probabilities for the first run's novel test rows, with classes in sorted order."""
        if self.trainer.is_global_zero:
            run = self.data.runs[0]
            rows = self.data.features.take(run.novel_test(self.saved_shots))
            with torch.autocast(self.device.type, enabled=False):
                probabilities = torch.from_numpy(self.saved_model(run).predict_proba(rows.features)).float()
            self.write_predictions(rows.with_features(probabilities), run)
