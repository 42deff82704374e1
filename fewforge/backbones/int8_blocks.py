"""A transformer's blocks with their four large products in int8. Tests hold them close to the plain blocks.

Tokens stay rotated and in float32 from the first block to the last. The rotation, the layer norms' weights and any
gains are all folded into the weights, so the only rotation that costs time is the one inside the MLP.
"""

from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fewforge.backbones.cache import Cache
from fewforge.backbones.transformer import (
    CLIP_NAMES,
    GELUS,
    QUICK_GELU,
    QUICK_GELU_SLOPE,
    Attention,
    Block,
    BlockNames,
    Blocks,
    Dense,
    Weights,
)
from fewforge.fast.int8 import NO_ACTIVATION, ROTATED_CHANNELS, Activation, Int8Linear, largest_weight, rotated, rounded
from fewforge.utils.files import digest

# Raise it with any change to the features that these blocks give, as caches are keyed by it.
INT8_VERSION = 1
# The quick GELU is a swish of inputs that are scaled by its slope.
FUSED: dict[str, Activation] = {name: ("gelu", algorithm) for name, algorithm in GELUS.items()}
FUSED[QUICK_GELU] = ("swish", "")
LAYERS, PARTS = ("project", "output", "widen", "narrow"), ("weight", "scales", "sums", "bias")


def fits_int8(settings: dict[str, Any]) -> bool:
    """Whether no rotation would mix two heads, or lack channels."""
    width = settings["hidden_size"]
    widths = (
        width / settings["num_attention_heads"],
        settings.get("intermediate_size", width * settings.get("mlp_ratio", 4)),
    )
    return all(own % ROTATED_CHANNELS == 0 for own in widths)


@dataclass(frozen=True)
class Reader:
    """A layer norm and a linear layer. Normalised tokens are equally long, so one picture's can share a scale."""

    layer: Int8Linear
    epsilon: float
    dtype: torch.dtype
    activation: Activation = NO_ACTIVATION

    def __call__(self, tokens: Tensor) -> Tensor:
        centred = tokens - tokens.mean(-1, keepdim=True)  # These steps take half as long as F.layer_norm.
        variances = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).square_().div_(tokens.shape[-1])
        return self.layer.with_one_scale(
            centred.mul_(variances.add_(self.epsilon).rsqrt_()), self.dtype, self.activation
        )


@dataclass(frozen=True)
class Writer:
    """A linear layer whose output is added to the tokens. A few of its input tokens are huge, so each has a scale."""

    layer: Int8Linear
    rotates: bool

    def __call__(self, tokens: Tensor) -> Tensor:
        return self.layer.with_a_scale_each((rotated(tokens) if self.rotates else tokens).float())


def int8_blocks(weights: Weights, revision: str, stack: str, names: BlockNames = CLIP_NAMES) -> Blocks:
    """Give them one picture or clip at a time, so that its features depend on no other.

    Rounding the weights takes longer than classifying a picture, so the result is cached under their `revision`.
    """
    settings, blocks = weights.settings, []
    with Cache(("weights", revision, INT8_VERSION, largest_weight())) as cache:
        for index in range(settings["num_hidden_layers"]):
            if (stored := cache.get(key := digest(stack, index))) is None:
                stored = safetensors.torch.save(_rounded(*weights.in_float32().block_layers(f"{stack}.{index}", names)))
                cache.put([(key, stored)])
            tensors = safetensors.torch.load(stored)
            project, output, widen, narrow = (
                Int8Linear(*(tensors[f"{name}.{part}"] for part in PARTS)) for name in LAYERS
            )
            epsilon, heads = settings["layer_norm_eps"], settings["num_attention_heads"]
            attention = Attention(Reader(project, epsilon, weights.dtype), Writer(output, rotates=False), heads)
            widening = Reader(widen, epsilon, weights.dtype, FUSED[settings["hidden_act"]])
            blocks.append(Block(attention, widening, Writer(narrow, rotates=True)))
    return Blocks(blocks, lambda tokens: rotated(tokens.float()))


def _rounded(project: Dense, output: Dense, widen: Dense, narrow: Dense) -> dict[str, Tensor]:
    """The `PARTS` of each of `LAYERS`."""
    slope = QUICK_GELU_SLOPE if widen.activation == QUICK_GELU else 1.0
    # Attention mixes tokens and not channels, so values that are rotated here reach the next layer rotated.
    weight, bias = _with_norm(project)
    values = slice(2 * len(bias) // 3, None)
    weight[values], bias[values] = _with_rotated_outputs(weight[values], bias[values])
    layers = (
        (weight, bias),
        _with_rotated_outputs(output.weight, output.bias),
        tuple(slope * part for part in _with_norm(widen)),
        _with_rotated_outputs(narrow.weight / slope, narrow.bias),
    )
    tensors = {}
    for name, (weight, bias) in zip(LAYERS, layers, strict=True):
        for part, tensor in zip(PARTS, (*rounded(rotated(weight), largest_weight()), bias), strict=True):
            tensors[f"{name}.{part}"] = tensor
    return tensors


def _with_norm(layer: Dense) -> tuple[Tensor, Tensor]:
    assert layer.norm
    return layer.weight * layer.norm.weight, layer.bias + layer.weight @ layer.norm.bias


def _with_rotated_outputs(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    return rotated(weight.T).T, rotated(bias)
