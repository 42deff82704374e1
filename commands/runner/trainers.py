"""A stage's Trainers: the user's settings, with the project's callbacks and loggers beside the user's own."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, RichProgressBar
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from commands.runner.cli import StageCLI
from fewforge.errors import InputError
from fewforge.utils import ranks
from fewforge.utils.sharing import without_paths
from lightning_modules.callbacks.resume import ResumePoint, WholeCheckpointIO

DEVICE_SETTINGS = ("accelerator", "devices", "num_nodes", "strategy", "precision", "plugins")
SILENT = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
STATUS_AFTER_SIGTERM = 143


def stage_trainer(
    config: StageCLI,
    recipe: dict[str, Any],
    callbacks: Sequence[Callback] = (),
    checkpoint: Path | None = None,
    start: dict[str, Any] | None = None,
    run: int = 0,
    validates: bool = True,
) -> Trainer:
    """
    Args:
        checkpoint: Where a fit keeps the checkpoint that it resumes from.
        start: The checkpoint that the Trainer will be told to load.
        validates: Whether the fit has validation classes.
    """
    options, given = config.options, vars(config.build("trainer"))
    root = config.folder if given["default_root_dir"] is None else Path(given["default_root_dir"]) / options.name
    callbacks, plugins = [*listed(given["callbacks"]), *callbacks], listed(given["plugins"])
    for callback in callbacks:  # The same folder every time, so that a resumed fit remembers its best checkpoint.
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str((root / "checkpoints" / f"run-{run}").resolve())
    if not validates:  # Otherwise callbacks that monitor a training loss would wait for a validation that never comes.
        given |= {"check_val_every_n_epoch": 1, "val_check_interval": None}
    if checkpoint and given["enable_checkpointing"] is not False:
        callbacks.append(ResumePoint(checkpoint, options.checkpoint_seconds))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(WholeCheckpointIO(start))

    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    wants_bar = given["enable_progress_bar"]
    show_progress = (has_bar or sys.stderr.isatty()) if wants_bar is None else wants_bar
    if show_progress and not has_bar:
        callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))

    loggers = [CSVLogger(root, "logs")] if given["logger"] in (None, True) else listed(given["logger"])
    if options.wandb and not config.is_dev_run:
        from commands.runner.tracking import wandb_logger

        loggers.append(
            wandb_logger(options.wandb, config.folder, recipe | {"data": without_paths(config.plain["data"])})
        )
    saves = given["enable_checkpointing"] is not False and any(isinstance(one, Checkpoint) for one in callbacks)
    own = {"callbacks": callbacks, "plugins": plugins, "logger": loggers, "default_root_dir": root}
    with lightning_errors():
        return Trainer(**given | own | {"enable_progress_bar": show_progress, "enable_checkpointing": saves})


def one_device_trainer(config: StageCLI, device_index: int | None) -> Trainer:
    """For one of many small fits that a rank makes on its own, without logs or checkpoints."""
    given = vars(config.build("trainer"))
    callbacks = [one for one in listed(given["callbacks"]) if not isinstance(one, Checkpoint | ProgressBar)]
    alone = {"devices": 1 if device_index is None else [device_index], "num_nodes": 1, "strategy": "auto"}
    return Trainer(**given | SILENT | alone | {"callbacks": callbacks, "profiler": None})


class _Nothing(LightningModule):
    def predict_step(self, batch: Any) -> None:
        pass


def start_ranks(config: StageCLI) -> Trainer:
    """Start the stage's processes, which then share out work outside a fit too. The Trainer knows this one's device."""
    given = vars(config.build("trainer"))
    with lightning_errors():
        trainer = Trainer(**{key: given[key] for key in DEVICE_SETTINGS}, **SILENT)  # type: ignore[arg-type]
        if trainer.world_size > 1 and ranks.world_size() == 1:
            trainer.predict(_Nothing(), [0], return_predictions=False)
    return trainer


@contextmanager
def lightning_errors() -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise InputError(f"{error} Correct the trainer's settings.") from error
    except SIGTERMException:  # Lightning would end with status 0.
        sys.exit(STATUS_AFTER_SIGTERM)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []
