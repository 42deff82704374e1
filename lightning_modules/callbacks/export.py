"""A fit's trained networks as files that need no Lightning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from fewforge.fast.stacked import unstack
from fewforge.utils.storage import network_path, save_network
from lightning_modules.base import Stage
from lightning_modules.callbacks.resume import STACK_CHECKPOINT, checkpoint_path, write_checkpoint
from lightning_modules.checkpoints import read_checkpoint, split_stack


@dataclass(frozen=True)
class Member:
    """One run's module, and what it is trained on."""

    module: Stage
    run: int
    provenance: dict[str, Any]


class ExportNetworks(Callback):
    """Writes each run's network: the best one if a ModelCheckpoint monitors a metric, and otherwise the last."""

    def __init__(self, folder: Path, members: Sequence[Member]) -> None:
        self.folder, self.members = folder, members

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            if len(self.members) > 1:
                self._split(pl_module)
            elif best := _best_checkpoint(trainer):
                self.members[0].module.load_state_dict(read_checkpoint(best)["state_dict"])
            for member in self.members:
                network = member.module.export()
                network.provenance = member.provenance
                save_network(network, network_path(self.folder, member.run))
            (self.folder / STACK_CHECKPOINT).unlink(missing_ok=True)
        trainer.strategy.barrier()

    def _split(self, stack: LightningModule) -> None:
        """Give each run of a stack its own weights and its own checkpoint."""
        for position, member in enumerate(self.members):
            member.module.load_state_dict(unstack(stack.state_dict(), position))
        if (path := self.folder / STACK_CHECKPOINT).is_file():
            for member, checkpoint in zip(self.members, split_stack(read_checkpoint(path)), strict=True):
                write_checkpoint(checkpoint, checkpoint_path(self.folder, member.run))


def _best_checkpoint(trainer: Trainer) -> Path | None:
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor and callback.best_model_path:
            return Path(callback.best_model_path)
    return None
