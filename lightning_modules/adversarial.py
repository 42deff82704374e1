"""Manual optimization for the two GANs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fewforge.errors import InputError
from fewforge.utils.batches import Batch
from fewforge.utils.storage import Part
from lightning_modules.base import Stage

Clipping = Literal["norm", "value"]
BETAS = (0.5, 0.999)
# Lightning forbids these Trainer flags under manual optimization, so the GANs take them as arguments.
TRAINER_SETTINGS = {"gradient_clip_val": None, "gradient_clip_algorithm": None, "accumulate_grad_batches": 1}


class GAN(Stage):
    """As Lightning defines it, `global_step` and `max_steps` count the steps of both optimizers."""

    def __init__(self, **parts: Part) -> None:
        super().__init__(**parts)
        self.automatic_optimization = False
        self._waiting: list[Batch] = []

    def accumulated(self, batch: Batch, batch_index: int) -> Batch | None:
        """`accumulate_grad_batches` batches joined into one, whose gradient is their mean. None until then."""
        if (wanted := self.hparams["accumulate_grad_batches"]) < 1:
            raise InputError("accumulate_grad_batches must be at least 1.")
        self._waiting.append(batch)
        is_last = self.trainer.is_last_batch or batch_index + 1 == self.trainer.num_training_batches
        if len(self._waiting) < wanted and not is_last:
            return None
        batches, self._waiting = self._waiting, []
        rows = batch["labels"].ndim - 1
        return batch if len(batches) == 1 else {key: torch.cat([one[key] for one in batches], rows) for key in batch}

    def update(self, optimizer: Any, loss: Tensor) -> None:
        """One step of one of the two optimizers."""
        if self._ranks > 1:  # DDP waits for a gradient of every weight, also of the network that rests.
            loss = loss + 0 * sum(weight.flatten()[0] for weight in self.parameters() if weight.requires_grad)
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if limit := self.hparams["gradient_clip_val"]:
            self.clip_gradients(optimizer, limit, self.hparams["gradient_clip_algorithm"])


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Let gradients pass through a network without computing those of its weights."""
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    network.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)
