"""The layers that the transformers here share, run straight from a weight file.

Importing transformers takes several times as long as classifying an image. Tests hold these equal to its models.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.fast.attention import fast_attention
from fewforge.fast.linear import fast_linear

# Each exact or approximate GELU, as torch names it.
GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}
QUICK_GELU, QUICK_GELU_SLOPE = "quick_gelu", 1.702
ACTIVATIONS = (*GELUS, QUICK_GELU)


class BlockNames(NamedTuple):
    """What a family calls the layers of a block. `gains` are the two that scale its residual branches, if any."""

    norms: tuple[str, str] = ("layer_norm1", "layer_norm2")
    projections: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    output: str = "self_attn.out_proj"
    gains: tuple[str | None, str | None] = (None, None)


CLIP_NAMES = BlockNames()


class Stack(NamedTuple):
    """Blocks that run one after another.

    Attributes:
        taps: Those of the `indices` after which the tokens are wanted.
        kept: How many of the tokens go on, by default all. The first block attends to the others too.
    """

    prefix: str
    indices: list[int]
    taps: list[int]
    names: BlockNames = CLIP_NAMES
    kept: int | None = None
    is_causal: bool = False

    @classmethod
    def whole(cls, prefix: str, depth: int, is_causal: bool = False) -> "Stack":
        return cls(prefix, list(range(depth)), [depth - 1], is_causal=is_causal)


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, self.weight.shape, self.weight, self.bias, self.epsilon)


@dataclass(frozen=True)
class Dense:
    """A linear layer, perhaps after a layer norm and before one of `ACTIVATIONS`."""

    weight: Tensor
    bias: Tensor
    norm: Norm | None = None
    activation: str = ""

    def __call__(self, tokens: Tensor) -> Tensor:
        tokens = self.norm(tokens) if self.norm else tokens.contiguous()
        outputs = fast_linear(tokens, self.weight, self.bias, GELUS.get(self.activation))
        return outputs.mul_((QUICK_GELU_SLOPE * outputs).sigmoid_()) if self.activation == QUICK_GELU else outputs


@dataclass(frozen=True)
class Attention:
    """Self-attention. `project` gives the queries, keys and values side by side."""

    project: Dense
    output: Dense
    heads: int
    is_causal: bool = False

    def __call__(self, tokens: Tensor, asking: int | None = None) -> Tensor:
        """(B, N, W) tokens to the (B, asking, W) change of the first ones, by default all."""
        query, key, value = self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
        return self.output(fast_attention(query[:, :, :asking], key, value, self.is_causal).transpose(1, 2).flatten(2))


@dataclass(frozen=True)
class Block:
    attention: Attention
    widen: Dense
    narrow: Dense

    def __call__(self, tokens: Tensor, kept: int | None = None) -> Tensor:
        """(B, N, W) to (B, kept, W). The tokens after the first `kept` are only attended to."""
        tokens = self.attention(tokens, kept).add_(tokens[:, :kept])
        return self.narrow(self.widen(tokens)).add_(tokens)


@dataclass(frozen=True)
class Blocks:
    blocks: list[Block]
    stack: Stack

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        """(B, N, W) tokens to the (B, kept, W) tokens at each of the stack's taps."""
        tapped = []
        for index, block in zip(self.stack.indices, self.blocks, strict=True):
            tokens = block(tokens, self.stack.kept)
            if index in self.stack.taps:
                tapped.append(tokens)
        return tapped


@dataclass(frozen=True)
class Weights:
    """Layers by the names of their weights, which are read only when they are asked for.

    Attributes:
        tensors: They map the file into memory.
        settings: Has the keys of a transformers config.
    """

    file: Path
    tensors: dict[str, Tensor]
    settings: dict[str, Any]
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def open(cls, file: Path, settings: dict[str, Any], device: torch.device, dtype: torch.dtype) -> "Weights":
        try:
            with safe_open(file, "pt") as stored:
                tensors = {
                    name.removeprefix("vision_model.").removeprefix("dinov2."): stored.get_tensor(name)
                    for name in stored.keys()  # noqa: SIM118
                }
        except SafetensorError as error:
            raise InputError(f"{file} is damaged ({error}). Download it again.") from error
        return cls(file, tensors, settings, device, dtype)

    def __getitem__(self, name: str) -> Tensor:
        return self.stored(name).to(self.device, self.dtype)

    def stored(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise InputError(f"{self.file} lacks the weights {name}. Download it again.")
        return self.tensors[name]

    def in_float32(self) -> "Weights":
        return replace(self, dtype=torch.float32)

    def norm(self, name: str) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"], self.settings["layer_norm_eps"])

    def dense(self, name: str, gain: str | None = None) -> Dense:
        """`gain` names a factor for each output."""
        if gain is None:
            return Dense(self[f"{name}.weight"], self[f"{name}.bias"])
        plain, gains = self.in_float32().dense(name), self.in_float32()[gain]
        return Dense((gains[:, None] * plain.weight).to(self.dtype), (gains * plain.bias).to(self.dtype))

    def widening(self, name: str, norm: str) -> Dense:
        return replace(self.dense(name), norm=self.norm(norm), activation=self.settings["hidden_act"])

    def projection(self, names: list[str], norm: str) -> Dense:
        """Several layers that read the same normalised tokens, as one."""
        weight, bias = (torch.cat([self[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
        return Dense(weight, bias, self.norm(norm))

    def block(self, name: str, names: BlockNames, is_causal: bool) -> Block:
        attention_gain, mlp_gain = (gain and f"{name}.{gain}" for gain in names.gains)
        project = self.projection([f"{name}.{part}" for part in names.projections], f"{name}.{names.norms[0]}")
        output = self.dense(f"{name}.{names.output}", attention_gain)
        return Block(
            Attention(project, output, self.settings["num_attention_heads"], is_causal),
            self.widening(f"{name}.mlp.fc1", f"{name}.{names.norms[1]}"),
            self.dense(f"{name}.mlp.fc2", mlp_gain),
        )

    def blocks(self, stack: Stack) -> Blocks:
        return Blocks([self.block(f"{stack.prefix}.{at}", stack.names, stack.is_causal) for at in stack.indices], stack)


def patch_tokens(pixels: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """(B, 3, H, W) to (B, patches, W)."""
    size = kernel.shape[-1]
    patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
    return fast_linear(patches, kernel.flatten(1), bias)
