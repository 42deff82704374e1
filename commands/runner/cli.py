"""The LightningCLI that reads one stage's config, and builds its DataModule, modules and Trainers."""

import os
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace, set_dumper
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from commands.lightning_setup import Parser, quieten_lightning
from commands.options import add_common_flags
from commands.runner.config_files import configs_read_as_saved, expanded
from commands.runner.dev_runs import scratch_folder
from commands.runner.evaluation_settings import Evaluation
from commands.runner.saved_config import config_text
from commands.runner.versions import EARLIER, MODEL
from datamodules.few_shot import FewShotData
from fewforge.errors import InputError
from fewforge.fast.linear_fits import Schedule
from fewforge.utils.devices import best_device, chosen_device, has_fast_bf16
from fewforge.utils.storage import part_record
from lightning_modules.adversarial import GAN, TRAINER_SETTINGS
from lightning_modules.base import Stage
from lightning_modules.classifier import FewShotClassifier

# These hold for one command. In a saved config they would steer the next, or be refused by it.
ONE_COMMAND_KEYS = (
    *("ckpt_path", "replace", "force", "return_predictions", "verbose", "weights_only"),
    *("device", "debug", "plugin", "extends"),
)
# The arguments of a module that its data decides.
SIZES = ("width", "text_width", "signed", "classes", "class_names", "held_out", "centre_crop")
PRECISIONS = {"bf16": "bf16-mixed", "16": "16-mixed", "32": "32-true"}


