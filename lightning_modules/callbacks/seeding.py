"""Random numbers that depend on the epoch alone."""

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from fewforge.utils.seeding import derive_seed


class SeedEachEpoch(Callback):
    """Makes a resumed fit equal an unbroken one, whatever draws random numbers within an epoch."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(derive_seed(self.seed, "noise", trainer.current_epoch, trainer.global_rank))
