"""A record, in every checkpoint, of what its runs were trained on."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.checkpoints import mark


class RecordProvenance(Callback):
    def __init__(self, runs: list[dict[str, Any]]) -> None:
        self.runs = runs

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        mark(checkpoint, runs=self.runs)