class StageCLI(LightningCLI):
    """It only parses at first, since a module's sizes may come from features that an earlier stage has yet to make.

    Args:
        in_pipeline: Whether the stages that this one needs run in the same command.

    Attributes:
        plain: The whole config as plain values, as it is saved.
    """

    def __init__(self, args: list[str], in_pipeline: bool = False) -> None:
        self.in_pipeline = in_pipeline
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
            args=expanded(args),
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--out", type=str, default="runs/experiment", help="The experiment's folder: {out} in a config.")
        add("--name", type=str, default="stage", help="The stage's folder inside it.")
        add("--extends", type=str | None, default=None, help="In a config: the config or stage that it builds on.")
        add("--wandb", type=str | None, default=None, help="The W&B project to log to.")
        add("--checkpoint_seconds", type=float, default=30.0, help="The least time between checkpoints.")
        add("--quick", type=dict[str, Any], default={}, help="The keys that `pipeline --quick` sets.")
        add("--force", action="store_true", help="Redo the stage even if it is up to date.")
        add(
            "--replace",
            action="store_true",
            help="Write the classifier stage's model over one that was taught further.",
        )
        parser.add_class_arguments(Evaluation, "evaluation")
        parser.link_arguments("seed_everything", "data.init_args.seed")
        add_common_flags(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with configs_read_as_saved():
            super().parse_arguments(parser, args)

    def _parse_ckpt_path(self) -> None:
        """Settings come from the config alone. Lightning would let a checkpoint override them."""

    def instantiate_classes(self) -> None:
        """See `build`."""

    def _run_subcommand(self, subcommand: str) -> None:
        """A stage's runner does that, once per run."""

    def before_instantiate_classes(self) -> None:
        options = self.options
        if options.get("data") is None:
            raise InputError("The config has no `data` section. Start from one in configs/.")
        if options.name in (EARLIER, MODEL):
            raise InputError(f"An experiment has a folder `{options.name}` of its own. Give the stage another name.")
        self._settle_trainer()
        self._settle_model()
        dumped = yaml.safe_load(self._parser(self.subcommand).dump(options, skip_none=False))
        self.plain = {key: value for key, value in dumped.items() if key not in ONE_COMMAND_KEYS}
        for name in SIZES:
            self.plain["model"].get("init_args", {}).pop(name, None)
        if not self.is_classifier and (stray := self.plain.pop("evaluation")["methods"]):
            raise InputError(
                f"Only the classifier stage scores methods, but this one is given {stray}. "
                "Move them to classifier.yaml."
            )
        # A single stage reads the experiment's own networks, even in a fast_dev_run.
        inputs = str(scratch_folder(Path(options.out))) if self.in_pipeline and self.is_dev_run else options.out
        for key in ("model", "data", "evaluation"):
            options[key] = _fill_in(options[key], inputs)

    @property
    def options(self) -> Namespace:
        return self.config[self.config.subcommand]

    @property
    def module_class(self) -> type[Stage]:
        return resolve_name(self.options.model.class_path)

    @property
    def module_arguments(self) -> Namespace:
        return self.options.model.get("init_args") or Namespace()

    @property
    def is_classifier(self) -> bool:
        return issubclass(self.module_class, FewShotClassifier)

    @property
    def is_dev_run(self) -> bool:
        return bool(self.options.trainer.fast_dev_run) and self.subcommand in ("fit", "test")

    @property
    def folder(self) -> Path:
        """Where the stage writes."""
        out = Path(self.options.out)
        return (scratch_folder(out) if self.is_dev_run else out) / self.options.name

    def stages_named_in(self, *sections: str) -> list[str]:
        """The stages that these sections of the config name as `{out}/STAGE`."""
        text = str([self.plain.get(section) for section in sections])
        return list(dict.fromkeys(re.findall(r"\{out\}/([\w.-]+)", text)))

    def build(self, section: str) -> Any:
        """New instances of what `data`, `evaluation` or `trainer` holds."""
        return self._instantiated(section, self.options[section])

    def module(self, **arguments: Any) -> Stage:
        """A new module, which also gets those of these arguments that its config has."""
        model = self.options.model.clone()
        for name in arguments.keys() & set(vars(self.module_arguments)):
            model.init_args[name] = arguments[name]
        return self._instantiated("model", model)

    def _instantiated(self, section: str, config: Namespace) -> Any:
        whole = Namespace(trainer=Namespace(), evaluation=Namespace())
        whole[section] = config
        try:
            return self._parser(self.subcommand).instantiate_classes(whole)[section]
        except (MisconfigurationException, ValueError) as error:
            raise InputError(str(error)) from error

    def _settle_trainer(self) -> None:
        """Apply the device policy, and give each value one spelling, so that another does not make the stage stale."""
        trainer, device = self.options.trainer, chosen_device()
        if device is not None:
            trainer.accelerator = device.type
            trainer.devices = trainer.devices if device.index is None else [device.index]
        named = trainer.accelerator if trainer.accelerator in ("cpu", "cuda", "mps") else best_device().type
        if named == "cpu":  # Lightning's setting makes every optimizer step look for a GPU driver again.
            os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
        if trainer.precision is None:
            trainer.precision = "bf16-mixed" if has_fast_bf16(named) else "32-true"
        trainer.precision = PRECISIONS.get(str(trainer.precision), trainer.precision)
        trainer.devices = int(trainer.devices) if str(trainer.devices).isdigit() else trainer.devices
        if self.is_classifier and trainer.max_epochs is None and trainer.max_steps == -1:
            trainer.max_epochs = Schedule.epochs

    def _settle_model(self) -> None:
        arguments, trainer, data = self.module_arguments, self.options.trainer, self.options.data.init_args
        for name in self.module_class.parts:
            if isinstance(arguments.get(name), str | dict):  # A YAML file's content belongs in the recipe.
                arguments[name] = part_record(arguments[name])
        if data.get("batch_size") is not None and "batch_size" in arguments:
            arguments.batch_size, data.batch_size = data.batch_size, None
        for name, unset in TRAINER_SETTINGS.items() if issubclass(self.module_class, GAN) else ():
            if trainer[name] != unset and name in arguments:
                arguments[name], trainer[name] = trainer[name], unset


def _fill_in(value: Any, out: str) -> Any:
    """Replace `{out}` in every string of a config."""
    if isinstance(value, Namespace):
        return Namespace(**_fill_in(vars(value), out))
    if isinstance(value, dict):
        return {key: _fill_in(entry, out) for key, entry in value.items()}
    if isinstance(value, list):
        return [_fill_in(entry, out) for entry in value]
    return value.replace("{out}", out) if isinstance(value, str) else value
