"""ProtoGAN's final classifier (Section 3.4)."""

import torch
from torch import Tensor, nn

from fewforge.networks.layers import LEAST_SCALE
from fewforge.utils.storage import Network, Part, build_part, part_record


def unit_scale(features: Tensor) -> Tensor:
    """The root mean square of (N, D) features. Divided by it, those of any backbone suit one learning rate."""
    return features.square().mean().sqrt().clamp(min=LEAST_SCALE)


def linear_layer(width: int, classes: int) -> nn.Linear:
    """The loss is convex, so the weights start from zero and need no seed."""
    layer = nn.Linear(width, classes)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class FinalClassifier(Network):
    scale: Tensor

    def __init__(self, width: int, classes: int, network: Part = None) -> None:
        super().__init__(width=width, classes=classes, network=part_record(network))
        self.layers = build_part(network, linear_layer, width=width, classes=classes)
        self.register_buffer("scale", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        """(B, D) features to (B, C) logits."""
        return self.layers(features / self.scale)
