"""ProtoGAN's Eq. 3 for the usual critic, in closed form, with half the products of a double backward pass.

With hidden values h = W x + V c + b, slopes s = LeakyReLU'(h) and output weights w, the score is (s * h) . w, and its
gradient in x is W' (s * w). h is linear in x, so an interpolated point needs no product of its own. Shapes are given
for one run, and a stack puts its runs in front.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fewforge.fast.stacked import product
from fewforge.networks.layers import LEAK
from fewforge.networks.protogan import Critic

LEAST_NORM = 1e-12


def is_usual(critic: nn.Module) -> bool:
    """Whether it has the layers that the closed form knows, without a parametrisation such as a spectral norm."""
    weights = {"on_features.weight", "on_conditions.weight", "on_conditions.bias", "output.weight"}
    return type(critic) is Critic and critic.state_dict().keys() == weights


def closed_form_loss(
    critic: Any, real: Tensor, fake: Tensor, conditions: Tensor, penalty_weight: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and its distance and penalty without gradients, for (B, D) features and (B, P) conditions."""
    device = real.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else real.dtype
    weights = critic.on_features.weight, critic.on_conditions.weight, critic.on_conditions.bias, critic.output.weight
    share_of_real = torch.rand(real.shape[-2], 1, device=real.device)
    with torch.autocast(device, enabled=False):
        inputs = (values.to(dtype) for values in (real, fake, conditions, share_of_real))
        return _CriticLoss.apply(*weights, *inputs, penalty_weight)


class _CriticLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        on_features, on_conditions, bias, output, real, fake, conditions, share_of_real, penalty_weight = inputs
        batch, low = real.shape[-2], real.dtype
        low_weights = on_features.to(low)
        pair = torch.cat([real, fake], -2)
        shared = product(conditions, on_conditions.to(low).mT).add_(bias.to(low).unsqueeze(-2))
        hidden = product(pair, low_weights.mT).unflatten(-2, (2, batch)).add_(shared.unsqueeze(-3))  # (2, B, H)
        slopes = hidden.sign().clamp_(min=LEAK)
        on_real, on_fake = ((slopes * hidden).sum(-2, dtype=output.dtype) / batch).chunk(2, -2)  # (1, H) each
        distance = ((on_real - on_fake) * output).sum(-1).mean()

        # The penalty keeps the weights' own precision.
        real_hidden, fake_hidden = hidden.unbind(-3)
        mixed_slopes = torch.lerp(fake_hidden, real_hidden, share_of_real).sign_().to(output.dtype).clamp_(min=LEAK)
        weighted = mixed_slopes * output
        gradients = product(weighted, on_features)  # (B, D)
        norms = gradients.norm(dim=-1, keepdim=True)
        penalty = (norms - 1).square().mean()
        # How the penalty changes with each of those gradients.
        pulls = gradients.mul_(2 * penalty_weight * (norms - 1) / norms.clamp(min=LEAST_NORM)).to(low)

        on_output = on_fake - on_real + mixed_slopes.mul_(product(pulls, low_weights.mT)).mean(-2, keepdim=True)
        ctx.save_for_backward(torch.cat([pair, pulls], -2), conditions, slopes, weighted, output, on_output)
        ctx.mark_non_differentiable(distance, penalty)
        return penalty_weight * penalty - distance, distance, penalty

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        rows, conditions, slopes, weighted, output, on_output = ctx.saved_tensors
        per_run = outer[0] / conditions.shape[:-2].numel()
        per_row = per_run / conditions.shape[-2]
        toward_fake = (output * per_row).to(rows.dtype)
        real_slopes, fake_slopes = slopes.unbind(-3)
        from_real, from_fake = real_slopes * -toward_fake, fake_slopes * toward_fake
        flows = torch.cat([from_real, from_fake, (weighted * per_row).to(rows.dtype)], -2)  # (3 B, H), as `rows`
        shared = from_real + from_fake
        on_bias = shared.sum(-2, dtype=output.dtype)
        return product(flows.mT, rows), product(shared.mT, conditions), on_bias, on_output * per_run, *(None,) * 5
