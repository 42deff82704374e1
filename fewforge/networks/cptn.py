"""ProtoGAN's class prototypes and the network that predicts them (Section 3.2)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.networks.stacked import two_layers
from fewforge.utils.storage import Network

Pooling = Literal["average", "max", "none"]
POOLED_WIDTH = 128


def pool(class_means: Tensor, pooling: Pooling) -> Tensor:
    """Eq. 1's reduction: (C, D) to (C, 128), or unchanged for `none`."""
    if pooling == "none":
        return class_means
    return (F.adaptive_avg_pool1d if pooling == "average" else F.adaptive_max_pool1d)(class_means, POOLED_WIDTH)


def pooled_width(width: int, pooling: Pooling) -> int:
    return width if pooling == "none" else POOLED_WIDTH


class PrototypeNetwork(Network):
    """The CPTN. A sigmoid cannot reach negative targets, so `signed` features get no last activation."""

    scale: Tensor

    def __init__(
        self, width: int, signed: bool, pooling: Pooling = "average", hidden: int = 1024, runs: int = 1
    ) -> None:
        super().__init__(width=width, signed=signed, pooling=pooling, hidden=hidden, runs=runs)
        self.layers = two_layers(runs, width, hidden, pooled_width(width, pooling))
        self.register_buffer("scale", torch.ones(runs, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """(R, B, D) features to (R, B, P) prototypes."""
        prototypes = self.layers(features / self.scale)
        return prototypes if self.settings["signed"] else prototypes.sigmoid()
