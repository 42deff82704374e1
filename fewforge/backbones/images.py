"""Image networks from transformers."""

from typing import Any

import torch
from torch import Tensor

from fewforge.backbones.base import Encoder, Forward
from fewforge.backbones.families import IMAGE_TEXT_FAMILIES
from fewforge.backbones.inner_layers import INNER_VIEWS
from fewforge.backbones.int8_blocks import fits_int8
from fewforge.backbones.pretrained import WEIGHTS, Pretrained, load_transformer
from fewforge.backbones.processors import read_processor
from fewforge.backbones.transformer import Weights
from fewforge.backbones.vit import VisionTransformer, vision_settings
from fewforge.errors import InputError

# These have no class token, so without a pooling head their output is the mean of the patches.
PATCHES_ONLY = ("ijepa", "aimv2", "aimv2_vision_model", "siglip", "siglip_vision_model")
# Their pooler is a dense layer, which is random unless the checkpoint holds it.
DENSE_POOLER = ("vit", "deit")


class TransformersEncoder(Encoder):
    """The pooled output of a network, without any classifier on top of it."""

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model, self.name, self.revision = model, model.name, model.revision
        self.kind = model.config["model_type"]
        processor = read_processor(model)
        self.preprocess, self.mean, self.std = processor.preprocess, processor.mean, processor.std
        # A fine-tuned classifier keeps the model type, but not the text half.
        self.reads_text = self.kind in IMAGE_TEXT_FAMILIES and model.holds("text_model")
        self.variant = _variant(model) | ({"colours": "bgr"} if processor.bgr else {})
        fits_lean = (model.folder / WEIGHTS).is_file() and not self.variant
        self.lean = vision_settings(model.config) if fits_lean else None
        if self.lean:
            self.width, self.family, self.inner_views = self.lean["hidden_size"], self.lean["model_type"], INNER_VIEWS
            self.allows_int8, self.is_thread_safe = fits_int8(self.lean), True

    def load(self) -> Forward:
        network = self.lean_network() if self.lean else self._library_network()

        def forward(pixels: Tensor) -> Tensor:
            try:
                return network(pixels.flip(1) if self.variant.get("colours") == "bgr" else pixels)
            except InputError:
                raise
            except (ValueError, RuntimeError) as error:
                raise InputError(
                    f"{self.name} failed on RGB pictures of {self.preprocess.crop} pixels a side: {error} "
                    "Check that its image processor fits its config.json."
                ) from error

        return forward

    def lean_network(self) -> Forward:
        if self.preprocess.crop < (self.lean or {}).get("patch_size", 1):
            raise InputError(f"{self.name} is given pictures smaller than its patches. Check its image processor.")
        weights = Weights.open(self.model.folder / WEIGHTS, self.lean or {}, self.device, self.dtype)
        return VisionTransformer(weights, self.preprocess.crop, self.inner_views, self.int8)

    def _library_network(self) -> Forward:
        kind = "AutoModel" if self.reads_text else IMAGE_TEXT_FAMILIES.get(self.kind, "AutoModel")
        options = {"mask_ratio": 0.0} if self.kind == "vit_mae" else {}
        network = load_transformer(self.model, kind, dtype=self.dtype, **options).to(self.device)
        has_random_pooler = self.kind in DENSE_POOLER and not self.model.holds("pooler")

        def pooled(pixels: Tensor) -> Tensor:
            if self.reads_text:
                output = network.get_image_features(pixel_values=pixels, return_dict=True)
            elif self.kind == "vit_mae":  # Even without masking, it shuffles the patches by this noise.
                patches = network.embeddings.patch_embeddings.num_patches
                order = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
                output = network(pixels, noise=order, return_dict=True)
            else:
                output = network(pixels, return_dict=True)
            if output.get("pooler_output") is not None and not has_random_pooler:
                return output.pooler_output.flatten(1)
            tokens = output.last_hidden_state
            return tokens.float().mean(1) if self.kind in PATCHES_ONLY else tokens[:, 0]

        return pooled


def _variant(model: Pretrained) -> dict[str, Any]:
    kind = model.config["model_type"]
    if kind == "vit_mae":
        return {"masking": False}
    has_no_head = kind in PATCHES_ONLY and not _has_vision_head(model)
    # BEiT's pooler is a mean and a layer norm, so it needs no training.
    has_bare_pooler = kind == "beit" and model.config.get("use_mean_pooling", True) and not model.holds("pooler")
    return {"pooling": "mean"} if has_no_head or has_bare_pooler else {}


def _has_vision_head(model: Pretrained) -> bool:
    vision = model.config.get("vision_config") or model.config
    return model.config["model_type"] != "ijepa" and vision.get("use_head", vision.get("vision_use_head", True))
