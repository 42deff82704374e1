"""X-CLIP (Ni et al., 2022): CLIP's vision transformer, whose frames pass messages to each other.

Stored models depend on every constant here, so a change needs a new entry in the encoder's variant.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import ClipEncoder, Forward
from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.backbones.processors import read_processor
from fewforge.backbones.transformer import GELUS, QUICK_GELU, Transformer
from fewforge.errors import InputError
from fewforge.features import View

FAMILY = "xclip"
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

    family = FAMILY
    inner_views = tuple(INNER_PARTS)

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.file, self.name, self.revision = model.folder / WEIGHTS, model.name, model.revision
        self.settings = DEFAULTS | model.config.get("vision_config", {})
        processor = read_processor(model)
        self.preprocess, self.mean, self.std = processor.preprocess, processor.mean, processor.std
        if not self.file.is_file() or self.settings["hidden_act"] not in (*GELUS, QUICK_GELU):
            raise InputError(f"{self.name} is no X-CLIP that fewforge can run: that has one {WEIGHTS}, and a GELU.")
        if self.preprocess.crop != self.settings["image_size"]:
            raise InputError(f"The processor of {self.name} gives another size than its config.json. Make them agree.")
        self.clip_frames, self.reads_text = self.settings["num_frames"], model.holds("text_model")
        self.width = model.config.get("projection_dim", PROJECTION_WIDTH)
        self.variant = {"frames": self.clip_frames}

    @property
    def views(self) -> list[View]:
        inner = (View(self.settings["hidden_size"] + INNER_PARTS[part], FAMILY, part) for part in self.inner_views)
        return [self.output_view, *inner]

    def load(self) -> Forward:
        return XClip(self.file, self.settings, bool(self.inner_views), self.device, self.dtype)


class XClip(Transformer):
    """The video half. The prompt generator is left out, as it makes each text's vector depend on the clip."""

    def __init__(
        self, file: Path, settings: dict[str, Any], inner_views: bool, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(file, settings, lambda name: name.startswith(("vision_model.", "visual_projection.", "mit.")))
        self.inner_views = inner_views
        self._move(device, dtype)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, T, H, W) to (B, D): the video embedding, followed by the inner views."""
        clips, depth = len(pixels), self.settings["num_hidden_layers"]
        if all(torch.equal(frame, pixels[:, :, 0]) for frame in pixels.unbind(2)[1:]):
            pixels = pixels[:, :, :1]  # Equal frames get equal tokens in every block, so stills need only one.
        tokens = self._patch_tokens(
            pixels.transpose(1, 2).flatten(0, 1), self["embeddings.patch_embedding.weight"], None
        )
        tokens = torch.cat([self["embeddings.class_embedding"].expand(len(tokens), 1, -1), tokens], 1)
        tokens = self._norm(tokens + self["embeddings.position_embedding.weight"], "pre_layernorm")
        moving_block, trend_block = (max(0, round(share * depth) - 1) for share in (MOVING_DEPTH, TREND_DEPTH))
        inner = {}
        for index in range(depth):
            class_token_only = index == depth - 1 and index != moving_block
            tokens = self._block(tokens, f"encoder.layers.{index}", clips, class_token_only)
            by_clip = tokens.unflatten(0, (clips, -1))
            if self.inner_views and index == moving_block:
                inner["moving"] = moving_patches(_standardised(by_clip[:, :, 1:]))
            if self.inner_views and index == trend_block:
                inner["trend"] = trend(_standardised(by_clip[:, :, 0]))
        frames = self._norm(tokens[:, 0], "post_layernorm").unflatten(0, (clips, -1))
        inner["frames"] = frames.float().mean(1)
        output = self._integrated(F.linear(frames, self["visual_projection.weight"]))
        return torch.cat([output, *(F.normalize(inner[part], dim=1) for part in INNER_PARTS if self.inner_views)], 1)

    def _block(self, tokens: Tensor, block: str, clips: int, class_token_only: bool) -> Tensor:
        """(B * T, N, W) tokens. Each frame also attends to a message that has seen the clip's other frames."""
        messages = self._linear(tokens[:, 0].contiguous(), f"{block}.message_fc").unflatten(0, (clips, -1))
        normed = self._norm(messages, f"{block}.message_ln")
        messages = messages + self._attention(normed, normed, f"{block}.message_attn")
        context = self._norm(torch.cat([tokens, messages.flatten(0, 1)[:, None]], 1), f"{block}.layer_norm1")
        tokens = tokens[:, :1] if class_token_only else tokens
        tokens = tokens + self._attention(context[:, : tokens.shape[1]].contiguous(), context, f"{block}.self_attn")
        return self._with_mlp(tokens, block)

    def _integrated(self, frames: Tensor) -> Tensor:
        """The multi-frame integration transformer: (B, T, D) frame embeddings to (B, D)."""
        tokens = frames + self["mit.position_embedding"]
        for index in range(self.settings["mit_num_hidden_layers"]):
            block, heads = f"mit.encoder.layers.{index}", self.settings["mit_num_attention_heads"]
            normed = self._norm(tokens, f"{block}.layer_norm1")
            tokens = self._with_mlp(tokens + self._attention(normed, normed, f"{block}.self_attn", heads), block)
        return (tokens + frames).float().mean(1)

    def _attention(self, asking: Tensor, context: Tensor, name: str, heads: int | None = None) -> Tensor:
        key, value = (self._linear(context, f"{name}.{part}_proj") for part in "kv")
        attended = self._attend(self._linear(asking, f"{name}.q_proj"), key, value, heads)
        return self._linear(attended, f"{name}.out_proj")

    def _with_mlp(self, tokens: Tensor, block: str) -> Tensor:
        return tokens + self._mlp(self._norm(tokens, f"{block}.layer_norm2"), f"{block}.mlp.fc1", f"{block}.mlp.fc2")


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
