"""ProtoGAN's class prototypes and the network that predicts them (Section 3.2)."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.networks.layers import LEAST_SCALE, two_layers
from fewforge.utils.storage import Network, Part, build_part, part_record

Pooling = Literal["average", "max", "none"]
POOLED_WIDTH = 128


def pool(class_means: Tensor, pooling: Pooling) -> Tensor:
    """Eq. 1's reduction: (C, D) to (C, 128), or unchanged for `none`."""
    if pooling == "none":
        return class_means
    return (F.adaptive_avg_pool1d if pooling == "average" else F.adaptive_max_pool1d)(class_means, POOLED_WIDTH)


def pooled_width(width: int, pooling: Pooling) -> int:
    return width if pooling == "none" else POOLED_WIDTH


def feature_scale(features: Tensor) -> Tensor:
    """The CPTN and ProtoGAN divide features by this, their standard deviation."""
    return features.std().clamp(min=LEAST_SCALE)


def prototype_layers(width: int, prototype_width: int, hidden: int) -> nn.Module:
    return two_layers(width, hidden, prototype_width)


class PrototypeNetwork(Network):
    """The CPTN. A sigmoid cannot reach negative targets, so `signed` features get no last activation."""

    scale: Tensor

    def __init__(
        self, width: int, signed: bool, pooling: Pooling = "average", hidden: int = 1024, network: Part = None
    ) -> None:
        super().__init__(width=width, signed=signed, pooling=pooling, hidden=hidden, network=part_record(network))
        sizes = {"width": width, "prototype_width": pooled_width(width, pooling), "hidden": hidden}
        self.layers = build_part(network, prototype_layers, **sizes)
        self.register_buffer("scale", torch.ones(1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) features to (B, P) prototypes."""
        prototypes = self.layers(features / self.scale)
        return prototypes if self.settings["signed"] else prototypes.sigmoid()
