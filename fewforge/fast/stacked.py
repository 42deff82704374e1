"""Layers with a leading run dimension, so that many independent runs train as one batch."""

from collections.abc import Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

from fewforge.fast.linear import fast_linear

M = TypeVar("M", bound=nn.Module)


class StackedLinear(nn.Module):
    """R linear layers: (R, B, inputs) to (R, B, outputs)."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = _stacked([layer.weight for layer in layers])
        self.bias = None if layers[0].bias is None else _stacked([layer.bias for layer in layers])

    def forward(self, inputs: Tensor) -> Tensor:
        if self.bias is None:
            return inputs @ self.weight.mT
        return torch.baddbmm(self.bias[:, None], inputs, self.weight.mT)


def stack(modules: Sequence[M]) -> M:
    """A copy of the first module with the linear layers and buffers of all. Its tensors start with the run."""
    stacked = deepcopy(modules[0])
    for name, layer in modules[0].named_modules():
        if type(layer) is nn.Linear:
            stacked.set_submodule(name, StackedLinear([one.get_submodule(name) for one in modules]))  # type: ignore[misc]
    for name, _ in modules[0].named_buffers():
        owner, _, buffer = name.rpartition(".")
        setattr(stacked.get_submodule(owner), buffer, torch.stack([one.get_buffer(name) for one in modules]))
    return stacked


def unstack(state: dict[str, Tensor], position: int) -> dict[str, Tensor]:
    """One run's share of a stack's weights, or of Adam's state, whose step counts all runs have in common."""
    return {name: (tensor[position] if tensor.ndim else tensor).clone() for name, tensor in state.items()}


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` without gradients. A CPU is up to three times faster on a plain matrix than on a batch of one."""
    if right.ndim == 3:
        return left @ right if len(right) > 1 else product(left[0], right[0])[None]
    return fast_linear(left, right.T) if left.dtype == torch.float32 else left @ right


def _stacked(weights: Sequence[Tensor]) -> nn.Parameter:
    return nn.Parameter(torch.stack([weight.detach() for weight in weights]), weights[0].requires_grad)
