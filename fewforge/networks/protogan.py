"""ProtoGAN's decoder and critic (Section 3.3). Its generator is `layers.mlp_generator`."""

from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.networks.layers import LEAK, two_layers


def mlp_decoder(width: int, condition_width: int, hidden: int) -> nn.Module:
    """(B, D) features back to their (B, P) conditions."""
    return two_layers(width, hidden, condition_width)


class Critic(nn.Module):
    """Two layers on a feature and its condition. A last bias would cancel in Eq. 3, so there is none."""

    def __init__(self, width: int, condition_width: int, hidden: int = 1024) -> None:
        super().__init__()
        self.on_features = nn.Linear(width, hidden, bias=False)
        self.on_conditions = nn.Linear(condition_width, hidden)
        self.output = nn.Linear(hidden, 1, bias=False)
        bound = (width + condition_width) ** -0.5  # The two first layers start as one on both inputs would.
        for weight in (*self.on_features.parameters(), *self.on_conditions.parameters()):
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, features: Tensor, conditions: Tensor) -> Tensor:
        """(B, D) and (B, P) to (B,) scores."""
        hidden = F.leaky_relu(self.on_features(features) + self.on_conditions(conditions), LEAK)
        return self.output(hidden).squeeze(-1)
