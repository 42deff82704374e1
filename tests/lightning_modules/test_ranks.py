"""Ranks that share out a batch compute what one process computes on all of it."""

from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Callback, LightningDataModule

from datamodules.loaders import Shuffle, ShuffledBatches, training_loader
from fewforge.utils.batches import Rows
from lightning_modules import contrastive, encoder
from tests.lightning_modules.conftest import CASES, fitted, rows, two_processes


class FirstGradient(Callback):
    def __init__(self, path):
        self.path = path

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.is_global_zero:
            weights = optimizer.param_groups[0]["params"]
            statistics = [buffer.float().flatten() for buffer in module.buffers()]
            torch.save([torch.cat([weight.grad.flatten() for weight in weights]), torch.cat(statistics)], self.path)


class WithoutNoise(Callback):
    def on_train_start(self, trainer, module):
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(encoder, "random_crops", lambda images, *_: images.repeat(1, 1, 2, 2))
        self.patch.setattr(contrastive, "random_captions", lambda batch, _: batch["text"])

    def on_train_end(self, trainer, module):
        self.patch.undo()


class OneBatch(LightningDataModule):
    def train_dataloader(self):
        columns = torch.utils.data.default_collate(rows(0))
        return training_loader(Rows(columns), [Shuffle(len(columns["labels"]), 0)], 1, 16, self.trainer)


@pytest.mark.parametrize(("name", "settings"), [("encoder", {}), ("contrastive", {"dropout": 0.0})])
def test_batch_statistics_and_pairs_span_all_ranks(name, settings, tmp_path):
    for devices, ranks in ((1, {}), (2, two_processes())):
        callbacks = [WithoutNoise(), FirstGradient(tmp_path / f"{devices}.pt")]
        fitted(CASES[name](**settings), OneBatch(), callbacks=callbacks, **ranks)
    for one, two in zip(torch.load(tmp_path / "1.pt"), torch.load(tmp_path / "2.pt"), strict=True):
        assert (one - two).norm() < 1e-3 * one.norm()


def test_a_ranks_indices_are_on_its_device_before_its_first_step():
    """The meta device stands in for a GPU."""
    trainer = SimpleNamespace(world_size=2, global_rank=1, strategy=SimpleNamespace(root_device=torch.device("meta")))
    batches = list(ShuffledBatches([Shuffle(24, seed=0)], 3, 8, trainer))
    assert [(batch.device.type, len(batch)) for batch in batches] == [("meta", 4)] * 3
