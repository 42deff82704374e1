"""Checkpoints that a kill cannot damage."""

import logging
import pickle
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from fewforge.errors import InputError
from fewforge.utils.files import written_whole

log = logging.getLogger("fewforge.stage")

CHECKPOINT_NAME = "last.ckpt"
CHECKPOINT_VERSION = 1


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load tensors and plain values only."""
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        if checkpoint["fewforge"]["format_version"] != CHECKPOINT_VERSION:
            raise InputError(f"{path} has a later checkpoint format. Upgrade fewforge to read it.")
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not a fewforge checkpoint, or is damaged. Remove it, or give another.") from error
    return checkpoint


class WholeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with written_whole(Path(path)) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # How torch reports a full disk.
                raise OSError(f"Could not write {path}: {error.__context__ or error}") from error

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class ResumePoint(Checkpoint):
    """Saves the stage's one checkpoint after the last epoch, and after any epoch once `seconds` have passed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.strategy.broadcast(last or time.monotonic() - self.saved_at >= self.seconds):
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch != trainer.max_epochs:  # Another limit ended the fit.
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        folder = Path(trainer.default_root_dir)
        trainer.save_checkpoint(folder / CHECKPOINT_NAME, weights_only=False)
        self.saved_at = time.monotonic()
        if trainer.is_global_zero and trainer.progress_bar_callback is None:
            figures = ", ".join(
                f"{name} {value:.4g}" for name, value in trainer.callback_metrics.items() if "norm" not in name
            )
            log.info("%s: epoch %d of %s, %s", folder.name, trainer.current_epoch + 1, trainer.max_epochs, figures)
