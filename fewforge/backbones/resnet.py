"""The image paper's encoder (Section 4.2)."""

import torch
from torch import Tensor, nn

from fewforge.utils.storage import Network

WIDTH = 256


class HalfResNet(Network):
    """ResNet-18 at widths 32, 64, 128 and 256, then `dense_layers` 256-wide layers with LeakyReLU.

    Args:
        centre_crop: Whether it is shown the centre of a picture, as in the paper, or all of it squeezed to a square.
            A file that does not say was trained for the centre.
    """

    def __init__(self, image_size: int = 224, dense_layers: int = 2, centre_crop: bool = True) -> None:
        super().__init__(image_size=image_size, dense_layers=dense_layers, centre_crop=centre_crop)
        if not (8 <= image_size <= 1024 and 0 <= dense_layers <= 8):
            raise ValueError("image_size must lie between 8 and 1024, and dense_layers between 0 and 8")
        widths = (32, 32, 32, 64, 64, 128, 128, 256, WIDTH)
        self.trunk = nn.Sequential(
            *_normed_convolution(3, 32, 7, stride=2),
            nn.MaxPool2d(3, 2, padding=1),
            nn.ReLU(inplace=True),  # The same result as before pooling, on a quarter of the values.
            *map(ResidualBlock, widths, widths[1:]),
        )
        dense = [layer for _ in range(dense_layers) for layer in (nn.LeakyReLU(), nn.Linear(WIDTH, WIDTH))]
        self.dense = nn.Sequential(*dense[1:])

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) pixels from 0 to 1 to (B, 256) embeddings, taken before the last activation."""
        centred = ((pixels - 0.45) * 4).contiguous(memory_format=torch.channels_last)
        return self.dense(self.trunk(centred).mean((2, 3)))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            *_normed_convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *_normed_convolution(outputs, outputs, 3),
        )
        self.shortcut = nn.Sequential(*_normed_convolution(inputs, outputs, 1, stride) if stride > 1 else ())

    def forward(self, maps: Tensor) -> Tensor:
        return self.body(maps).add_(self.shortcut(maps)).relu_()


def _normed_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
