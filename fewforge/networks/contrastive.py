"""One member of the contrastive generator."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class CaptionNetwork(nn.Module):
    """A hidden layer on each caption, the mean over an image's captions, and a linear layer."""

    def __init__(self, text_width: int, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last, self.dropout = nn.Linear(text_width, hidden), nn.Linear(hidden, width), dropout

    def forward(self, text: Tensor, shares: Tensor) -> Tensor:
        """(B, K, T) captions, with (B, K) shares that add up to 1, to (B, width)."""
        hidden = F.gelu(self.first(text))
        if self.training:  # On a CPU, this takes half the time of nn.Dropout.
            hidden = hidden * (torch.rand(hidden.shape, device=hidden.device) >= self.dropout)
            shares = shares / (1 - self.dropout)
        return self.last((hidden * shares[..., None].to(hidden.dtype)).sum(1))
