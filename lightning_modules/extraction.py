"""Extraction shared among the ranks of a Trainer."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from fewforge.backbones import Backbone
from fewforge.backbones.extraction import Encoded
from fewforge.backbones.ranks import encode_shared, placed
from fewforge.errors import InputError
from fewforge.media.folders import Item


class Extraction(LightningModule):
    """One step, after which every rank has every item's result.

    Args:
        precision: One of the Trainer's, or None for the fastest of each rank's device.
    """

    def __init__(self, backbone: Backbone, items: Sequence[Item], precision: str | None = None) -> None:
        super().__init__()
        self.backbone, self.items, self.precision = backbone, items, precision
        self.results: list[Encoded | InputError] | None = None

    def predict_step(self, _: Any) -> None:
        self.extract()

    def extract(self) -> list[Encoded | InputError]:
        device = self.trainer.strategy.root_device
        with torch.autocast(
            device.type, enabled=False
        ):  # The networks have their own precision, and hashes need float32.
            self.results = encode_shared(placed(self.backbone, device, self.precision), self.items)
        return self.results


def extract_on_ranks(
    trainer: Trainer, backbone: Backbone, items: Sequence[Item], precision: str | None = None
) -> list[Encoded | InputError]:
    """Each item's result, or the error that names it."""
    extraction = Extraction(backbone, items, precision)
    trainer.predict(extraction, [0], return_predictions=False)
    # A strategy that spawns its ranks leaves their results only in the cache.
    return extraction.results or extraction.extract()
