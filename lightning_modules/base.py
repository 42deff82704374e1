"""What the LightningModules share. None of it needs more than a Trainer and a DataLoader."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from fewforge.utils.batches import Batch, whole_data_set
from fewforge.utils.plugins import reading
from fewforge.utils.storage import Network, Part, part_record
from lightning_modules import checkpoints

N = TypeVar("N", bound=Network)
WARM_UP_SHARE = 1 / 20
FIRST_FACTOR = 0.01


class Stage(LightningModule):
    """A module that trains one stage's networks on batches of named tensors.

    Before its first step it reads the training rows once, for the statistics that no single batch can give.

    Attributes:
        statistics_of: The tensors of a batch that those statistics need.
        parts: The arguments that take a researcher's own network.
        stacked_runs: How many runs train side by side in this module. See `stacks.py`.
    """

    statistics_of: tuple[str, ...] = ("features", "labels")
    parts: ClassVar[tuple[str, ...]] = ()
    stacked_runs = 1

    def __init__(self, **parts: Part) -> None:
        super().__init__()
        self.recorded_arguments: dict[str, Any] = {name: part_record(part) for name, part in parts.items()}
        self.is_scaled = False
        self._ranks = 1
        self._totals: dict[str, tuple[Tensor, int]] = {}

    def fit_scaling(self, rows: Batch) -> None:
        """Set the scaling that the networks keep, from all training rows. A trained module keeps its own."""

    def fit_targets(self, rows: Batch) -> None:
        """Work out what only the losses need, from all training rows. This happens at the start of every fit."""

    def measure(self, batch: Batch, part: str) -> None:
        """Log the module's metrics on held-out rows as `part/NAME`."""
        raise NotImplementedError

    def export(self) -> Network:
        """A copy of what later stages and saved models need, on the CPU."""
        raise NotImplementedError

    def on_train_start(self) -> None:
        self._ranks = self.trainer.world_size
        if self.statistics_of:
            rows = whole_data_set(self.trainer.train_dataloader, self.statistics_of)
            if not self.is_scaled:
                self.fit_scaling(rows)
            self.fit_targets(rows)
        self.is_scaled = True

    def validation_step(self, batch: Batch) -> None:
        self.measure(batch, "validation")

    def test_step(self, batch: Batch) -> None:
        self.measure(batch, "novel")

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        # A stack's loss is a mean over its runs, and each run must get the gradient that it would get alone.
        super().backward(loss if self.stacked_runs == 1 else loss * self.stacked_runs, *args, **kwargs)

    def placed(self, values: Tensor) -> Tensor:
        """On the module's device and in its precision."""
        return values.to(self.device).to(self.dtype)

    def gathered(self, values: Tensor, dim: int = 0) -> Tensor:
        """The values of all ranks, joined along `dim` and with their gradients, for a loss over pairs of rows."""
        if self._ranks == 1:
            return values
        return torch.cat(list(self.all_gather(values.contiguous(), sync_grads=values.requires_grad)), dim)

    def record(self, **losses: Tensor) -> None:
        """Log each loss's mean over the epoch as `train/NAME`. `self.log` would cost a tenth of a GAN's step."""
        for name, loss in losses.items():
            total, count = self._totals.get(name, (0, 0))
            self._totals[name] = loss.detach().float() + total, count + 1

    def on_train_epoch_start(self) -> None:
        self._totals = {}

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        """Let callbacks that act before the epoch ends monitor the means so far."""
        is_last = self.trainer.is_last_batch or batch_index + 1 == self.trainer.num_training_batches
        if is_last or batch_index % max(1, self.trainer.log_every_n_steps) == 0:  # type: ignore[attr-defined]
            self.trainer.callback_metrics.update(self._means())

    def on_train_epoch_end(self) -> None:
        self.log_dict(self._means(), prog_bar=True, sync_dist=True)

    def adam(self, name: str, weights: Iterable[Tensor], **options: Any) -> torch.optim.Adam:
        """Adam at the module's learning rate, named for the logs. Lightning cannot clip a fused one's gradients."""
        clips = self.hparams.get("gradient_clip_val") or (self._trainer and self._trainer.gradient_clip_val)
        group = {"params": [weight for weight in weights if weight.requires_grad], "name": name}
        return torch.optim.Adam([group], self.hparams["learning_rate"], fused=not clips, **options)

    def cosine_schedule(self) -> Callable[[int], float]:
        """The learning rate's factor at each step: a warm-up, then a fall to zero when the Trainer is due to stop."""
        steps = self.trainer.estimated_stepping_batches

        def factor(step: int) -> float:
            done = min(1.0, step / steps) if steps > 0 else WARM_UP_SHARE  # A fit without end keeps its rate.
            return min(1.0, FIRST_FACTOR + done / WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2

        return factor

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = dict(self.hparams) | self.recorded_arguments
        checkpoints.mark(checkpoint, stage=type(self).__name__)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(checkpoints.of_run(checkpoint, 0))
        self.is_scaled = True

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's own, which here never runs code that only the checkpoint names, and opens format version 1."""
        for name in set(cls.parts) & kwargs.keys():
            if isinstance(kwargs[name], str | dict):
                kwargs[name] = part_record(kwargs[name])
        if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
            kwargs = checkpoints.missing_arguments(Path(checkpoint_path), kwargs) | kwargs
        kwargs.setdefault("weights_only", True)
        with reading(checkpoint_path):
            return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def _means(self) -> dict[str, Tensor]:
        reduce = self.trainer.strategy.reduce
        return {f"train/{name}": reduce(total / count) for name, (total, count) in self._totals.items()}


def every_step(optimizer: torch.optim.Optimizer, factor: Callable[[int], float]) -> Any:
    """For `configure_optimizers`: the learning rate is scaled by `factor(step)`."""
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": LambdaLR(optimizer, factor), "interval": "step"}}


def frozen_copy(network: N) -> N:
    return deepcopy(network).to("cpu", torch.float32).requires_grad_(False).eval()
