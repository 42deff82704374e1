"""DINOv2 and SigLIP, the default pair, run straight from their weight files.

Importing transformers takes several times as long as classifying an image. Tests hold these equal to its models.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.inner_layers import InnerView
from fewforge.errors import InputError
from fewforge.fast.linear import fast_linear

# The names of a block's layers: its list, two norms, query, key, value, output, and the two of the MLP.
LAYER_NAMES = {
    "dinov2": (
        *("encoder.layer", "norm1", "norm2", "attention.attention.query", "attention.attention.key"),
        *("attention.attention.value", "attention.output.dense", "mlp.fc1", "mlp.fc2"),
    ),
    "siglip": (
        *("encoder.layers", "layer_norm1", "layer_norm2", "self_attn.q_proj", "self_attn.k_proj"),
        *("self_attn.v_proj", "self_attn.out_proj", "mlp.fc1", "mlp.fc2"),
    ),
}


def vision_settings(config: dict[str, Any]) -> dict[str, Any] | None:
    """The settings of a model that `VisionTransformer` runs, or None for any other."""
    defaults = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12, "layer_norm_eps": 1e-6}
    if config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn") and config.get("qkv_bias", True):
        settings = defaults | {"hidden_act": "gelu"} | config
    elif config.get("model_type") == "siglip":
        settings = defaults | {"hidden_act": "gelu_pytorch_tanh"} | config.get("vision_config", {})
    else:
        return None
    known = settings["hidden_act"] in ("gelu", "gelu_pytorch_tanh")
    return settings | {"model_type": config["model_type"]} if known else None


class VisionTransformer:
    def __init__(
        self,
        file: Path,
        settings: dict[str, Any],
        side: int,
        inner_views: Sequence[InnerView],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.inner_views = inner_views
        self.settings, self.is_dino = settings, settings["model_type"] == "dinov2"
        self.names = LAYER_NAMES[settings["model_type"]]
        try:
            with safe_open(file, "pt") as weights:
                names = [name for name in weights.keys() if not name.startswith("text_model")]  # noqa: SIM118
                self.weights = {
                    name.removeprefix("vision_model.").removeprefix("dinov2."): weights.get_tensor(name)
                    for name in names
                }
        except SafetensorError as error:
            raise InputError(f"{file} is damaged ({error}). Download it again.") from error
        self.file = file
        if self.is_dino:
            self._resize_positions(side)
        self.weights = {name: weight.to(device, dtype) for name, weight in self.weights.items()}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.weights:
            raise InputError(f"{self.file} lacks the weights {name}. Download it again.")
        return self.weights[name]

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, D): the pooled output, followed by the inner views."""
        stem = "embeddings.patch_embeddings.projection" if self.is_dino else "embeddings.patch_embedding"
        kernel = self[f"{stem}.weight"]
        size = kernel.shape[-1]
        patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        tokens = F.linear(patches, kernel.flatten(1), self[f"{stem}.bias"])
        if self.is_dino:
            tokens = torch.cat([self["embeddings.cls_token"].expand(len(tokens), -1, -1), tokens], 1)
        tokens += self["embeddings.position_embeddings" if self.is_dino else "embeddings.position_embedding.weight"]
        depth = self.settings["num_hidden_layers"]
        pooled_blocks = {block for view in self.inner_views for block in view.blocks(depth)}
        patches_after = {}
        for index in range(depth):
            class_token_only = self.is_dino and index == depth - 1 and index not in pooled_blocks
            tokens = self._block(tokens, index, class_token_only)
            if index in pooled_blocks:
                patch_tokens = tokens[:, 1:] if self.is_dino else tokens
                patches_after[index] = F.layer_norm(patch_tokens.float(), tokens.shape[2:])
        if self.is_dino:
            output = self._norm(tokens[:, 0], "layernorm")
        else:
            output = self._pool(self._norm(tokens, "post_layernorm"))
        return torch.cat([output.float(), *(view(patches_after, depth) for view in self.inner_views)], 1)

    def _block(self, tokens: Tensor, index: int, class_token_only: bool) -> Tensor:
        block = f"{self.names[0]}.{index}"
        norm1, norm2, query, key, value, output, widen, narrow = (f"{block}.{name}" for name in self.names[1:])
        asking = context = self._norm(tokens, norm1)
        if class_token_only:
            tokens, asking = tokens[:, :1].clone(), asking[:, :1].contiguous()
        attended = self._attend(self._linear(asking, query), self._linear(context, key), self._linear(context, value))
        self._add(tokens, self._linear(attended, output), f"{block}.layer_scale1.lambda1")
        self._add(tokens, self._mlp(self._norm(tokens, norm2), widen, narrow), f"{block}.layer_scale2.lambda1")
        return tokens

    def _pool(self, tokens: Tensor) -> Tensor:
        """SigLIP's head: one learned query attends to all tokens."""
        weights, biases = (self[f"head.attention.in_proj_{name}"].chunk(3) for name in ("weight", "bias"))
        inputs = self["head.probe"].repeat(len(tokens), 1, 1), tokens, tokens
        pooled = self._linear(self._attend(*map(F.linear, inputs, weights, biases)), "head.attention.out_proj")
        return (pooled + self._mlp(self._norm(pooled, "head.layernorm"), "head.mlp.fc1", "head.mlp.fc2"))[:, 0]

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        heads = self.settings["num_attention_heads"]
        query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query, key, value))
        if query.is_cpu and query.dtype == torch.bfloat16:  # The fused kernel is half as fast here.
            attended = ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        return attended.transpose(1, 2).flatten(2)

    def _mlp(self, tokens: Tensor, widen: str, narrow: str) -> Tensor:
        approximate = "none" if self.settings["hidden_act"] == "gelu" else "tanh"
        return self._linear(self._linear(tokens, widen, gelu=approximate), narrow)

    def _add(self, tokens: Tensor, change: Tensor, scale: str) -> None:
        tokens.addcmul_(change, self[scale]) if self.is_dino else tokens.add_(change)

    def _linear(self, tokens: Tensor, name: str, gelu: str | None = None) -> Tensor:
        return fast_linear(tokens, self[f"{name}.weight"], self[f"{name}.bias"], gelu)

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return F.layer_norm(tokens, weight.shape, weight, bias, self.settings["layer_norm_eps"])

    def _resize_positions(self, side: int) -> None:
        positions = self["embeddings.position_embeddings"].float()
        trained = round((positions.shape[1] - 1) ** 0.5)
        wanted = side // self["embeddings.patch_embeddings.projection.weight"].shape[-1]
        grid = F.interpolate(positions[:, 1:].mT.unflatten(2, (trained, trained)), (wanted, wanted), mode="bicubic")
        self.weights["embeddings.position_embeddings"] = torch.cat([positions[:, :1], grid.flatten(2).mT], 1)
