"""Lightning's parser and logs, made to behave like the rest of the command line."""

import logging
import warnings
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from fewforge.errors import InputError


class Parser(LightningArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str, ex: Exception | None = None) -> Any:
        cause: BaseException | None = ex
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise cause or InputError(f"{message}\nCorrect the config, or see --help.")


def parse_trainer(keys: list[str]) -> Trainer:
    """A Trainer from `--trainer.KEY VALUE` arguments, for work that is no stage."""
    quieten_lightning()
    parser = Parser()
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({"trainer.logger": False, "trainer.enable_progress_bar": False, "trainer.devices": 1})
    return Trainer(**parser.instantiate_classes(parser.parse_args(keys)).trainer)


def quieten_lightning() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "LightningCLI's args parameter",
        "The number of training batches",
        ".*length of `.*` across ranks is zero",
        ".*is deprecated, use `isinstance",
        "Experiment logs directory",
        "There is a wandb run already in progress",
        "predict returned None",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", "(?s).*(JsonargparseDeprecationWarning|will be removed in v5)")
