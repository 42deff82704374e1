"""The runner of a stage that trains one network per run."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Trainer

from commands.runner.cli import StageCLI
from commands.runner.recipes import continued_recipe, recipe_of
from commands.runner.stages import PREDICTIONS_NAME, StageRunner, is_first_rank, say
from commands.runner.trainers import lightning_errors, stage_trainer
from commands.runner.versions import is_kept, keep_stage
from datamodules.few_shot import FewShotData
from datamodules.image_text import ImageTextData
from fewforge.errors import InputError
from fewforge.evaluation.leaks import also_trained_on
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.methods.auto.folds import held_out_classes
from fewforge.utils import ranks
from fewforge.utils.files import digest, file_digest
from fewforge.utils.seeding import derive_seed
from fewforge.utils.storage import load_network, network_path, stored_provenance
from lightning_modules.base import Stage
from lightning_modules.callbacks.divergence import StopOnDivergence
from lightning_modules.callbacks.export import ExportNetworks, Member
from lightning_modules.callbacks.gradient_norms import LogGradientNorms
from lightning_modules.callbacks.provenance import RecordProvenance
from lightning_modules.callbacks.resume import STACK_CHECKPOINT, checkpoint_path
from lightning_modules.callbacks.seeding import SeedEachEpoch
from lightning_modules.checkpoints import Checkpoint, of_run, read_checkpoint, runs_of, split_stack
from lightning_modules.encoder import EncoderPretraining
from lightning_modules.stacks import can_stack, runs_that_fit, stacked

# With any of these, the runs of a stack would affect each other, or not get their own batches.
UNSTACKABLE_SETTINGS = ("callbacks", "gradient_clip_val", "overfit_batches")


class NetworkStage(StageRunner):
    def __init__(self, config: StageCLI, shared_data: dict[str, FewShotData] | None = None) -> None:
        super().__init__(config, shared_data)
        self.recipe, self.arguments = recipe_of(config.plain), config.module_arguments
        self.trains_encoder = issubclass(config.module_class, EncoderPretraining)
        self.takes_text = (
            bool(self.arguments.get("caption_weight")) if self.trains_encoder else "text_width" in self.arguments
        )
        self._inputs: dict[int, dict[str, Any]] = {}

    @property
    def runs(self) -> Sequence[Run]:
        """All runs of an image experiment share their split, and so one encoder."""
        return self.data.runs[:1] if self.trains_encoder else self.data.runs

    @property
    def cptn_folder(self) -> Path | None:
        is_used = self.arguments.get("condition") == "learned" and isinstance(self.arguments.get("cptn"), str)
        return Path(self.arguments.cptn) if is_used else None

    def needs(self) -> list[str]:
        return self.config.stages_named_in("model") if self.trains_encoder else super().needs()

    def configure_data(self) -> None:
        super().configure_data()
        if isinstance(self.data, ImageTextData):
            self.data.with_text = self.takes_text
            self.data.image_size = self.arguments.get("image_size") if self.trains_encoder else None

    def check(self) -> None:
        if self.arguments.get("condition") == "learned" and self.cptn_folder is None:
            raise InputError("`condition: learned` needs `cptn`, the folder of a trained CPTN stage.")
        if (size := self.arguments.get("runs_at_once")) is not None and size < 1:
            raise InputError("runs_at_once must be at least 1.")
        with torch.device("meta"):
            self.config.module(cptn=None)
        if self.takes_text or self.trains_encoder:
            if not isinstance(self.data, ImageTextData):
                raise InputError(f"{self.config.module_class.__name__} needs ImageTextData. Correct data.class_path.")
            self.data.check_captioned()

    def provenance(self, run: Run) -> dict[str, Any]:
        """What a run's network is trained on and how, with the key that says whether a stored one is up to date."""
        if run.index not in self._inputs:
            self._inputs[run.index] = inputs = self.data.provenance(run)
            if self.cptn_folder:
                path = network_path(self.cptn_folder, run.index)
                check_provenance(str(path), stored_provenance(path) or load_network(path).provenance, inputs)
                inputs["cptn"] = file_digest(path)
        return self._inputs[run.index] | {"recipe": self.recipe, "key": digest(self._inputs[run.index], self.recipe)}

    def is_up_to_date(self) -> bool:
        return not self._pending

    def fit(self, ckpt_path: str | None = None) -> None:
        """Train every run that is not up to date, resuming where a checkpoint allows."""
        starts = self._continued_from(Path(ckpt_path)) if ckpt_path else {}
        runs = [self.data.runs[index] for index in starts] or self._pending
        if not runs:
            say("%s is up to date.", self.folder)
            return
        if not starts and not self.options.force:
            starts = {run.index: start for run in runs if (start := self._resumable([run]))}
        ranks.from_every_rank(lambda: None)  # No rank is still looking at the files that the first now moves.
        if is_first_rank():
            self._keep_earlier(runs)
            self.save_config()
        for run in (run for run in runs if run.index in starts):
            trainer = self._train([run], starts.pop(run.index))
            runs = [other for other in runs if other is not run]
        for stack in self._stacks(runs):
            trainer = self._train(stack, None if self.options.force or len(stack) == 1 else self._resumable(stack))
        self.finish_tracking(trainer)

    def validate(self, ckpt_path: str | None) -> None:
        self.check_validation_classes()
        self._score("validate", ckpt_path)

    def test(self, ckpt_path: str | None) -> None:
        self._score("test", ckpt_path)

    def predict(self, ckpt_path: str | None) -> None:
        """The first run's outputs for the rows of novel classes."""
        index, start = next(iter(self._starts(self._checkpoints(ckpt_path)[0]).items()))
        run = self.data.runs[index]
        trainer, batches = self._apply("predict", run, start)
        outputs = torch.cat(ranks.from_every_rank(lambda: torch.cat(batches).float().cpu()))
        base = run.split.names(self.data.index)["base"]
        rows = self.data.index if self.trains_encoder else self.data.features
        self.write_predictions(
            rows.take(run.pool()[: len(outputs)]).with_features(outputs), also_trained_on(rows, base)
        )
        self.finish_tracking(trainer)

    def module(self, run: Run) -> Stage:
        """An untrained module with the sizes of this run's data, and with weights from the run's own seed."""
        arguments = self.data.sizes(run)
        if "held_out" in self.arguments:
            arguments["held_out"] = held_out_classes(run.seen(self.data.features))
        arguments["cptn"] = self.cptn_folder and str(network_path(self.cptn_folder, run.index))
        torch.manual_seed(derive_seed(self.data.seed, "weights", run.index))
        return self.config.module(**arguments)

    @cached_property
    def _pending(self) -> list[Run]:
        stored = {run.index: stored_provenance(network_path(self.folder, run.index)).get("key") for run in self.runs}
        return [run for run in self.runs if self.options.force or stored[run.index] != self.provenance(run)["key"]]

    def _stacks(self, runs: Sequence[Run]) -> list[list[Run]]:
        """The runs in groups that train as one batch. That twin steps aside wherever it could change the result."""
        size = self.arguments.get("runs_at_once", 1)
        alike = len({str(self.data.sizes(run).get("signed")) for run in runs}) == 1
        is_plain = not any(self.recipe["trainer"][key] for key in UNSTACKABLE_SETTINGS)
        if len(runs) < 2 or size == 1 or not (alike and is_plain) or self.data.validates:
            return [[run] for run in runs]
        module = self.module(runs[0])
        size = size or runs_that_fit(module, self.data.features.features.nbytes, self.device)
        size = min(ranks.from_every_rank(lambda: size)) if size > 1 and can_stack(module) else 1
        return [list(runs[start : start + size]) for start in range(0, len(runs), size)]

    def _train(self, runs: list[Run], start: Checkpoint | None) -> Trainer:
        numbers = (
            f", runs {runs[0].index + 1} to {runs[-1].index + 1}" if len(runs) > 1 else f", run {runs[0].index + 1}"
        )
        say("Stage %s%s", self.options.name, numbers if len(self.runs) > 1 else "")
        members = [Member(self.module(run), run.index, self.provenance(run)) for run in runs]
        if len(runs) > 1:
            for member, run in zip(members, runs, strict=True):
                member.module.fit_scaling(self.data.columns(run, "base"))
                member.module.is_scaled = True
        module = members[0].module if len(runs) == 1 else stacked([member.module for member in members])
        callbacks = [
            SeedEachEpoch(self.data.seed),
            RecordProvenance([member.provenance for member in members]),
            StopOnDivergence(self.options.name),
            LogGradientNorms(),
            ExportNetworks(self.folder, members),
        ]
        path = self._checkpoint_of(runs)
        trainer = stage_trainer(self.config, self.recipe, callbacks, path, start, runs[0].index, self.data.validates)
        self.data.selected = [run.index for run in runs]
        with lightning_errors():
            trainer.fit(_fitting(module, start), datamodule=self.data, ckpt_path=path if start else None)
        return trainer

    def _score(self, action: str, ckpt_path: str | None) -> None:
        """Print the mean of each metric over the runs."""
        scores = []
        for path in self._checkpoints(ckpt_path):
            for index, start in self._starts(path).items():
                trainer, (metrics,) = self._apply(action, self.data.runs[index], start, verbose=False)
                scores.append(metrics)
        self.print_metrics({name: fmean(metrics[name] for metrics in scores) for name in scores[0]})
        self.finish_tracking(trainer)

    def _apply(self, action: str, run: Run, start: Checkpoint, **options: Any) -> tuple[Trainer, Any]:
        module, trainer = _fitting(self.module(run), start), stage_trainer(self.config, self.recipe)
        module.load_state_dict(start["state_dict"])
        self.data.selected = [run.index]
        with lightning_errors():
            return trainer, getattr(trainer, action)(module, datamodule=self.data, **options)

    def _checkpoint_of(self, runs: Sequence[Run]) -> Path:
        return self.folder / STACK_CHECKPOINT if len(runs) > 1 else checkpoint_path(self.folder, runs[0].index)

    def _checkpoints(self, given: str | None) -> list[Path]:
        folder = Path(self.options.out) / self.options.name
        paths = [Path(given)] if given else [checkpoint_path(folder, run.index) for run in self.runs]
        if not paths[0].is_file():
            raise InputError(f"{paths[0]} does not exist. Run `fit` first, or give --ckpt_path.")
        return [path for path in paths if path.is_file()]

    def _resumable(self, runs: Sequence[Run]) -> Checkpoint | None:
        if (path := self._checkpoint_of(runs)).is_file():
            checkpoint = read_checkpoint(path)
            if [record["key"] for record in runs_of(checkpoint)] == [self.provenance(run)["key"] for run in runs]:
                say("Resuming from %s", path)
                return checkpoint
        return None

    def _starts(self, path: Path) -> dict[int, Checkpoint]:
        """A checkpoint for each run that the file holds. One of another stage, class split or data is refused."""
        checkpoint, name = read_checkpoint(path), self.config.module_class.__name__
        records, record = runs_of(checkpoint), checkpoint["fewforge"]
        if record["stage"] != name:
            raise InputError(f"The checkpoint holds a {record['stage']}, not a {name}. Correct --ckpt_path.")
        if not records:
            raise InputError(
                f"{path} does not say which classes it was trained on. Give a checkpoint that `fit` wrote."
            )
        if (last := max(record["run"] for record in records)) >= len(self.data.runs):
            raise InputError(f"{path} holds run {last + 1}. Raise --data.runs to include it.")
        for recorded in records:
            check_provenance("The checkpoint", recorded, self.provenance(self.data.runs[recorded["run"]]))
        if record["format_version"] > 1 and len(records) > 1:
            singles = split_stack(checkpoint)
        else:
            singles = [of_run(checkpoint, position) for position in range(len(records))]
        return {recorded["run"]: single for recorded, single in zip(records, singles, strict=True)}

    def _continued_from(self, path: Path) -> dict[int, Checkpoint]:
        """Make the recipe say where the fit starts."""
        starts = self._starts(self._checkpoints(str(path))[0])
        first = next(iter(starts.values()))
        done, most = first["loops"]["fit_loop"]["epoch_progress"]["total"]["processed"], self.options.trainer.max_epochs
        if most is not None and 0 <= most < done:
            raise InputError(f"{path} has trained for {done} epochs already. Raise --trainer.max_epochs.")
        self.recipe = continued_recipe(self.recipe, runs_of(first)[0]["recipe"], path)
        return starts

    def _keep_earlier(self, runs: Sequence[Run]) -> None:
        """Keep whatever training these runs would replace."""
        keys = {network_path(self.folder, run.index): self.provenance(run)["key"] for run in self.runs}
        redone = {network_path(self.folder, run.index) for run in runs}
        checkpoints = [checkpoint_path(self.folder, run.index) for run in runs] + [self.folder / STACK_CHECKPOINT]
        if any(path.exists() for path in redone):
            current = {path for path, key in keys.items() if stored_provenance(path).get("key") == key} - redone
            files = [*self.folder.glob("network-*.safetensors"), *self.folder.glob(PREDICTIONS_NAME)]
            keep_stage(self.folder, [path for path in files if path not in current], checkpoints)
            return
        for path in filter(Path.is_file, checkpoints):  # A stopped fit may have had other settings.
            theirs = {record["key"] for record in runs_of(read_checkpoint(path))}
            if not (theirs and theirs <= set(keys.values())) and not is_kept(self.folder.parent, path):
                keep_stage(self.folder, [], checkpoints)
                return


def _fitting(module: Stage, start: Checkpoint | None) -> Stage:
    """The module, if its layers are those of the checkpoint."""
    if start is not None:
        ours, theirs = (
            {name: weight.shape for name, weight in state.items()}
            for state in (module.state_dict(), start["state_dict"])
        )
        if ours != theirs:
            raise InputError(
                "The checkpoint's layers differ from this config's. Use the config.yaml beside the checkpoint."
            )
    return module
