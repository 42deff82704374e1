"""The layers that the transformers here share, run straight from a weight file.

Importing transformers takes several times as long as classifying an image. Tests hold these equal to its models.
"""

from collections.abc import Callable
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

Layer = Callable[[Tensor], Tensor]


class BlockNames(NamedTuple):
    """What a family calls the layers of a block. `gains` are the two that scale its residual branches, if any."""

    norms: tuple[str, str] = ("layer_norm1", "layer_norm2")
    projections: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    output: str = "self_attn.out_proj"
    gains: tuple[str | None, str | None] = (None, None)


CLIP_NAMES = BlockNames()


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

    project: Layer
    output: Layer
    heads: int
    is_causal: bool = False

    def __call__(self, tokens: Tensor, asking: int | None = None) -> Tensor:
        """(B, N, W) tokens to the (B, asking, W) change of the first ones, by default all."""
        query, key, value = self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous()
        return self.output(fast_attention(query[:, :, :asking], key, value, self.is_causal).transpose(1, 2).flatten(2))


@dataclass(frozen=True)
class Block:
    attention: Attention
    widen: Layer
    narrow: Layer

    def __call__(self, tokens: Tensor, kept: int | None = None) -> Tensor:
        """(B, N, W) to (B, kept, W). The tokens after the first `kept` are only attended to."""
        tokens = self.attention(tokens, kept).add_(tokens[:, :kept])
        return self.narrow(self.widen(tokens)).add_(tokens)


@dataclass(frozen=True)
class Blocks:
    """A network's blocks. `basis` turns tokens into those that the blocks work on, and back."""

    layers: list[Block]
    basis: Layer = torch.Tensor.contiguous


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

    def block_layers(self, block: str, names: BlockNames = CLIP_NAMES) -> tuple[Dense, Dense, Dense, Dense]:
        """The attention's two layers, and the MLP's two."""
        attention_gain, mlp_gain = (gain and f"{block}.{gain}" for gain in names.gains)
        return (
            self.projection([f"{block}.{name}" for name in names.projections], f"{block}.{names.norms[0]}"),
            self.dense(f"{block}.{names.output}", attention_gain),
            self.widening(f"{block}.mlp.fc1", f"{block}.{names.norms[1]}"),
            self.dense(f"{block}.mlp.fc2", mlp_gain),
        )

    def blocks(self, stack: str, names: BlockNames = CLIP_NAMES, is_causal: bool = False) -> Blocks:
        layers = []
        for index in range(self.settings["num_hidden_layers"]):
            project, output, widen, narrow = self.block_layers(f"{stack}.{index}", names)
            layers.append(
                Block(Attention(project, output, self.settings["num_attention_heads"], is_causal), widen, narrow)
            )
        return Blocks(layers)


def patch_tokens(pixels: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """(B, 3, H, W) to (B, patches, W)."""
    size = kernel.shape[-1]
    patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
    return fast_linear(patches, kernel.flatten(1), bias)
