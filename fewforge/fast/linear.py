"""A linear layer for inference, through oneDNN where that is faster."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.utils.devices import fast_dtype


def fast_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    """`F.linear` without gradients, then the GELU with that `approximate` if one is given.

    On a CPU this calls oneDNN as torch's compiler does. That fuses the GELU, and on AMD processors it doubles the
    speed of float32, which `F.linear` leaves to MKL.
    """
    if inputs.is_cpu and inputs.numel() and has_onednn() and inputs.dtype in (torch.float32, fast_dtype(inputs.device)):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "gelu" if gelu else "none", [], gelu or "")
    outputs = F.linear(inputs, weight, bias)
    return F.gelu(outputs, approximate=gelu) if gelu else outputs


@cache
def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
