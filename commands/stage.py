"""`fit`, `validate`, `test` and `predict`: LightningCLI for any one stage."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from jsonargparse import Namespace, set_dumper
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import RichProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from commands.config_files import configs_read_as_saved
from commands.lightning_setup import Parser, quieten_lightning
from commands.runner.dev_runs import discarded, scratch_folder
from commands.runner.recipes import continued_recipe, recipe_of
from commands.runner.saved_config import config_text
from datamodules.few_shot import FewShotData
from fewforge.errors import InputError
from fewforge.evaluation.runs import Run
from fewforge.reports.files import RESULTS
from fewforge.reports.terminal import print_results
from fewforge.utils.devices import best_device, has_fast_bf16
from fewforge.utils.files import locked, read_json, written_whole
from lightning_modules.callbacks import CHECKPOINT_NAME, ResumePoint, WholeCheckpointIO, read_checkpoint
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.encoder import EncoderPretraining
from lightning_modules.stage import Stage, TrainedStage
from lightning_modules.versions import CONFIG_NAME, EARLIER, MODEL

log = logging.getLogger("fewforge.stage")

# These hold for one command. In a saved config they would steer the next, or be refused by it.
ONE_COMMAND_KEYS = ("ckpt_path", "replace", "return_predictions", "verbose", "weights_only")
PRECISIONS = {"bf16": "bf16-mixed", "16": "16-mixed", "32": "32-true"}


class StageCLI(LightningCLI):
    """Adds an experiment folder, resuming, and skipping what is up to date.

    Args:
        data: The DataModules that earlier stages loaded, to use again.
        wait: Only parse, and leave `train` to the caller.
    """

    model: Stage
    datamodule: FewShotData

    def __init__(self, args: list[str], data: dict[str, FewShotData] | None = None, wait: bool = False) -> None:
        self.shared_data, self.wait = {} if data is None else data, wait
        quieten_lightning()
        set_dumper("yaml", config_text)  # jsonargparse also passes each class's arguments through it.
        super().__init__(
            Stage,
            FewShotData,
            save_config_callback=None,
            trainer_defaults={"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False},
            seed_everything_default=0,
            parser_kwargs={"prog": "fewforge"},
            parser_class=Parser,
            subclass_mode_model=True,
            subclass_mode_data=True,
            args=args,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--out", type=str, default="runs/experiment", help="The experiment's folder: {out} in a config."
        )
        parser.add_argument("--name", type=str, default="stage", help="The stage's folder inside it.")
        parser.add_argument("--wandb", type=str | None, default=None, help="The W&B project to log to.")
        parser.add_argument(
            "--checkpoint_seconds", type=float, default=30.0, help="The least time between checkpoints."
        )
        parser.add_argument("--quick", type=dict[str, Any], default={}, help="The keys that `pipeline --quick` sets.")
        parser.add_argument(
            "--replace",
            action="store_true",
            help="Write the classifier stage's model over one that was taught further.",
        )
        parser.link_arguments("seed_everything", "data.init_args.seed")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with configs_read_as_saved():
            super().parse_arguments(parser, args)

    def _parse_ckpt_path(self) -> None:
        """Settings come from the config alone. Lightning would let a checkpoint override them."""

    @property
    def options(self) -> Namespace:
        return self.config[self.config.subcommand]

    @property
    def is_dev_run(self) -> bool:
        return bool(self.options.trainer.fast_dev_run) and self.subcommand in ("fit", "test")

    @property
    def folder(self) -> Path:
        """Where the stage writes."""
        out = Path(self.options.out)
        return (scratch_folder(out) if self.is_dev_run else out) / self.options.name

    def before_instantiate_classes(self) -> None:
        options, trainer = self.options, self.options.trainer
        if options.get("data") is None:
            raise InputError("The config has no `data` section. Start from one in configs/.")
        if options.name in (EARLIER, MODEL):
            raise InputError(f"An experiment has a folder `{options.name}` of its own. Give the stage another name.")
        if trainer.precision is None:
            device = "cpu" if trainer.accelerator == "cpu" else best_device().type
            trainer.precision = "bf16-mixed" if has_fast_bf16(device) else "32-true"
        if trainer.accelerator == "auto":
            trainer.accelerator = best_device().type
        if trainer.accelerator == "cpu":  # Lightning's setting makes every optimizer step look for a GPU driver again.
            os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
        # One spelling for each value, so that another does not make the stage stale.
        trainer.precision = PRECISIONS.get(str(trainer.precision), trainer.precision)
        trainer.devices = int(trainer.devices) if str(trainer.devices).isdigit() else trainer.devices
        dumped = yaml.safe_load(self._parser(self.subcommand).dump(options, skip_none=False))
        dumped = {key: value for key, value in dumped.items() if key not in ONE_COMMAND_KEYS}
        self.config_text = config_text(dumped)
        self.recipe = recipe_of(dumped)
        # A single stage reads the experiment's own networks, even in a fast_dev_run.
        inputs = str(scratch_folder(Path(options.out))) if self.wait and self.is_dev_run else options.out
        for key in ("model", "data"):
            options[key] = _fill_in(options[key], inputs)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (MisconfigurationException, ValueError) as error:
            raise InputError(str(error)) from error
        self.datamodule = self.shared_data.setdefault(repr(self.options.data), self.datamodule)
        self.model.recipe, self.model.trainer = self.recipe, self.trainer
        self.trainer.datamodule = self.datamodule  # type: ignore[attr-defined]
        if isinstance(self.model, FewShotClassifier):
            self.model.replaces_taught = self.options.replace

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self._get(self.config_init, "trainer")
        callbacks = [*_listed(given.callbacks), ResumePoint(self.options.checkpoint_seconds)]
        show_progress = given.enable_progress_bar is not False and sys.stderr.isatty()
        if show_progress:
            callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))
        loggers = [CSVLogger(self.folder, "logs")] if given.logger in (None, True) else _listed(given.logger)
        if self.options.wandb and not self.is_dev_run:
            from lightning_modules.tracking import wandb_logger

            loggers.append(wandb_logger(self.options.wandb, self.folder, self.recipe))
        strategy = given.strategy
        several = strategy == "ddp" or (strategy == "auto" and (given.devices != 1 or given.num_nodes > 1))
        if several and not self.model.automatic_optimization:
            strategy = "ddp_find_unused_parameters_true"  # Each step of a GAN leaves one network unused.
        return super().instantiate_trainer(
            strategy=strategy,
            default_root_dir=self.folder,
            callbacks=callbacks,
            logger=loggers,
            plugins=[*_listed(given.plugins), WholeCheckpointIO()],
            enable_progress_bar=show_progress,
            enable_checkpointing=True,
        )

    def needs(self) -> list[str]:
        """The stages that the config names as `{out}/STAGE`. Stored features need no backbone."""
        config = yaml.safe_load(self.config_text)
        backbone = (
            "" if self.datamodule.path.is_file() or isinstance(self.model, EncoderPretraining) else config["data"]
        )
        return list(dict.fromkeys(re.findall(r"\{out\}/([\w.-]+)", f"{backbone} {config['model']}")))

    def fit(self, ckpt_path: str | None = None, **_: Any) -> None:
        if not self.wait:
            self.model.check()
            with experiment_folder(Path(self.options.out), self.is_dev_run):
                self.train(ckpt_path)
                self._print_results()

    def train(self, ckpt_path: str | None = None) -> None:
        """Train every run that is not up to date, resuming where a checkpoint allows."""
        stacks = [self._continue_from(Path(ckpt_path))] if ckpt_path else self.model.pending()
        if not stacks:
            rank_zero_only(log.info)("%s is up to date.", self.folder)
            return
        self._make_room([run for stack in stacks for run in stack])
        for stack in stacks:
            self.instantiate_classes()  # A Trainer serves one fit, and must see any ranks that have started since.
            self.datamodule.stack = stack
            runs = f", runs {stack[0].index + 1} to {stack[-1].index + 1}" if len(self.datamodule.runs) > 1 else ""
            rank_zero_only(log.info)("Stage %s%s", self.options.name, runs)
            try:
                if isinstance(self.model, TrainedStage):
                    self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=ckpt_path or self._resumable())
                else:
                    self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
            except SIGTERMException:  # Lightning would end with status 0.
                sys.exit(143)
        self._finish_tracking()

    def validate(self, ckpt_path: str | None = None, **_: Any) -> None:
        if self.datamodule.runs[0].split.validation.sum() < 2:
            raise InputError(
                "Validation needs held-out classes. Train and validate with --data.validation_classes 2 or more."
            )
        self._apply(self.trainer.validate, ckpt_path)

    def test(self, ckpt_path: str | None = None, **_: Any) -> None:
        self._apply(self.trainer.test, ckpt_path)

    def predict(self, ckpt_path: str | None = None, **_: Any) -> None:
        self._apply(self.trainer.predict, ckpt_path)

    def _apply(self, action: Any, ckpt_path: str | None) -> None:
        self.model.check()
        out = Path(self.options.out)
        checkpoint, self.datamodule.stack = None, self.datamodule.runs
        if isinstance(self.model, TrainedStage):
            checkpoint = Path(ckpt_path or out / self.options.name / CHECKPOINT_NAME)
            self.datamodule.stack = self._checkpoint_runs(checkpoint)
        writes_results = checkpoint is None and self.subcommand == "test"
        with experiment_folder(out, self.is_dev_run):
            if writes_results:
                self._make_room(self.datamodule.runs)
            action(self.model, datamodule=self.datamodule, ckpt_path=checkpoint)
            self._finish_tracking()
            if writes_results:
                self._print_results()

    def _make_room(self, runs: list[Run]) -> None:
        """Keep what the stage is about to replace, then record its config."""
        if isinstance(self.model, FewShotClassifier):
            self.model.check_model_replaceable()
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            self.model.keep_earlier(runs)
            with written_whole(self.folder / CONFIG_NAME) as partial:
                partial.write_text(self.config_text, encoding="utf-8")

    def _checkpoint_runs(self, checkpoint: Path) -> list[Run]:
        if not checkpoint.is_file():
            raise InputError(f"{checkpoint} does not exist. Run `fit` first, or give --ckpt_path.")
        indices = [record["run"] for record in read_checkpoint(checkpoint)["fewforge"]["runs"]]
        if max(indices) >= len(self.datamodule.runs):
            raise InputError(f"{checkpoint} holds run {max(indices) + 1}. Raise --data.runs to include it.")
        return [self.datamodule.runs[index] for index in indices]

    def _continue_from(self, checkpoint: Path) -> list[Run]:
        """Make the recipe say where the fit starts, and return the checkpoint's runs."""
        if not isinstance(self.model, TrainedStage):
            raise InputError("The classifier stage has no checkpoint. Leave out --ckpt_path.")
        runs, stored = self._checkpoint_runs(checkpoint), read_checkpoint(checkpoint)
        self.model.check_checkpoint(stored, runs)
        done, most = stored["loops"]["fit_loop"]["epoch_progress"]["total"]["processed"], self.trainer.max_epochs
        if most is not None and 0 <= most < done:
            raise InputError(f"{checkpoint} has trained for {done} epochs already. Raise --trainer.max_epochs.")
        self.recipe = continued_recipe(self.recipe, stored["fewforge"]["runs"][0]["recipe"], checkpoint)
        self.instantiate_classes()
        return runs

    def _resumable(self) -> Path | None:
        checkpoint, model = self.folder / CHECKPOINT_NAME, self.model
        if checkpoint.is_file() and isinstance(model, TrainedStage):
            keys = [record["key"] for record in read_checkpoint(checkpoint)["fewforge"]["runs"]]
            if keys == [model.provenance(run)["key"] for run in self.datamodule.stack]:
                rank_zero_only(log.info)("Resuming from %s", checkpoint)
                return checkpoint
        return None

    def _print_results(self) -> None:
        if not isinstance(self.model, TrainedStage) and self.trainer.is_global_zero and not self.is_dev_run:
            print_results(read_json(self.folder.parent / RESULTS))

    def _finish_tracking(self) -> None:
        if self.options.wandb and not self.is_dev_run and self.trainer.is_global_zero:
            from lightning_modules.tracking import finish_run

            has_results = not isinstance(self.model, TrainedStage) and self.subcommand in ("fit", "test")
            finish_run(cast(WandbLogger, self.trainer.loggers[-1]), self.folder, self.needs(), has_results)


@contextmanager
def experiment_folder(out: Path, is_dev_run: bool) -> Iterator[None]:
    """The first rank keeps other commands out, and clears up after a fast_dev_run."""
    first_rank = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    with locked(out, first_rank), discarded(out, first_rank and is_dev_run):
        yield


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []


def _fill_in(value: Any, out: str) -> Any:
    """Replace `{out}` in every string of a config."""
    if isinstance(value, Namespace):
        return Namespace(**_fill_in(vars(value), out))
    if isinstance(value, dict):
        return {key: _fill_in(entry, out) for key, entry in value.items()}
    if isinstance(value, list):
        return [_fill_in(entry, out) for entry in value]
    return value.replace("{out}", out) if isinstance(value, str) else value


def main(argv: list[str]) -> None:
    StageCLI(argv)
