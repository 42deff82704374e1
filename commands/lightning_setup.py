"""Lightning's parser and logs, made to behave like the rest of the command line."""

import logging
import warnings
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from fewforge.errors import InputError
from fewforge.utils.devices import best_device


class Parser(LightningArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str, ex: Exception | None = None) -> Any:
        cause: BaseException | None = ex
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise cause or InputError(f"{message}\nCorrect the config, or see --help.")


def parse_trainer(keys: list[str]) -> tuple[Trainer, str | None]:
    """A Trainer from `--trainer.KEY VALUE` arguments, for work that is no stage, and its precision if one is given."""
    quieten_lightning()
    parser, device = Parser(), best_device()
    parser.add_lightning_class_args(Trainer, "trainer")
    devices = 1 if device.index is None else [device.index]
    parser.set_defaults({"trainer.logger": False, "trainer.enable_progress_bar": False, "trainer.devices": devices})
    settings = parser.instantiate_classes(parser.parse_args(keys)).trainer
    if settings.accelerator == "auto":  # Lightning's own choice would pass over --device.
        settings.accelerator = device.type
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"{error} Correct the --trainer keys.") from error
    return trainer, None if settings.precision is None else trainer.precision


def quieten_lightning() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # Their reports go through the log.
    for message in (
        ".*does not have many workers",
        ".*in eval mode at the start of training",
        "Checkpoint directory .* exists and is not empty",
        "You defined a `validation_step` but have no `val_dataloader`",
        "LightningCLI's args parameter",
        "The number of training batches",
        ".*length of `.*` across ranks is zero",
        ".*is deprecated, use `isinstance",
        "Experiment logs directory",
        "There is a wandb run already in progress",
        "predict returned None",
        "torch.distributed.nn.functional.* is deprecated",  # What replaces it is private.
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", "(?s).*(JsonargparseDeprecationWarning|will be removed in v5)")
