"""DINOv2 and SigLIP, the default pair, run straight from their weight files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.inner_layers import InnerView
from fewforge.backbones.transformer import GELUS, Transformer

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
    known = settings["hidden_act"] in GELUS
    return settings | {"model_type": config["model_type"]} if known else None


class VisionTransformer(Transformer):
    def __init__(
        self,
        file: Path,
        settings: dict[str, Any],
        side: int,
        inner_views: Sequence[InnerView],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(file, settings, lambda name: not name.startswith("text_model"))
        self.inner_views, self.is_dino = inner_views, settings["model_type"] == "dinov2"
        self.names = LAYER_NAMES[settings["model_type"]]
        if self.is_dino:
            self._resize_positions(side)
        self._move(device, dtype)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, D): the pooled output, followed by the inner views."""
        stem = "embeddings.patch_embeddings.projection" if self.is_dino else "embeddings.patch_embedding"
        tokens = self._patch_tokens(pixels, self[f"{stem}.weight"], self[f"{stem}.bias"])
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
        query, key, value = map(F.linear, inputs, weights, biases)
        pooled = self._linear(self._attend(query, key, value), "head.attention.out_proj")
        return (pooled + self._mlp(self._norm(pooled, "head.layernorm"), "head.mlp.fc1", "head.mlp.fc2"))[:, 0]

    def _add(self, tokens: Tensor, change: Tensor, scale: str) -> None:
        tokens.addcmul_(change, self[scale]) if self.is_dino else tokens.add_(change)

    def _resize_positions(self, side: int) -> None:
        positions = self["embeddings.position_embeddings"].float()
        trained = round((positions.shape[1] - 1) ** 0.5)
        wanted = side // self["embeddings.patch_embeddings.projection.weight"].shape[-1]
        grid = F.interpolate(positions[:, 1:].mT.unflatten(2, (trained, trained)), (wanted, wanted), mode="bicubic")
        self.weights["embeddings.position_embeddings"] = torch.cat([positions[:, :1], grid.flatten(2).mT], 1)
