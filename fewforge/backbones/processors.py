"""How transformers prepares a model's pixels, read from the model's files without importing that library."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fewforge.backbones.families import IMAGE_FAMILIES, VIDEO_FAMILIES
from fewforge.backbones.pretrained import Pretrained
from fewforge.errors import InputError
from fewforge.media.images import Preprocess

BILINEAR, BICUBIC = Image.Resampling.BILINEAR.value, Image.Resampling.BICUBIC.value
IMAGENET_COLOURS = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
CLIP_COLOURS = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
CENTRE_CROP = {"do_center_crop": True, "crop_size": 224}
COMMON_DEFAULTS: dict[str, Any] = {
    **{"size": 224, "resample": BICUBIC, "do_center_crop": False, "do_rescale": True, "rescale_factor": 1 / 255},
    **{"do_normalize": True, "image_mean": 0.5, "image_std": 0.5},
}
# What each processor class assumes for a setting that its file leaves out. Older files leave out many.
DEFAULTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("Bit", "CLIP", "ChineseCLIP"), CENTRE_CROP | CLIP_COLOURS),
    **dict.fromkeys(("MobileNetV1", "MobileNetV2"), CENTRE_CROP | {"size": 256, "resample": BILINEAR}),
    "Beit": {"crop_size": 224},
    "ConvNext": {"size": 384},
    "DeiT": CENTRE_CROP | {"size": 256},
    "DINOv3ViT": IMAGENET_COLOURS | {"resample": BILINEAR},
    "EfficientNet": {"size": 346, "crop_size": 289, "rescale_offset": False, "include_top": True},
    "MobileViT": CENTRE_CROP | {"crop_size": 256, "do_flip_channel_order": True},
    "Siglip": {},
    "VideoMAE": CENTRE_CROP | {"resample": BILINEAR},
    "ViT": {"resample": BILINEAR},
    "VJEPA2": CENTRE_CROP | IMAGENET_COLOURS | {"crop_size": 256, "resample": BILINEAR},
}
CLASS_SUFFIX = re.compile(r"(ImageProcessor|VideoProcessor|FeatureExtractor)(Fast|Pil)?$")


@dataclass(frozen=True)
class Processor:
    """`mean` and `std` apply to pixels from 0 to 1. `bgr` says whether the network takes blue first."""

    preprocess: Preprocess
    mean: list[float]
    std: list[float]
    bgr: bool


def read_processor(model: Pretrained) -> Processor:
    family = model.config.get("model_type", "")
    if not (saved := model.video_processor if family in VIDEO_FAMILIES else model.image_processor):
        raise InputError(
            f"{model.name} does not say how its pixels are prepared: it has no preprocessor_config.json. "
            "Save its image processor beside it with save_pretrained."
        )
    named = (
        saved.get("image_processor_type") or saved.get("feature_extractor_type") or saved.get("video_processor_type")
    )
    kind = CLASS_SUFFIX.sub("", str(named or (IMAGE_FAMILIES | VIDEO_FAMILIES)[family]))
    if kind not in DEFAULTS:
        raise InputError(
            f"{model.name} prepares its pixels with {named}, which fewforge cannot follow. "
            "Choose another model, or compute features with transformers and give them as a feature file."
        )
    settings = COMMON_DEFAULTS | DEFAULTS[kind] | {key: value for key, value in saved.items() if value is not None}
    try:
        size = settings["crop_size" if settings["do_center_crop"] else "size"]
        preprocess = whole_picture(model.name, size, settings["resample"])
        mean, std = _colours(kind, settings)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The image processor of {model.name} is damaged ({error!r}). Save it again.") from error
    return Processor(preprocess, mean, std, bgr=kind == "MobileViT" and settings["do_flip_channel_order"])


def whole_picture(name: str, size: Any, resample: int) -> Preprocess:
    """Squeeze rather than crop. On tightly framed birds, DINOv2's usual centre crop costs ten points at one shot."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = np.broadcast_to(size, 2).tolist()
    if height != width:
        raise InputError(f"{name} takes pictures of {height} by {width} pixels. Choose a model that takes square ones.")
    return Preprocess((height, width), height, resample)


def per_colour(values: Any) -> np.ndarray:
    """One number, or one per colour, to (3,) floats."""
    return np.broadcast_to(np.asarray(values, float), 3)


def _colours(kind: str, settings: dict[str, Any]) -> tuple[list[float], list[float]]:
    """Every step after resizing is affine, so together they are one mean and one deviation."""
    mean, std = per_colour(0), per_colour(1)
    if settings["do_normalize"] and kind != "MobileViT":
        mean, std = per_colour(settings["image_mean"]), per_colour(settings["image_std"])
    if kind == "EfficientNet":
        mean = mean + bool(settings["do_rescale"] and settings["rescale_offset"])
        std = std * per_colour(settings["image_std"] if settings["include_top"] else 1)
    white = 255 * (settings["rescale_factor"] if settings["do_rescale"] else 1)
    return (mean / white).tolist(), (std / white).tolist()
