"""Checkpoints that a kill cannot damage."""

import logging
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer, callbacks
from pytorch_lightning.plugins.io import TorchCheckpointIO

from fewforge.utils.files import written_whole
from lightning_modules.checkpoints import Checkpoint, read_checkpoint

log = logging.getLogger("fewforge.stage")

STACK_CHECKPOINT = "stack.ckpt"


def checkpoint_path(stage_folder: Path, run: int) -> Path:
    return stage_folder / (f"last-{run}.ckpt" if run else "last.ckpt")


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with written_whole(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # How torch reports a full disk.
            raise OSError(f"Could not write {path}: {error.__context__ or error}") from error


class WholeCheckpointIO(TorchCheckpointIO):
    """
    Args:
        start: The checkpoint that the Trainer is about to load, if it has been read and checked already.
    """

    def __init__(self, start: Checkpoint | None = None) -> None:
        self.start = start

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> Checkpoint:
        start, self.start = self.start, None
        return start or read_checkpoint(Path(path))


class ResumePoint(callbacks.Checkpoint):
    """Saves one checkpoint after the last epoch, and after any epoch once `seconds` have passed."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds = path, seconds
        self.saved_at = time.monotonic()
        self.saved_step: int | None = None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.strategy.broadcast(last or time.monotonic() - self.saved_at >= self.seconds):
            self._save(trainer, trainer.current_epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.saved_step != trainer.global_step:  # Another limit ended the fit.
            self._save(trainer, trainer.current_epoch)

    def _save(self, trainer: Trainer, epochs: int) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self.saved_at, self.saved_step = time.monotonic(), trainer.global_step
        if trainer.is_global_zero and trainer.progress_bar_callback is None:
            metrics = trainer.callback_metrics.items()
            figures = ", ".join(f"{name} {value:.4g}" for name, value in metrics if "norm" not in name)
            log.info("%s: epoch %d of %s, %s", self.path.parent.name, epochs, trainer.max_epochs, figures)
