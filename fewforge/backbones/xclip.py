"""X-CLIP (Ni et al., 2022): CLIP's vision transformer, whose frames pass messages to each other.

Stored models depend on every constant here, so a change needs a new entry in the encoder's variant.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import ClipEncoder, Forward
from fewforge.backbones.int8_blocks import fits_int8, int8_blocks
from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.backbones.processors import read_processor
from fewforge.backbones.transformer import ACTIVATIONS, QUICK_GELU, Attention, Weights, patch_tokens
from fewforge.errors import InputError
from fewforge.features import View

FAMILY, STACK = "xclip", "encoder.layers"
DEFAULTS: dict[str, Any] = {
    **{"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12, "hidden_act": QUICK_GELU},
    **{"layer_norm_eps": 1e-5, "num_frames": 8, "image_size": 224},
    **{"mit_num_attention_heads": 8, "mit_num_hidden_layers": 1},
}
PROJECTION_WIDTH = 512
# The views that follow the output, with the numbers that each has beyond a token's width.
# `frames` is the mean class token, `moving` the patches that change most, and `trend` the class token's slope.
INNER_PARTS = {"frames": 0, "moving": 0, "trend": 1}
# The blocks that these two read, as shares of the network's depth.
MOVING_DEPTH, TREND_DEPTH = 11 / 12, 10 / 12
# A variance or a slope this small is rounding. Without such floors, a still's views would be noise.
LEAST_VARIANCE, LEAST_TREND = 1e-3, 1e-2


class XClipEncoder(ClipEncoder):
    """The video embedding, which shares its space with the model's text, and views of its inner layers."""

    family, is_thread_safe = FAMILY, True
    inner_views = tuple(INNER_PARTS)

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.file, self.name, self.revision = model.folder / WEIGHTS, model.name, model.revision
        self.settings = DEFAULTS | model.config.get("vision_config", {})
        processor = read_processor(model)
        self.preprocess, self.mean, self.std = processor.preprocess, processor.mean, processor.std
        if not self.file.is_file() or self.settings["hidden_act"] not in ACTIVATIONS:
            raise InputError(f"{self.name} is no X-CLIP that fewforge can run: that has one {WEIGHTS}, and a GELU.")
        if self.preprocess.crop != self.settings["image_size"]:
            raise InputError(f"The processor of {self.name} gives another size than its config.json. Make them agree.")
        self.clip_frames, self.reads_text = self.settings["num_frames"], model.holds("text_model")
        self.width = model.config.get("projection_dim", PROJECTION_WIDTH)
        self.variant = {"frames": self.clip_frames}
        self.allows_int8 = fits_int8(self.settings)

    @property
    def views(self) -> list[View]:
        inner = (View(self.settings["hidden_size"] + INNER_PARTS[part], FAMILY, part) for part in self.inner_views)
        return [self.output_view, *inner]

    def load(self) -> Forward:
        weights = Weights.open(self.file, self.settings, self.device, self.dtype)
        return XClip(weights, bool(self.inner_views), self.revision if self.int8 else None)


class Messages:
    """What each frame's class token tells a block, after it has seen the clip's other frames."""

    def __init__(self, weights: Weights, block: str) -> None:
        self.write = weights.dense(f"{block}.message_fc")
        project = weights.projection([f"{block}.message_attn.{part}_proj" for part in "qkv"], f"{block}.message_ln")
        output = weights.dense(f"{block}.message_attn.out_proj")
        self.attention = Attention(project, output, weights.settings["num_attention_heads"])

    def __call__(self, class_tokens: Tensor) -> Tensor:
        """(B, T, W) to (B, T, W)."""
        messages = self.write(class_tokens)
        return messages + self.attention(messages)


