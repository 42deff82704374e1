"""Statistics of a vision transformer's inner layers, as further views of a picture.

A network's output keeps what tells everyday objects apart. Its inner layers still hold the textures, strokes and
small marks that other fields depend on, and they cost no further forward pass.

Stored models depend on every constant here, so a change needs a new entry in the backbone's recipe.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.utils.seeding import random_signs

# The mean and the log deviation vary less from picture to picture than the two extremes, so they are scaled up.
STATISTIC_SCALES = (2.0, 4.0, 1.0, 1.0)
LEAST_DEVIATION = 1e-3


@dataclass(frozen=True)
class InnerView:
    """
    Attributes:
        depths: The blocks whose outputs are pooled, as shares of the network's depth.
        margin: The share of the picture that is left out on each side.
    """

    part: str
    depths: tuple[float, ...]
    margin: float

    def blocks(self, depth: int) -> list[int]:
        """The indices of its blocks in a network of `depth` blocks."""
        return [max(0, round(share * depth) - 1) for share in self.depths]

    def statistics(self, patches: Mapping[int, Tensor], depth: int) -> Tensor:
        """The (B, side * side, W) layer-normalised patch tokens of each block to (B, 4 W) for each of its own."""
        return torch.cat([patch_statistics(patches[block], self.margin) for block in self.blocks(depth)], 1)

    def reduced(self, statistics: Tensor, token_width: int) -> Tensor:
        """(B, 4 W / 3) unit vectors. A random projection nearly keeps the distances, which `auto` reads."""
        signs = random_signs(reduced_width(token_width), statistics.shape[1], statistics.device)
        return F.normalize(fast_linear(statistics, signs), dim=1)


INNER_VIEWS = (
    InnerView("inner", (8 / 12, 10 / 12, 1.0), margin=0.0),
    InnerView("centre", (6 / 12, 8 / 12), margin=0.25),
)


def reduced_width(token_width: int) -> int:
    return 4 * token_width // 3


def patch_statistics(patches: Tensor, margin: float) -> Tensor:
    """(B, side * side, W) tokens to their (B, 4 W) mean, log deviation, maximum and minimum within the margin."""
    side = round(patches.shape[1] ** 0.5)
    border = min(round(margin * side), (side - 1) // 2)
    kept = patches.unflatten(1, (side, side))[:, border : side - border, border : side - border].flatten(1, 2)
    mean = kept.mean(1)
    deviation = (kept - mean[:, None]).square().mean(1).sqrt().clamp(min=LEAST_DEVIATION)
    statistics = mean, deviation.log(), kept.amax(1), kept.amin(1)
    return torch.cat([scale * values for scale, values in zip(STATISTIC_SCALES, statistics, strict=True)], 1)
