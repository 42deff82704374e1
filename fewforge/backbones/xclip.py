"""X-CLIP (Ni et al., 2022): CLIP's vision transformer, whose frames pass messages to each other.

Stored models depend on every constant here, so a change needs a new entry in the encoder's variant.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import ClipEncoder, Forward
from fewforge.backbones.int8_blocks import Int8, Int8Blocks, fits_int8
from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.backbones.processors import read_processor
from fewforge.backbones.transformer import ACTIVATIONS, QUICK_GELU, Attention, Stack, Weights, patch_tokens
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
            raise InputError(
                f"{self.name} is no X-CLIP that fewforge can run: that has one {WEIGHTS}, and a GELU. "
                "Choose another checkpoint."
            )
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
        return XClip(weights, bool(self.inner_views), self.int8)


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

    With `int8`, the blocks take one clip at a time.
    """

    def __init__(self, weights: Weights, inner_views: bool, int8: Int8 | None) -> None:
        self.inner_views, self.dtype, self.int8 = inner_views, weights.dtype, int8
        self.stem, self.class_token = (
            weights["embeddings.patch_embedding.weight"],
            weights["embeddings.class_embedding"],
        )
        self.positions = weights["embeddings.position_embedding.weight"]
        self.first_norm, self.last_norm = weights.norm("pre_layernorm"), weights.norm("post_layernorm")
        depth = weights.settings["num_hidden_layers"]
        self.moving_block, self.trend_block = (
            max(0, round(share * depth) - 1) for share in (MOVING_DEPTH, TREND_DEPTH)
        )
        self.messages = [Messages(weights, f"{STACK}.{index}") for index in range(depth)]
        self.blocks = []
        for index in range(depth):
            class_token_only = index == depth - 1 and index != self.moving_block
            stack = Stack(STACK, [index], [index], kept=1 if class_token_only else len(self.positions))
            self.blocks.append(Int8Blocks(weights, stack, int8) if int8 else weights.blocks(stack))
        self.projection, self.times = weights["visual_projection.weight"], weights["mit.position_embedding"]
        settings = weights.settings | {"num_attention_heads": weights.settings["mit_num_attention_heads"]}
        stack = Stack.whole(f"mit.{STACK}", settings["mit_num_hidden_layers"])
        self.integration = replace(weights, settings=settings).blocks(stack)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, T, H, W) to (B, D): the video embedding, followed by the inner views."""
        return torch.cat([self._features(part) for part in (pixels.split(1) if self.int8 else [pixels])])

    def _features(self, pixels: Tensor) -> Tensor:
        clips = len(pixels)
        if not self.int8 and all(torch.equal(frame, pixels[:, :, 0]) for frame in pixels.unbind(2)[1:]):
            pixels = pixels[:, :, :1]  # Equal frames get equal tokens in every block, so stills need only one.
        tokens = patch_tokens(pixels.transpose(1, 2).flatten(0, 1), self.stem, None)
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], 1)
        tokens = self.first_norm(tokens + self.positions).unflatten(0, (clips, -1))
        inner = {}
        for index, (block, messages) in enumerate(zip(self.blocks, self.messages, strict=True)):
            context = torch.cat([tokens, messages(tokens[:, :, 0].to(self.dtype))[:, :, None]], 2)
            tokens = block(context.flatten(0, 1))[0].unflatten(0, (clips, -1))
            if self.inner_views and index == self.moving_block:
                inner["moving"] = moving_patches(_standardised(tokens[:, :, 1:]))
            if self.inner_views and index == self.trend_block:
                inner["trend"] = trend(_standardised(tokens[:, :, 0]))
        frames = self.last_norm(tokens[:, :, 0].to(self.dtype))
        inner["frames"] = frames.float().mean(1)
        embeddings = F.linear(frames, self.projection)
        # The multi-frame integration transformer.
        output = (self.integration(embeddings + self.times)[0] + embeddings).float().mean(1)
        return torch.cat([output, *(F.normalize(inner[part], dim=1) for part in INNER_PARTS if self.inner_views)], 1)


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
