"""A fit that diverges ends with a message, and leaves no network."""

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from fewforge.errors import InputError


class StopOnDivergence(Callback):
    def __init__(self, stage: str) -> None:
        self.stage = stage

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        losses = {name: value for name, value in trainer.callback_metrics.items() if name.startswith("train/")}
        weights = torch.nn.utils.get_total_norm([weight.detach() for weight in pl_module.parameters()])
        if broken := [name for name, value in (losses | {"weights": weights}).items() if not value.isfinite()]:
            raise InputError(
                f"{self.stage} diverged in epoch {trainer.current_epoch + 1}: {', '.join(broken)} not finite. "
                "Lower model.learning_rate, or set trainer.precision to 32-true."
            )
