"""ProtoGAN's critic and its WGAN-GP loss (Eq. 3)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.networks.stacked import LEAK, StackedLinear, product
from fewforge.utils.storage import Network


class Critic(Network):
    """Two layers on a feature and its condition. A last bias would cancel in Eq. 3, so there is none."""

    def __init__(self, width: int, condition_width: int, hidden: int = 1024, runs: int = 1) -> None:
        super().__init__(width=width, condition_width=condition_width, hidden=hidden, runs=runs)
        joint = StackedLinear(runs, width + condition_width, hidden)
        on_features, on_conditions = joint.weight.detach().split([width, condition_width], 2)
        self.on_features, self.on_conditions = nn.Parameter(on_features.clone()), nn.Parameter(on_conditions.clone())
        self.bias, self.output = joint.bias, StackedLinear(runs, hidden, 1).weight

    def forward(self, features: Tensor, conditions: Tensor) -> Tensor:
        """(R, B, D) and (R, B, P) to (R, B) scores."""
        hidden = product(features, self.on_features.mT) + product(conditions, self.on_conditions.mT) + self.bias
        return (F.leaky_relu(hidden, LEAK) * self.output).sum(-1)

    def loss(
        self, real: Tensor, fake: Tensor, conditions: Tensor, mix: Tensor, alpha: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss summed over runs, and each run's (R,) distance and penalty.

        The penalty is taken at `mix * real + (1 - mix) * fake`, with `mix` of shape (R, B, 1).
        """
        device = real.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else real.dtype
        with torch.autocast(device, enabled=False):
            weights = self.on_features, self.on_conditions, self.bias, self.output
            return _CriticLoss.apply(*weights, real.to(dtype), fake.to(dtype), conditions.to(dtype), mix, alpha)


class _CriticLoss(torch.autograd.Function):
    """The loss and its gradient in closed form, with half the products of a double backward pass.

    With hidden values h = W x + V c + b, slopes s = LeakyReLU'(h) and output weights w, the score is (s * h) . w and
    its gradient in x is W' (s * w). h is linear in x, so an interpolated point needs no product of its own.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        on_features, on_conditions, bias, output, real, fake, conditions, mix, alpha = inputs
        batch, low = real.shape[1], real.dtype
        low_weights = on_features.to(low)
        pair = torch.cat([real, fake], 1)
        shared = product(conditions, on_conditions.to(low).mT).add_(bias.to(low))
        hidden = product(pair, low_weights.mT).unflatten(1, (2, batch)).add_(shared[:, None])
        slopes = hidden.sign().clamp_(min=LEAK)
        activations = (slopes * hidden).sum(2, dtype=output.dtype) / batch
        gap = activations[:, 1:] - activations[:, :1]
        distance = -(gap * output).sum((1, 2))

        # The penalty keeps the weights' own precision.
        mixed_slopes = torch.lerp(hidden[:, 1], hidden[:, 0], mix.to(low)).sign_().to(output.dtype).clamp_(min=LEAK)
        weighted = mixed_slopes * output
        gradients = product(weighted, on_features)
        norms = gradients.norm(dim=2, keepdim=True)
        penalty = (norms - 1).square().mean((1, 2))
        pulls = gradients.mul_(2 * alpha * (norms - 1) / norms.clamp(min=1e-12)).to(low)

        on_output = gap + mixed_slopes.mul_(product(pulls, low_weights.mT)).mean(1, keepdim=True)
        ctx.save_for_backward(torch.cat([pair, pulls], 1), conditions, slopes, weighted, output, on_output)
        ctx.mark_non_differentiable(distance, penalty)
        return (alpha * penalty - distance).sum(), distance, penalty

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        rows, conditions, slopes, weighted, output, on_output = ctx.saved_tensors
        share = outer[0] / conditions.shape[1]
        toward_fake = (output * share).to(rows.dtype)
        from_real, from_fake = slopes[:, 0] * -toward_fake, slopes[:, 1] * toward_fake
        flows = torch.cat([from_real, from_fake, (weighted * share).to(rows.dtype)], 1)
        shared = from_real + from_fake
        on_bias = shared.sum(1, keepdim=True, dtype=output.dtype)
        return product(flows.mT, rows), product(shared.mT, conditions), on_bias, on_output * outer[0], *(None,) * 5
