"""Crops, flips and colour changes for a whole batch at once, on the device that holds the images.

Images are (B, 3, S, S), as bytes or from 0 to 1. If they were squeezed to that square, (B,) `aspects` give each one's
true width over its height. Results are (B, 3, size, size), from 0 to 1.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

CENTRE_SHARE = 224 / 256
MOST_STRETCH = 4 / 3


def random_crops(images: Tensor, aspects: Tensor | None, size: int, least_area: float) -> Tensor:
    """Random resized crops, half of them mirrored."""
    area, shape, left, top, flip = torch.rand(5, len(images), device=images.device, dtype=torch.float32)
    area = least_area + (1 - least_area) * area
    stretch = ((2 * shape - 1) * math.log(MOST_STRETCH)).exp() / _aspects(images, aspects)
    width, height = (area * stretch).sqrt().clamp(max=1), (area / stretch).sqrt().clamp(max=1)
    x, y = (2 * left - 1) * (1 - width), (2 * top - 1) * (1 - height)
    return _crops(images, size, x, y, torch.where(flip < 0.5, -width, width), height)


def centre_crops(images: Tensor, aspects: Tensor | None, size: int) -> Tensor:
    aspects = _aspects(images, aspects)
    middle = torch.zeros_like(aspects)
    return _crops(
        images, size, middle, middle, CENTRE_SHARE / aspects.clamp(min=1), CENTRE_SHARE * aspects.clamp(max=1)
    )


def whole_pictures(images: Tensor, size: int) -> Tensor:
    middle = torch.zeros(len(images), device=images.device)
    return _crops(images, size, middle, middle, middle + 1, middle + 1)


def jitter_colours(images: Tensor, strength: float) -> Tensor:
    """Change the brightness, contrast and saturation of images from 0 to 1. Hue stays, as it tells classes apart."""
    factors = 1 + strength * (2 * torch.rand(3, len(images), 1, 1, 1, device=images.device) - 1)
    brightness, contrast, saturation = factors
    grey = images.mean(1, keepdim=True)
    rest = (contrast * (1 - saturation) * grey + (1 - contrast) * grey.mean((2, 3), keepdim=True)) * brightness
    return torch.addcmul(rest, images, brightness * contrast * saturation).clamp_(0, 1)


def _aspects(images: Tensor, aspects: Tensor | None) -> Tensor:
    own = images.shape[3] / images.shape[2]
    return torch.full((len(images),), own, device=images.device) if aspects is None else aspects.float()


def _crops(images: Tensor, size: int, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> Tensor:
    """Centres are (B,) from -1 to 1, and sizes (B,) shares of the image."""
    steps = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    columns, lines = x[:, None] + width[:, None] * steps, y[:, None] + height[:, None] * steps
    # Clamping to the outer pixels' centres equals padding with the border, which MPS lacks.
    limits = [1 - 1 / side for side in images.shape[2:]]
    lines, columns = lines.clamp(-limits[0], limits[0]), columns.clamp(-limits[1], limits[1])
    grid = torch.stack(torch.broadcast_tensors(columns[:, None], lines[:, :, None]), -1)
    crops = F.grid_sample(images.float(), grid.float(), align_corners=False)
    return crops if images.is_floating_point() else crops.div_(255)
