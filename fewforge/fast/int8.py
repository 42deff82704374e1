"""A transformer's blocks as one OpenVINO graph, with the large products in 8-bit integers and the steps between fused.

A few channels of a transformer are hundreds of times as large as the rest, so plain rounding would erase the rest.
Inputs and weights are therefore both `rotated` (QuaRot, Ashkboos et al., 2024). That leaves their product as it is,
and spreads each large channel over many. No scale comes from calibration data or from another picture.
"""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewforge.fast.graphs import Threads, compiled, openvino
from fewforge.fast.linear import fast_linear, has_onednn
from fewforge.utils.devices import has_fast_bf16

ROTATED_CHANNELS = 64
INPUT_LEVELS, LARGEST_INPUT = 256, 127
# Without VNNI, two products are added in 16 bits, which 2 * 255 * 127 overflows and 2 * 255 * 64 does not.
LARGEST_WEIGHTS = (127, 64)
# Normalised and rotated tokens are rounded within this many standard deviations. Wide ones get more, so that a
# channel which holds a token's whole length still has this much room.
DEVIATIONS, HEADROOM = 4.5, 1.3
TINY = 1e-9

Node = Any
Linear = tuple[Tensor, Tensor]
"""The (N, K) weight and (N,) bias of a layer."""


@dataclass(frozen=True)
class RotatedBlock:
    """A block whose layer norms have no weights, and whose layers take and give rotated tokens.

    Queries and keys are not rotated, and neither is what `widen` gives to the `activation`.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    widen: Linear
    narrow: Linear
    heads: int
    epsilon: float
    activation: str


def blocks_model(blocks: Sequence[RotatedBlock], shape: Sequence[int], taps: Sequence[int], kept: int) -> Any:
    """From rotated tokens of the (B, N, W) `shape` to the (B, kept, W) tokens after each block in `taps`."""
    inputs = tokens = _ops().parameter(list(shape), np.float32)
    after = []
    for block in blocks:
        tokens = _block(tokens, block, kept)
        after.append(tokens)
    return openvino().Model([after[index] for index in taps], [inputs])


def _block(tokens: Node, block: RotatedBlock, kept: int) -> Node:
    ops, normalised = _ops(), _normalised(tokens, block.epsilon)
    query, key, value = (_linear(normalised, layer) for layer in (block.query, block.key, block.value))
    attended = _attention(_first(query, kept), key, value, block.heads)
    tokens = _first(tokens, kept) + _linear_by_token(attended, block.output)
    hidden = _linear(_normalised(tokens, block.epsilon), block.widen)
    hidden = ops.swish(hidden) if block.activation == "swish" else ops.gelu(hidden, block.activation)
    in_parts = ops.reshape(hidden, [1, -1, ROTATED_CHANNELS], False)
    hidden = ops.reshape(ops.matmul(in_parts, _constant(_hadamard()), False, True), list(hidden.shape), False)
    return tokens + _linear_by_token(hidden, block.narrow)


def _first(tokens: Node, count: int) -> Node:
    return tokens if tokens.shape[1] == count else _ops().slice(tokens, [0], [count], [1], [1])


def _attention(query: Node, key: Node, value: Node, heads: int) -> Node:
    ops, dtype = _ops(), openvino().Type.bf16 if has_fast_bf16("cpu") else openvino().Type.f32

    def by_head(tokens: Node, order: list[int]) -> Node:
        return ops.transpose(ops.reshape(ops.convert(tokens, dtype), [0, 0, heads, -1], True), order)

    scores = ops.matmul(by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]), False, False)
    weights = ops.softmax(scores * ops.convert(_constant((query.shape[2] / heads) ** -0.5), dtype), 3)
    attended = ops.transpose(ops.matmul(weights, by_head(value, [0, 2, 1, 3]), False, False), [0, 2, 1, 3])
    return ops.convert(ops.reshape(attended, [0, 0, -1], True), np.float32)


def _normalised(tokens: Node, epsilon: float) -> Node:
    """Normalised tokens are equally long, so they share a scale, which lets the activation join the product."""
    limit = max(DEVIATIONS, HEADROOM * (tokens.shape[2] / ROTATED_CHANNELS) ** 0.5)
    return _rounded(_ops().mvn(tokens, np.array([2]), True, epsilon, "inside_sqrt"), limit)


def _linear_by_token(tokens: Node, layer: Linear) -> Node:
    """A few of these tokens are huge, so each has a scale of its own."""
    scales = _ops().reduce_max(_ops().absolute(tokens), [2], True) + _constant(TINY)
    inputs = _rounded(tokens * (_constant(1) / scales), 1)
    return _product(inputs, layer[0], largest_weight()) * scales + _constant(layer[1])


def _linear(inputs: Node, layer: Linear) -> Node:
    return _product(inputs, layer[0], largest_weight()) + _constant(layer[1])


def _rounded(tokens: Node, limit: float) -> Node:
    """OpenVINO turns this and a `_product` that follows it into an integer product."""
    low, high = _constant(limit * (1 - INPUT_LEVELS + LARGEST_INPUT) / LARGEST_INPUT), _constant(limit)
    return _ops().fake_quantize(tokens, low, high, low, high, INPUT_LEVELS)


def _product(inputs: Node, weight: Tensor, largest: int) -> Node:
    """Each row of the (N, K) weight is rounded to integers of at most `largest`."""
    ops, scales = _ops(), weight.abs().amax(1, keepdim=True).clamp(min=TINY) / largest
    integers = ops.constant((weight / scales).round().to(torch.int8).contiguous().numpy())
    return ops.matmul(inputs, ops.convert(integers, np.float32) * _constant(scales), False, True)


def _constant(values: Any) -> Node:
    return _ops().constant(np.array(values.numpy() if isinstance(values, Tensor) else values, np.float32))


@cache
def largest_weight() -> int:
    """The largest weight with which the worst case comes out right on this processor."""
    ones = torch.ones(1, ROTATED_CHANNELS, ROTATED_CHANNELS)
    full, safe = LARGEST_WEIGHTS
    (products,) = compiled(product_model(ones[0], ROTATED_CHANNELS, full), Threads(1))(ones.numpy())
    return full if np.allclose(products, ROTATED_CHANNELS, rtol=0.01) else safe


def product_model(weight: Tensor, rows: int, largest: int) -> Any:
    """One product of (1, rows, K) inputs between -1 and 1 with an (N, K) weight."""
    inputs = _ops().parameter([1, rows, weight.shape[1]], np.float32)
    return openvino().Model([_product(_rounded(inputs, 1), weight, largest)], [inputs])


def rotated(values: Tensor) -> Tensor:
    """Mix every `ROTATED_CHANNELS` channels of the last dimension, in float32. A second call undoes it.

    It keeps each vector's length and mean, so it commutes with a layer norm that has no weights.
    """
    return fast_linear(values.float().reshape(-1, ROTATED_CHANNELS), _hadamard()).view(values.shape)


@cache
def _hadamard() -> Tensor:
    """A symmetric Hadamard matrix whose rows each add up to 1."""
    four = torch.full((4, 4), 0.5) - torch.eye(4)
    return torch.kron(four, torch.kron(four, four))


@cache
def has_int8() -> bool:
    """Only x86 processors have been tried. With neither AVX-512 nor VNNI, int8 is no faster than float32."""
    if not (has_onednn() and importlib.util.find_spec("openvino")):
        return False
    return torch.backends.cpu.get_cpu_capability() == "AVX512" or largest_weight() == LARGEST_WEIGHTS[0]


def _ops() -> Any:
    return openvino().opset13
