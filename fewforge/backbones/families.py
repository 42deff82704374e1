"""The families of transformers models that tests compare with that library. All others are refused by name."""

from typing import Any, NoReturn

from fewforge.backbones.pretrained import is_timm_config
from fewforge.errors import InputError

# Each image family by its `model_type`, with the processor that is assumed where a model's files name none.
IMAGE_FAMILIES = {
    **dict.fromkeys(("vit", "vit_mae", "vit_msn", "ijepa", "swin", "swinv2"), "ViT"),
    **dict.fromkeys(("dinov2", "dinov2_with_registers"), "ViT"),
    **dict.fromkeys(("dinov3_vit", "dinov3_convnext"), "DINOv3ViT"),
    **dict.fromkeys(("convnext", "convnextv2", "resnet", "regnet"), "ConvNext"),
    **dict.fromkeys(("bit", "focalnet"), "Bit"),
    **dict.fromkeys(("clip", "clip_vision_model", "aimv2", "aimv2_vision_model"), "CLIP"),
    **dict.fromkeys(("siglip", "siglip_vision_model"), "Siglip"),
    **dict.fromkeys(("mobilevit", "mobilevitv2"), "MobileViT"),
    "beit": "Beit",
    "chinese_clip": "ChineseCLIP",
    "deit": "DeiT",
    "efficientnet": "EfficientNet",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
}
# Each image-text family, with the class that loads its image half alone.
IMAGE_TEXT_FAMILIES = {
    "aimv2": "Aimv2VisionModel",
    "chinese_clip": "ChineseCLIPVisionModel",
    "clip": "CLIPVisionModel",
    "siglip": "SiglipVisionModel",
}
# These count positions from after the padding token, so two of their positions hold no text.
OFFSET_FAMILIES = ("roberta", "xlm-roberta", "camembert", "mpnet")
SENTENCE_FAMILIES = (
    *("bert", "distilbert", "albert", "electra", "deberta-v2", "modernbert", *OFFSET_FAMILIES),
    *("t5", "qwen2", "qwen3", "gemma3_text"),
)
VIDEO_FAMILIES = {"xclip": "VideoMAE", "vjepa2": "VJEPA2"}
OTHER_VIDEO_FAMILIES = ("videomae", "timesformer", "vivit")
# These put text into the space of their pictures or clips.
JOINT_FAMILIES = (*IMAGE_TEXT_FAMILIES, "xclip")
NAFLEX_FAMILIES = ("siglip2", "siglip2_vision_model")


def check_image_family(name: str, config: dict[str, Any]) -> None:
    kind = str(config.get("model_type"))
    if is_timm_config(config) or kind in IMAGE_FAMILIES or kind in VIDEO_FAMILIES:
        return
    if kind in SENTENCE_FAMILIES:
        raise InputError(f"{name} is not an image model: it is a {kind} text model. Give it as the text encoder.")
    if kind in OTHER_VIDEO_FAMILIES:
        raise InputError(
            f"{name} is a video transformer ({kind}), which fewforge cannot run. For video, use the default "
            "backbone, X-CLIP, V-JEPA 2, or one of torchvision's video models, such as r2plus1d_18 or swin3d_t."
        )
    _refuse(name, kind, "image", f"Choose a timm model, or one of these types: {', '.join(sorted(IMAGE_FAMILIES))}.")


def check_text_family(name: str, config: dict[str, Any]) -> None:
    kind = str(config.get("model_type"))
    if kind not in (accepted := (*SENTENCE_FAMILIES, *JOINT_FAMILIES)):
        _refuse(name, kind, "text", f"Choose one of these types: {', '.join(sorted(accepted))}.")
    # Such a model may fit the stock network's weights and still compute something else.
    if kind in SENTENCE_FAMILIES and "AutoModel" in config.get("auto_map", ()):
        raise InputError(f"{name} needs code of its own, which fewforge never runs. Choose another text encoder.")


def _refuse(name: str, kind: str, job: str, choices: str) -> NoReturn:
    if kind in NAFLEX_FAMILIES:
        choices = "It is a NaFlex model. Choose SigLIP 2 at a fixed size, such as google/siglip2-base-patch16-224."
    raise InputError(
        f"{name} has the model type {kind}, from which fewforge cannot make {job} features. {choices} "
        "You can also compute features with the model's own library, and give them as a feature file."
    )
