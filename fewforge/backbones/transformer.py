"""The layers that the transformers here share, run straight from a weight file.

Importing transformers takes several times as long as classifying an image. Tests hold these equal to its models.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.fast.linear import fast_linear

# Each exact or approximate GELU, as torch names it.
GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}
QUICK_GELU, QUICK_GELU_SLOPE = "quick_gelu", 1.702


class Transformer:
    """Layers by the name of their weights. `settings` has the keys of a transformers config."""

    def __init__(self, file: Path, settings: dict[str, Any], wanted: Callable[[str], bool]) -> None:
        self.file, self.settings = file, settings
        try:
            with safe_open(file, "pt") as weights:
                self.weights = {
                    name.removeprefix("vision_model.").removeprefix("dinov2."): weights.get_tensor(name)
                    for name in filter(wanted, weights.keys())
                }
        except SafetensorError as error:
            raise InputError(f"{file} is damaged ({error}). Download it again.") from error

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.weights:
            raise InputError(f"{self.file} lacks the weights {name}. Download it again.")
        return self.weights[name]

    def _move(self, device: torch.device, dtype: torch.dtype) -> None:
        self.weights = {name: weight.to(device, dtype) for name, weight in self.weights.items()}

    def _patch_tokens(self, pixels: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """(B, 3, H, W) to (B, patches, W)."""
        size = kernel.shape[-1]
        patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        return F.linear(patches, kernel.flatten(1), bias)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, heads: int | None = None) -> Tensor:
        heads = heads or self.settings["num_attention_heads"]
        query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query, key, value))
        if query.is_cpu and query.dtype == torch.bfloat16:  # The fused kernel is half as fast here.
            attended = ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        return attended.transpose(1, 2).flatten(2)

    def _mlp(self, tokens: Tensor, widen: str, narrow: str) -> Tensor:
        if self.settings["hidden_act"] == QUICK_GELU:
            hidden = self._linear(tokens, widen)
            return self._linear(hidden.mul_((QUICK_GELU_SLOPE * hidden).sigmoid_()), narrow)
        return self._linear(self._linear(tokens, widen, gelu=GELUS[self.settings["hidden_act"]]), narrow)

    def _linear(self, tokens: Tensor, name: str, gelu: str | None = None) -> Tensor:
        return fast_linear(tokens, self[f"{name}.weight"], self[f"{name}.bias"], gelu)

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return F.layer_norm(tokens, weight.shape, weight, bias, self.settings["layer_norm_eps"])
