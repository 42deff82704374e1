"""The runner of the last stage. It fits the final classifier, has every method scored, and writes the results."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Trainer

from commands.runner.cli import StageCLI
from commands.runner.evaluation_settings import Evaluation
from commands.runner.final_classifier import FinalClassifiers
from commands.runner.overwriting import check_not_taught, check_own_files
from commands.runner.recipes import recipe_of
from commands.runner.stages import StageRunner, is_first_rank, say
from commands.runner.trainers import stage_trainer
from commands.runner.versions import MODEL, keep_results
from datamodules.few_shot import FewShotData
from datamodules.image_text import ImageTextData
from fewforge.errors import InputError
from fewforge.evaluation.evaluator import Evaluator, Protocol
from fewforge.evaluation.leaks import also_trained_on
from fewforge.evaluation.results import Results
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.evaluation.trials import Trial
from fewforge.features import FeatureSet
from fewforge.methods import METHODS, is_published
from fewforge.methods.base import Head, LinearHead, Method
from fewforge.methods.linear import Linear
from fewforge.methods.prototypes import Prototypes
from fewforge.model.classifier import Classifier
from fewforge.model.from_experiment import experiment_contents
from fewforge.reports.files import PAGE, RESULTS, stored_settings
from fewforge.reports.settings import environment, package_version
from fewforge.utils import ranks
from fewforge.utils.files import digest, file_digest, locked, write_json
from fewforge.utils.plugins import Plugin
from fewforge.utils.seeding import derive_seed
from fewforge.utils.sharing import without_paths
from fewforge.utils.storage import load_network, network_path, stored_provenance
from lightning_modules.callbacks.divergence import StopOnDivergence
from lightning_modules.callbacks.export import ExportNetworks, Member
from lightning_modules.callbacks.gradient_norms import LogGradientNorms
from lightning_modules.callbacks.provenance import RecordProvenance
from lightning_modules.callbacks.resume import checkpoint_path

USUAL_SHOTS = (1, 5)
VALIDATION_EPISODES = 100
PRODUCT_TYPES = {"bf16": torch.bfloat16, "16": torch.float16}


class ClassifierStage(StageRunner):
    def __init__(self, config: StageCLI, shared_data: dict[str, FewShotData] | None = None) -> None:
        super().__init__(config, shared_data)
        self.out, self.classifiers = self.folder.parent, FinalClassifiers(config)
        self.settings: Evaluation = config.build("evaluation")
        self.trials, self.generators = self.settings.trials, self.settings.generators or {}
        if not self.trials:
            raise InputError("The classifier stage has no methods to score. List some under evaluation.methods.")
        methods = [
            Plugin.named(trial.spec, "method", METHODS).record for trial in [*self.trials, self.settings.saved_trial]
        ]
        self.recipe = recipe_of(config.plain | {"methods": methods}, [Evaluator.__module__, Classifier.__module__])

    @cached_property
    def protocol(self) -> Protocol:
        settings, data = self.settings, self.data
        tasks = settings.shots or USUAL_SHOTS, settings.ways or [None], settings.queries, settings.episodes
        return Protocol(data.generalized, *tasks, data.by_source, data.seed)

    def check(self) -> None:
        check_own_files(self.folder)
        for trial in [*self.trials, self.settings.saved_trial]:
            trial.check(self.generators)
        with torch.device("meta"):
            self.config.module()
        self.protocol.check(self.data.index, self.data.runs, self.trials)
        saved = replace(self.protocol, shots=[self.settings.saved_shots], ways=[None], queries=None, by_source=False)
        saved.check(self.data.index, self.data.runs, [Trial(self.settings.saved_method)])

    def check_model_replaceable(self) -> None:
        if not self.options.replace:
            check_not_taught(self.out, self.data.runs[0].split.names(self.data.index), self.settings.saved_shots)

    def is_up_to_date(self) -> bool:
        whole = all((self.out / name).exists() for name in (PAGE, MODEL))
        return whole and not self.options.force and self.key == stored_settings(self.out).get("key")

    def fit(self, ckpt_path: str | None = None) -> None:
        if ckpt_path or not self.is_up_to_date():
            self.test(ckpt_path)
        else:
            say("%s is up to date.", self.folder)

    def test(self, ckpt_path: str | None) -> None:
        self._check_inputs(ckpt_path)
        self.check_model_replaceable()
        ranks.from_every_rank(lambda: None)  # No rank is still looking at the files that the first now replaces.
        if is_first_rank():
            keep_results(self.folder)
            for earlier in (checkpoint_path(self.folder, 0), network_path(self.folder, 0)):
                earlier.unlink(missing_ok=True)  # A method with a closed form writes none in their place.
            self.save_config()
        say("Stage %s", self.options.name)
        trainer, head = self._fit_final_classifier()
        protocol, runs = self.protocol, self.data.runs
        if self.config.is_dev_run:
            protocol, runs = replace(protocol, episodes=1), runs[:1]
        evaluator = Evaluator(self.data.features, runs, self.trials, protocol, self.method)
        rows = evaluator.rows(shared=True)
        if not self.config.is_dev_run:
            results = Results(self._record() | evaluator.settings() | self._origin(), rows)
            ranks.from_every_rank(lambda: self._write(results, head) if is_first_rank() else None)
        self.finish_tracking(trainer, has_results=True)

    def validate(self, ckpt_path: str | None) -> None:
        """One-shot accuracy of the main methods on the first run's validation classes."""
        self.check_validation_classes()
        self._check_inputs(ckpt_path)
        trials = [replace(trial, shots=None, ways=None) for trial in self.trials if not trial.variant]
        protocol = Protocol(False, [1], episodes=VALIDATION_EPISODES, by_source=self.data.by_source)
        run = self.data.runs[0].for_validation(self.data.index)
        rows = Evaluator(self.data.features, [run], trials, protocol, self.method).rows(shared=True)
        metrics = {f"validation/{row.method}": row.values.mean().item() for row in rows}
        trainer = stage_trainer(self.config, self.recipe)
        for logger in trainer.loggers:
            logger.log_metrics(metrics)
            logger.save()
        self.print_metrics(metrics)
        self.finish_tracking(trainer)

    def predict(self, ckpt_path: str | None) -> None:
        """The saved method's probabilities for the first run's novel test rows, with classes in sorted order."""
        self._check_inputs(ckpt_path)
        run, features = self.data.runs[0], self.data.features
        rows = features.take(run.novel_test(self.settings.saved_shots))
        probabilities = torch.from_numpy(self._saved_model(None).predict_proba(rows.features)).float()
        taught = [name for part in run.split.names(self.data.index).values() for name in part]
        self.write_predictions(rows.with_features(probabilities), also_trained_on(features, taught))

    def method(self, trial: Trial, run: Run) -> Method:
        networks = {name: self._network(folder, run) for name, folder in trial.folders(self.generators).items()}
        seed = derive_seed(self.data.seed, run.index)
        method = trial.build(networks, not self.data.generalized, seed, **self._method_settings)
        if isinstance(method, Linear):
            method.dtype = PRODUCT_TYPES.get(self.precision.split("-")[0], torch.float32)
            method.train = None if self._twin_agrees else partial(self.classifiers.fit_alone, device=self.device)
        return method

    @cached_property
    def key(self) -> str:
        paths = [network_path(folder, run.index) for folder, run in product(self._stage_folders, self.data.runs)]
        networks = [path.is_file() and file_digest(path) for path in paths]
        runs = [(self.data.provenance(run), run.fingerprint()) for run in self.data.runs]
        features = self.data.features
        return digest(
            package_version("fewforge"),
            self.recipe,
            runs,
            networks,
            features.views,
            list(features.descriptions.items()),
        )

    @property
    def _method_settings(self) -> dict[str, Any]:
        return {"text_weight": self.settings.text_weight, "schedule": self.classifiers.schedule}

    @cached_property
    def _twin_agrees(self) -> bool:
        if not (agrees := self.classifiers.twin_agrees()):
            say("The classifier or its Trainer is not the usual one, so each linear fit gets a Trainer of its own.")
        return agrees

    @cached_property
    def _stage_folders(self) -> list[Path]:
        """Every trained stage that a row or the saved model uses."""
        return sorted(map(Path, {*self.generators.values(), *(trial.stage for trial in self.trials if trial.stage)}))

    def _network(self, folder: str, run: Run) -> Any:
        return load_network(network_path(Path(folder), run.index))

    def _check_inputs(self, ckpt_path: str | None) -> None:
        if ckpt_path:
            raise InputError("The classifier stage fits all its classifiers afresh. Leave out --ckpt_path.")
        for folder in self._stage_folders:
            recipes = set()
            for run in self.data.runs:
                path = network_path(folder, run.index)
                recorded = stored_provenance(path) or load_network(path).provenance
                check_provenance(str(path), recorded, self.data.provenance(run))
                recipes.add(digest(recorded.get("recipe")))
            if len(recipes) > 1:  # The results name one recipe for all runs.
                raise InputError(f"The runs in {folder} were trained with different settings. Fit that stage again.")

    def _saved_task(self) -> tuple[FeatureSet, FeatureSet]:
        """The base rows and the shots of the saved model."""
        run, features = self.data.runs[0], self.data.features
        return run.seen(features), features.take(run.shots(self.settings.saved_shots))

    def _fit_final_classifier(self) -> tuple[Trainer, Head | None]:
        """Train the saved model's linear layer. Prototypes and `auto` have closed forms, and so nothing to train."""
        run, (base, shots) = self.data.runs[0], self._saved_task()
        if not isinstance(method := self.method(self.settings.saved_trial, run), Linear):
            return stage_trainer(self.config, self.recipe), None
        method.learn_base(base)
        seen = base if self.data.generalized else None
        problem = method.problem(shots, seen)
        provenance = self.data.provenance(run) | {"recipe": self.recipe, "key": self.key}
        member = Member(self.classifiers.module(problem), 0, provenance)
        callbacks = [
            RecordProvenance([provenance]),
            StopOnDivergence(self.options.name),
            LogGradientNorms(),
            ExportNetworks(self.folder, [member]),
        ]
        trainer = stage_trainer(self.config, self.recipe, callbacks, checkpoint_path(self.folder, 0), validates=False)
        test = run.test_rows(self.data.features, self.settings.saved_shots, with_seen=self.data.generalized)
        return trainer, method.adjusted(self.classifiers.fit(member.module, problem, trainer, test), shots, seen)

    def _saved_model(self, head: Head | None) -> Classifier:
        run, trial = self.data.runs[0], self.settings.saved_trial
        folders = self.generators | trial.folders(self.generators)
        contents = experiment_contents(
            *self._saved_task(),
            keep_base=self.data.generalized,
            generators={name: self._network(folder, run) for name, folder in folders.items()},
            backbone=None if isinstance(self.data.source, FeatureSet) else self.data.backbone_name,
            reads_captions=not is_published(trial.spec),
        )
        contents.method_settings = self._method_settings | trial.settings
        if not isinstance(head, LinearHead | None):
            say("The saved model has the usual linear layer. Your own network is in %s.", self.folder)
            head = None
        return Classifier.of(contents, trial.spec, derive_seed(self.data.seed, run.index), head)

    def _write(self, results: Results, head: Head | None) -> None:
        """results.json goes last, as it marks the stage as done."""
        from fewforge.reports.analysis import analyse
        from fewforge.reports.page import write_report

        run, items = self.data.runs[0], None
        if self.settings.figures and isinstance(self.data, ImageTextData):
            pool, multimodal = self.data.features.take(run.pool()), self.method(Trial("multimodal"), run)
            items = self.data.files_of(pool)
            analysis = analyse(pool, cast(Prototypes, multimodal), self.data.seed, self.data.by_source, items)
            results = replace(results, analysis=analysis)
        model = self._saved_model(head)
        with locked(self.out / MODEL):  # `teach` may have added to the model while this stage ran.
            self.check_model_replaceable()
            keep_results(self.folder)
            (self.out / RESULTS).unlink(missing_ok=True)
            model.save(self.out / MODEL)
        write_report(results.to_json(), self.out, items)
        write_json(self.out / RESULTS, results.to_json())

    def _record(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "data": self.data.path.resolve().name,
            "paper": settings.paper,
            "note": settings.note,
            "quick": settings.quick,
        }

    def _origin(self) -> dict[str, Any]:
        """Each stage's recipe, and the software."""
        networks = [network_path(folder, 0) for folder in self._stage_folders]
        if not isinstance(self.data.source, FeatureSet) and isinstance(self.data.backbone, str):
            networks.append(Path(self.data.backbone))
        recipes = {path.parent.name: stored_provenance(path).get("recipe") for path in networks}
        stages = {name: without_paths(recipe) for name, recipe in recipes.items() if recipe}
        return {"stages": stages | {self.folder.name: self.recipe}, **environment(), "key": self.key}
