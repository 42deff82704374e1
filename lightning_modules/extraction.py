"""Extraction shared among the ranks of a Trainer."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from fewforge.backbones import Backbone
from fewforge.backbones.extraction import Encoded, all_or_name, extract
from fewforge.media.folders import Item


class Extraction(LightningModule):
    """Each rank encodes every `world_size`-th file, and all ranks end with all results."""

    def __init__(self, backbone: str, frames: int, items: Sequence[Item]) -> None:
        super().__init__()
        self.backbone, self.frames, self.items = backbone, frames, items
        self.results: list[Any] = [None] * len(items)

    def predict_step(self, _: Any) -> None:
        ranks = self.trainer.world_size
        # The backbone is opened here, once Lightning has chosen this rank's GPU.
        backbone = Backbone(self.backbone, self.frames).to(self.device)
        shares: list[Any] = [extract(backbone, self.items[self.global_rank :: ranks])] * ranks
        if ranks > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        for rank, share in enumerate(shares):
            self.results[rank::ranks] = share


def extract_on_ranks(trainer: Trainer, backbone: str, frames: int, items: Sequence[Item]) -> list[Encoded] | None:
    """Every item's result on the first rank, and None on the others."""
    extraction = Extraction(backbone, frames, items)
    trainer.predict(extraction, [0], return_predictions=False)
    return all_or_name(extraction.results) if trainer.is_global_zero else None
