"""What the runners of all stages share: the data, the ranks, the folder and the config that is saved there."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from commands.runner.cli import StageCLI
from commands.runner.dev_runs import discarded
from commands.runner.saved_config import config_text
from commands.runner.trainers import start_ranks
from commands.runner.versions import CONFIG_NAME
from datamodules.few_shot import FewShotData
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import using_device
from fewforge.utils.files import locked, written_whole

log = logging.getLogger("fewforge.stage")
say = rank_zero_only(log.info)

PREDICTIONS_NAME = "predictions.npz"


class StageRunner(ABC):
    """Carries out `fit`, `validate`, `test` and `predict` for one stage. Under DDP every rank makes the same calls.

    Args:
        shared_data: The DataModules of the other stages by their configs, so that features are made only once.
    """

    recipe: dict[str, Any]

    def __init__(self, config: StageCLI, shared_data: dict[str, FewShotData] | None = None) -> None:
        self.config, self.options, self.folder = config, config.options, config.folder
        shared_data = {} if shared_data is None else shared_data
        self.data: FewShotData = shared_data.setdefault(repr(self.options.data), config.build("data"))

    @abstractmethod
    def check(self) -> None:
        """Refuse unsuitable settings, and unsuitable data from its labels alone, before any stage trains."""

    @abstractmethod
    def is_up_to_date(self) -> bool: ...

    @abstractmethod
    def fit(self, ckpt_path: str | None = None) -> None: ...

    @abstractmethod
    def validate(self, ckpt_path: str | None) -> None: ...

    @abstractmethod
    def test(self, ckpt_path: str | None) -> None: ...

    @abstractmethod
    def predict(self, ckpt_path: str | None) -> None: ...

    def needs(self) -> list[str]:
        """The stages whose networks this one reads. Stored features need no backbone."""
        encodes = not self.data.path.exists() or not isinstance(self.data.source, FeatureSet)
        return self.config.stages_named_in(*["data"] * encodes, "model", "evaluation")

    def configure_data(self) -> None:
        """Ask the DataModule, which other stages use too, for this stage's batches."""
        self.data.batch_size = self.config.module_arguments.get("batch_size") or self.data.batch_size
        if hasattr(self.data, "image_size"):
            vars(self.data).update(image_size=None, with_text=True)

    @contextmanager
    def started(self) -> Iterator[None]:
        """With the stage's ranks running, each on its own device."""
        trainer = start_ranks(self.config)
        self.device, self.precision = trainer.strategy.root_device, trainer.precision
        self.data.extraction = self.device, self.precision
        self.configure_data()
        with using_device(self.device):
            yield

    def check_validation_classes(self) -> None:
        if not self.data.validates:
            raise InputError(
                "Validation needs held-out classes. Train and validate with --data.validation_classes 2 or more."
            )

    def save_config(self) -> None:
        with written_whole(self.folder / CONFIG_NAME) as partial:
            partial.write_text(config_text(self.config.plain), encoding="utf-8")

    def print_metrics(self, metrics: Mapping[str, float]) -> None:
        if is_first_rank():
            print_table(Table("", "", ["metric", "value"], [[name, value] for name, value in metrics.items()]))

    def write_predictions(self, rows: FeatureSet, trained_classes: tuple[str, ...]) -> None:
        if is_first_rank():
            replace(rows, trained_classes=trained_classes).save(self.folder / PREDICTIONS_NAME)
            print(self.folder / PREDICTIONS_NAME)

    def finish_tracking(self, trainer: Trainer, has_results: bool = False) -> None:
        if self.options.wandb and not self.config.is_dev_run and is_first_rank():
            from commands.runner.tracking import finish_run

            finish_run(cast(WandbLogger, trainer.loggers[-1]), self.folder, self.needs(), has_results)


def is_first_rank() -> bool:
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


@contextmanager
def experiment_folder(out: Path, is_dev_run: bool) -> Iterator[None]:
    """The first rank keeps other commands out, and clears up after a fast_dev_run."""
    with locked(out, is_first_rank()), discarded(out, is_first_rank() and is_dev_run):
        yield
