"""Linear layers whose products run in 8-bit integers, on oneDNN's kernels for x86 processors.

A few channels of a transformer are hundreds of times as large as the rest, so plain rounding would erase the rest.
Callers therefore pass inputs and weights that are both `rotated` (QuaRot, Ashkboos et al., 2024). That leaves their
product as it is, and spreads each large channel over many. No scale comes from calibration data.
"""

from functools import cache
from itertools import count

import torch
from torch import Tensor

from fewforge.fast.linear import fast_linear, has_onednn

ROTATED_CHANNELS = 64
LARGEST_INPUT, ZERO_POINT = 127, 128
# Without VNNI, two products are added in 16 bits, which 2 * 255 * 127 overflows and 2 * 255 * 64 does not.
LARGEST_WEIGHTS = (127, 64)
# oneDNN's own layout makes a product 8% faster, and takes as long to build as about this many products save.
USES_BEFORE_PACKING = 64
# The float32 scale and minimum that follow each row's bytes.
ROW_SUFFIX_BYTES = 8
TINY = 1e-20
# oneDNN's name for a fused activation, and its algorithm.
Activation = tuple[str, str]
NO_ACTIVATION = ("none", "")


class Int8Linear:
    """`F.linear` with what `rounded` makes of its weights."""

    def __init__(self, weight: Tensor, scales: Tensor, sums: Tensor, bias: Tensor) -> None:
        self.weight, self.scales, self.sums, self.bias = weight.to_mkldnn(), scales, sums, bias
        self.zero_points, self.uses = torch.zeros(len(scales), dtype=torch.long), count(1)

    def with_one_scale(self, tokens: Tensor, dtype: torch.dtype, then: Activation = NO_ACTIVATION) -> Tensor:
        """(..., K) float32 tokens of equal length, which it overwrites, to (..., N). oneDNN fuses the activation."""
        scale = max(tokens.amax().item(), -tokens.amin().item(), TINY) / LARGEST_INPUT
        # oneDNN has fast kernels only for unsigned inputs.
        inputs = tokens.mul_(1 / scale).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(ZERO_POINT)
        return self.product(inputs, scale, ZERO_POINT, self.bias, dtype, then)

    def with_a_scale_each(self, tokens: Tensor) -> Tensor:
        """(..., K) float32 tokens of any length to (..., N) in float32."""
        packed = torch.ops.quantized.embedding_bag_byte_prepack.default(tokens)
        scales, least = packed[..., -ROW_SUFFIX_BYTES:].view(torch.float32).split(1, -1)
        outputs = self.product(packed[..., :-ROW_SUFFIX_BYTES], 1.0, 0, None, torch.float32)
        return outputs.mul_(scales).add_(least * self.sums).add_(self.bias)

    def pack(self) -> None:
        """Put the weights in oneDNN's own layout, which changes no result. The operator ignores strides."""
        self.weight = torch.ops.onednn.qlinear_prepack(self.weight.to_dense().T.contiguous(), None)

    def product(
        self,
        inputs: Tensor,
        scale: float,
        zero_point: int,
        bias: Tensor | None,
        dtype: torch.dtype,
        then: Activation = NO_ACTIVATION,
    ) -> Tensor:
        """(..., K) bytes, which stand for `scale * (inputs - zero_point)`, to (..., N)."""
        if next(self.uses) == USES_BEFORE_PACKING:
            self.pack()
        return torch.ops.onednn.qlinear_pointwise.default(
            *(inputs, scale, zero_point, self.weight, self.scales, self.zero_points, bias),
            *(1.0, 0, dtype, then[0], [], then[1]),
        )


@cache
def largest_weight() -> int:
    """The largest weight with which the worst case comes out right on this processor, or 0 if int8 cannot be used."""
    if not has_onednn():
        return 0
    ones = torch.ones(ROTATED_CHANNELS, ROTATED_CHANNELS).tril()  # All products are as large as can be, or zero.
    for largest in LARGEST_WEIGHTS:
        try:
            layer = Int8Linear(*rounded(ones, largest), torch.zeros(len(ones)))
            unpacked = layer.with_one_scale(ones.clone(), torch.float32)
            layer.pack()
            results = torch.stack([unpacked, layer.with_a_scale_each(ones)])
        except (AttributeError, RuntimeError):  # These operators are private, and may change.
            return 0
        if torch.allclose(results, ones @ ones.T, atol=1e-3):
            return largest
    return 0


def rounded(weight: Tensor, largest: int) -> tuple[Tensor, Tensor, Tensor]:
    """(N, K) weights to (K, N) integers of at most `largest`, their (N,) scales, and the (N,) sums of the rows."""
    scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_(min=TINY) / largest
    integers = (weight / scales[:, None]).round_()
    return integers.to(torch.int8).T.contiguous(), scales, integers.sum(1) * scales


def rotated(values: Tensor) -> Tensor:
    """Mix every `ROTATED_CHANNELS` channels of the last dimension. A second call undoes it.

    It keeps each vector's length and mean, so it commutes with a layer norm that has no weights.
    """
    return fast_linear(values.reshape(-1, ROTATED_CHANNELS), _hadamard(values.dtype)).view(values.shape)


@cache
def _hadamard(dtype: torch.dtype) -> Tensor:
    """A symmetric Hadamard matrix whose rows each add up to 1. Its entries are exact in every precision."""
    four = torch.full((4, 4), 0.5) - torch.eye(4)
    return torch.kron(four, torch.kron(four, four)).to(dtype)