class XClip:
    """The video half. The prompt generator is left out, as it makes each text's vector depend on the clip.

    With the `revision` of the weights, the blocks run in int8.
    """

    def __init__(self, weights: Weights, inner_views: bool, revision: str | None) -> None:
        self.inner_views, self.dtype, self.int8 = inner_views, weights.dtype, revision is not None
        self.stem, self.class_token = (
            weights["embeddings.patch_embedding.weight"],
            weights["embeddings.class_embedding"],
        )
        self.positions = weights["embeddings.position_embedding.weight"]
        self.first_norm, self.last_norm = weights.norm("pre_layernorm"), weights.norm("post_layernorm")
        self.blocks = int8_blocks(weights, revision, STACK) if revision else weights.blocks(STACK)
        self.messages = [Messages(weights, f"{STACK}.{index}") for index in range(len(self.blocks.layers))]
        self.projection, self.times = weights["visual_projection.weight"], weights["mit.position_embedding"]
        sizes = {key: weights.settings[f"mit_{key}"] for key in ("num_hidden_layers", "num_attention_heads")}
        self.integration = replace(weights, settings=weights.settings | sizes).blocks(f"mit.{STACK}")

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, T, H, W) to (B, D): the video embedding, followed by the inner views."""
        return torch.cat([self._features(part) for part in (pixels.split(1) if self.int8 else [pixels])])

    def _features(self, pixels: Tensor) -> Tensor:
        clips, depth, basis = len(pixels), len(self.blocks.layers), self.blocks.basis
        if all(torch.equal(frame, pixels[:, :, 0]) for frame in pixels.unbind(2)[1:]):
            pixels = pixels[:, :, :1]  # Equal frames get equal tokens in every block, so stills need only one.
        tokens = patch_tokens(pixels.transpose(1, 2).flatten(0, 1), self.stem, None)
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1)
        tokens = basis(self.first_norm(tokens + self.positions))
        moving_block, trend_block = (max(0, round(share * depth) - 1) for share in (MOVING_DEPTH, TREND_DEPTH))

        def by_clip(values: Tensor) -> Tensor:
            return basis(values).unflatten(0, (clips, -1))

        inner = {}
        for index, (block, messages) in enumerate(zip(self.blocks.layers, self.messages, strict=True)):
            sent = basis(messages(by_clip(tokens[:, 0]).to(self.dtype))).flatten(0, 1)
            class_token_only = index == depth - 1 and index != moving_block
            tokens = block(torch.cat([tokens, sent[:, None]], 1), 1 if class_token_only else tokens.shape[1])
            if self.inner_views and index == moving_block:
                inner["moving"] = moving_patches(_standardised(by_clip(tokens[:, 1:])))
            if self.inner_views and index == trend_block:
                inner["trend"] = trend(_standardised(by_clip(tokens[:, 0])))
        frames = self.last_norm(by_clip(tokens[:, 0]).to(self.dtype))
        inner["frames"] = frames.float().mean(1)
        output = self._integrated(F.linear(frames, self.projection))
        return torch.cat([output, *(F.normalize(inner[part], dim=1) for part in INNER_PARTS if self.inner_views)], 1)

    def _integrated(self, frames: Tensor) -> Tensor:
        """The multi-frame integration transformer: (B, T, D) frame embeddings to (B, D)."""
        tokens = frames + self.times
        for block in self.integration.layers:
            tokens = block(tokens)
        return (tokens + frames).float().mean(1)


def moving_patches(patches: Tensor) -> Tensor:
    """(B, T, N, W) tokens to their (B, W) sum, in which a patch counts by the square of its variance over time."""
    means = patches.mean(1)
    variances = (patches - means[:, None]).square().mean((1, 3))
    return (variances.clamp(min=LEAST_VARIANCE).square()[..., None] * means).sum(1)


def trend(tokens: Tensor) -> Tensor:
    """(B, T, W) tokens to their (B, W + 1) slope over time. The last number stands for no change."""
    times = torch.arange(tokens.shape[1], device=tokens.device) - (tokens.shape[1] - 1) / 2
    return F.pad(F.normalize(times, dim=0) @ tokens, (0, 1), value=LEAST_TREND * tokens.shape[2] ** 0.5)


def _standardised(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens.float(), tokens.shape[-1:])
