"""Layers with a leading run dimension, so that many independent runs train as one batch."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.utils.storage import Network

N = TypeVar("N", bound=Network)
LEAK = 0.2


def product(left: Tensor, right: Tensor) -> Tensor:
    """(R, I, J) times (R, J, K). A CPU is up to three times faster on a plain matrix than on a batch of one."""
    if len(left) > 1:
        return left @ right
    if left.dtype == torch.float32 and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
        return fast_linear(left, right[0].T)
    return (left.squeeze(0) @ right.squeeze(0)).unsqueeze(0)


class StackedLinear(nn.Module):
    """(R, B, inputs) to (R, B, outputs), initialised like `nn.Linear`."""

    def __init__(self, runs: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(runs, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(runs, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        if len(inputs) == 1 and torch.is_grad_enabled():  # Gives the weight's gradient in the weight's own layout.
            return F.linear(inputs, self.weight.squeeze(0), self.bias.view(-1))
        outputs = product(inputs, self.weight.mT)
        return outputs + self.bias.to(outputs.dtype)


def two_layers(runs: int, inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(StackedLinear(runs, inputs, hidden), nn.LeakyReLU(LEAK), StackedLinear(runs, hidden, outputs))


def stack_networks(networks: Sequence[N]) -> N:
    """Join networks of one run each. Every tensor of theirs starts with the run dimension."""
    states = [network.state_dict() for network in networks]
    return _rebuilt(
        networks[0], len(networks), {name: torch.cat([state[name] for state in states]) for name in states[0]}
    )


def single_run(network: N, stack_index: int) -> N:
    """A copy of one run's network, on the CPU."""
    state = {name: tensor[stack_index : stack_index + 1].cpu().clone() for name, tensor in network.state_dict().items()}
    return _rebuilt(network, 1, state).requires_grad_(False)


def _rebuilt(like: N, runs: int, state: dict[str, Tensor]) -> N:
    with torch.device("meta"):
        network = type(like)(**like.settings | {"runs": runs})
    network.load_state_dict(state, assign=True)
    return network
