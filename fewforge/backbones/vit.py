"""DINOv2 and SigLIP, the default pair, run straight from their weight files."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.inner_layers import InnerView
from fewforge.backbones.int8_blocks import Int8, Int8Blocks
from fewforge.backbones.transformer import CLIP_NAMES, GELUS, BlockNames, Dense, Stack, Weights, patch_tokens
from fewforge.fast.linear import fast_linear

DINO_NAMES = BlockNames(
    norms=("norm1", "norm2"),
    projections=tuple(f"attention.attention.{name}" for name in ("query", "key", "value")),
    output="attention.output.dense",
    gains=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)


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


class VisionTransformer:
    """`side` is that of the pictures. With `int8`, the blocks take one picture at a time."""

    def __init__(self, weights: Weights, side: int, inner_views: Sequence[InnerView], int8: Int8 | None) -> None:
        self.inner_views, self.dtype, self.int8 = inner_views, weights.dtype, int8
        self.is_dino = weights.settings["model_type"] == "dinov2"
        stem = "embeddings.patch_embeddings.projection" if self.is_dino else "embeddings.patch_embedding"
        self.stem = weights[f"{stem}.weight"], weights[f"{stem}.bias"]
        if self.is_dino:
            self.class_token, self.norm = weights["embeddings.cls_token"], weights.norm("layernorm")
            trained = weights.in_float32()["embeddings.position_embeddings"].cpu()
            self.positions = _resized(trained, side // self.stem[0].shape[-1]).to(weights.device, weights.dtype)
        else:
            self.positions, self.norm = weights["embeddings.position_embedding.weight"], weights.norm("post_layernorm")
            self.head = AttentionPool(weights)
        self.depth = weights.settings["num_hidden_layers"]
        self.taps = sorted({self.depth - 1, *(block for view in inner_views for block in view.blocks(self.depth))})
        prefix, names = ("encoder.layer", DINO_NAMES) if self.is_dino else ("encoder.layers", CLIP_NAMES)
        stack = Stack(prefix, list(range(self.depth)), self.taps, names)
        self.blocks = Int8Blocks(weights, stack, int8) if int8 else weights.blocks(stack)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) to (B, D): the pooled output, followed by the inner views."""
        parts = map(self._through_blocks, pixels.split(1) if self.int8 else [pixels])
        tokens, *statistics = map(torch.cat, zip(*parts, strict=True))
        output = self.norm(tokens)[:, 0] if self.is_dino else self.head(self.norm(tokens))
        inner = (view.reduced(own, tokens.shape[2]) for view, own in zip(self.inner_views, statistics, strict=True))
        return torch.cat([output.float(), *inner], 1)

    def _through_blocks(self, pixels: Tensor) -> list[Tensor]:
        """The (B, N, W) tokens that the output is made of, and the statistics of each inner view."""
        tokens = patch_tokens(pixels, *self.stem)
        if self.is_dino:
            tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], 1)
        tapped, first_patch = self.blocks(tokens + self.positions), int(self.is_dino)
        patches = {
            block: F.layer_norm(own[:, first_patch:].float(), own.shape[2:])
            for block, own in zip(self.taps, tapped, strict=True)
        }
        last = tapped[-1][:, :1] if self.is_dino else tapped[-1]
        return [last.to(self.dtype), *(view.statistics(patches, self.depth) for view in self.inner_views)]


class AttentionPool:
    """SigLIP's head: one learned query attends to all tokens.

    The query is fixed, so it is multiplied into the keys' weights, and the tokens are pooled before they become values.
    """

    def __init__(self, weights: Weights) -> None:
        exact, heads = weights.in_float32(), weights.settings["num_attention_heads"]
        (to_query, to_key, to_value), (query_bias, _, value_bias) = (
            exact[f"head.attention.in_proj_{name}"].chunk(3) for name in ("weight", "bias")
        )
        query = (to_query @ exact["head.probe"].flatten() + query_bias).view(heads, 1, -1)
        to_score = query @ to_key.unflatten(0, (heads, -1)) / query.shape[2] ** 0.5  # The keys' bias cancels out.
        self.to_score = to_score[:, 0].to(weights.dtype)
        self.values = Dense(to_value.to(weights.dtype), value_bias.to(weights.dtype))
        self.output = weights.dense("head.attention.out_proj")
        self.widen, self.narrow = weights.widening("head.mlp.fc1", "head.layernorm"), weights.dense("head.mlp.fc2")

    def __call__(self, tokens: Tensor) -> Tensor:
        """(B, N, W) to (B, W)."""
        heads = len(self.to_score)
        by_head = fast_linear(tokens, self.to_score).mT.softmax(2) @ tokens
        own_values = self.values(by_head).unflatten(2, (heads, -1)).diagonal(dim1=1, dim2=2)
        pooled = self.output(own_values.mT.flatten(1))
        return pooled + self.narrow(self.widen(pooled))


def _resized(positions: Tensor, side: int) -> Tensor:
    """(1, 1 + N, W) positions of the class token and a square of patches, for `side` x `side` patches."""
    trained = round((positions.shape[1] - 1) ** 0.5)
    grid = F.interpolate(positions[:, 1:].mT.unflatten(2, (trained, trained)), (side, side), mode="bicubic")
    return torch.cat([positions[:, :1], grid.flatten(2).mT], 1)
