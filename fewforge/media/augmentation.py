"""Crops, flips and colour changes for a whole batch at once, on the device that holds the images."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet

CENTRE_SHARE = 224 / 256


@dataclass(frozen=True)
class Pictures:
    """Decoded images.

    Attributes:
        pixels: (N, S, S, 3) bytes, each image squeezed to a square.
        aspects: (N,) each image's width over its height, as the network is to see it.
        index: Their labels and caption vectors.
    """

    pixels: Tensor
    aspects: Tensor
    index: FeatureSet

    def to(self, device: torch.device) -> Self:
        return replace(self, pixels=self.pixels.to(device), aspects=self.aspects.to(device))

    def random_crops(self, rows: Tensor, size: int, least_area: float, rng: torch.Generator) -> Tensor:
        """(B, 3, size, size) random resized crops from 0 to 1, half of them mirrored."""
        area, shape, left, top, flip = torch.rand(5, len(rows), generator=rng, device=rows.device)
        area = least_area + (1 - least_area) * area
        stretch = ((2 * shape - 1) * math.log(4 / 3)).exp() / self.aspects[rows]
        width, height = (area * stretch).sqrt().clamp(max=1), (area / stretch).sqrt().clamp(max=1)
        x, y = (2 * left - 1) * (1 - width), (2 * top - 1) * (1 - height)
        return self._crops(rows, size, x, y, torch.where(flip < 0.5, -width, width), height)

    def centre_crops(self, rows: Tensor, size: int) -> Tensor:
        aspects = self.aspects[rows]
        middle = torch.zeros_like(aspects)
        return self._crops(
            rows, size, middle, middle, CENTRE_SHARE / aspects.clamp(min=1), CENTRE_SHARE * aspects.clamp(max=1)
        )

    def whole(self, rows: Tensor, size: int) -> Tensor:
        middle = torch.zeros(len(rows), device=rows.device)
        return self._crops(rows, size, middle, middle, middle + 1, middle + 1)

    def _crops(self, rows: Tensor, size: int, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> Tensor:
        """Centres are (B,) from -1 to 1, and sizes (B,) shares of the image."""
        steps = (2 * torch.arange(size, device=rows.device) + 1) / size - 1
        columns, lines = x[:, None] + width[:, None] * steps, y[:, None] + height[:, None] * steps
        grid = torch.stack(torch.broadcast_tensors(columns[:, None], lines[:, :, None]), -1)
        images = self.pixels.index_select(0, rows).permute(0, 3, 1, 2).float()
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False).div_(255)


def jitter_colours(images: Tensor, strength: float, rng: torch.Generator) -> Tensor:
    """Change the brightness, contrast and saturation of (B, 3, H, W) images. Hue stays, as it tells classes apart."""
    factors = 1 + strength * (2 * torch.rand(3, len(images), 1, 1, 1, generator=rng, device=images.device) - 1)
    brightness, contrast, saturation = factors
    grey = images.mean(1, keepdim=True)
    rest = (contrast * (1 - saturation) * grey + (1 - contrast) * grey.mean((2, 3), keepdim=True)) * brightness
    return torch.addcmul(rest, images, brightness * contrast * saturation).clamp_(0, 1)
