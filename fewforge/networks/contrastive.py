"""One member of the contrastive generator."""

from torch import Tensor, nn
from torch.nn import functional as F


class CaptionNetwork(nn.Module):
    """A hidden layer on each caption, the mean over an image's captions, and a linear layer."""

    def __init__(self, text_width: int, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first, self.dropout, self.last = (
            nn.Linear(text_width, hidden),
            nn.Dropout(dropout),
            nn.Linear(hidden, width),
        )

    def forward(self, text: Tensor, shares: Tensor) -> Tensor:
        """(B, K, T) captions, with (B, K) shares that add up to 1, to (B, width)."""
        hidden = self.dropout(F.gelu(self.first(text)))
        return self.last((hidden * shares[..., None].to(hidden.dtype)).sum(1))
