"""Whether a fast twin still computes what the plain code does, which a researcher may have edited."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# Twins are compared in float64, but losses round some terms to float32.
TOLERANCE = 1e-5


def gradients_of(network: nn.Module, loss: Callable[..., Tensor], *inputs: Any) -> list[Tensor]:
    """The gradient of `loss(*inputs)` in each trained weight, on the CPU and with the same noise in every call."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        return list(torch.autograd.grad(loss(*inputs), weights, materialize_grads=True))


def same_gradients(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    if [gradient.shape for gradient in ours] != [gradient.shape for gradient in theirs]:
        return False
    size = torch.nn.utils.get_total_norm(theirs)
    return all((one - other).norm() <= TOLERANCE * size for one, other in zip(ours, theirs, strict=True))
