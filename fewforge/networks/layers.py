"""What the papers' small networks share."""

import torch
from torch import Tensor, nn

LEAK = 0.2
LEAST_SCALE = 1e-8


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(LEAK), nn.Linear(hidden, outputs))


class ConditionalGenerator(nn.Sequential):
    """Layers that take a condition and noise side by side."""

    def forward(self, conditions: Tensor, noise: Tensor) -> Tensor:  # type: ignore[override]
        """(B, P) and (B, Z) to (B, D)."""
        return super().forward(torch.cat([conditions, noise], -1))


def mlp_generator(width: int, condition_width: int, noise_width: int, hidden: int = 1024) -> ConditionalGenerator:
    return ConditionalGenerator(*two_layers(condition_width + noise_width, hidden, width))
