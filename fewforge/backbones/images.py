"""Image networks: from transformers and from timm."""

from typing import Any

from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fewforge.backbones.base import Encoder, Forward
from fewforge.backbones.hub import Pretrained, load_transformer
from fewforge.backbones.inner_layers import INNER_VIEWS
from fewforge.backbones.vit import VisionTransformer, vision_settings
from fewforge.errors import InputError, import_extra
from fewforge.media.images import Preprocess


class TransformersEncoder(Encoder):
    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model, self.name, self.revision = model, model.name, model.revision
        self.config, processor = model.settings("config.json"), model.settings("preprocessor_config.json")
        if "size" not in processor:
            raise InputError(f"{model.name} is not an image model: it has no preprocessor_config.json with a size.")
        size = processor.get("crop_size") if processor.get("do_center_crop") else None
        self.preprocess = _whole_picture(
            size or processor["size"], processor.get("resample", Image.Resampling.BILINEAR.value)
        )
        if processor.get("do_normalize", True):
            self.mean, self.std = processor.get("image_mean", [0.5] * 3), processor.get("image_std", [0.5] * 3)
        self.reads_text = self.config.get("model_type") in ("siglip", "clip")
        self.lean = vision_settings(self.config) if (model.folder / "model.safetensors").is_file() else None
        if self.lean:
            self.width, self.family, self.inner_views = self.lean["hidden_size"], self.lean["model_type"], INNER_VIEWS

    def load(self) -> Forward:
        if self.lean:
            file = self.model.folder / "model.safetensors"
            return VisionTransformer(file, self.lean, self.preprocess.crop, self.inner_views, self.device, self.dtype)
        network = load_transformer(self.model, dtype=self.dtype).to(self.device)

        def pooled(pixels: Tensor) -> Tensor:
            output = network.get_image_features(pixels) if self.reads_text else network(pixels)
            vector = output.get("pooler_output")
            return output.last_hidden_state[:, 0] if vector is None else vector.flatten(1)

        return pooled


def _whole_picture(size: Any, resample: int) -> Preprocess:
    """Squeeze rather than crop. On tightly framed birds, DINOv2's usual centre crop costs ten points at one shot."""
    side = size.get("shortest_edge") or size["height"] if isinstance(size, dict) else size
    return Preprocess((side, side), side, resample)


class TimmEncoder(Encoder):
    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model, self.name, self.revision = model, model.name, model.revision
        self.config = model.settings("config.json")
        recipe = self.config["pretrained_cfg"]
        self.preprocess = _whole_picture(
            recipe["input_size"][-1], Image.Resampling[recipe["interpolation"].upper()].value
        )
        self.mean, self.std = recipe["mean"], recipe["std"]

    def load(self) -> Forward:
        timm = import_extra("timm", "timm")
        # timm would fetch any architecture that has a source before a colon.
        architecture = self.config["architecture"].rpartition(":")[2]
        options = {key: self.config[key] for key in ("num_classes", "global_pool") if key in self.config}
        try:
            network = timm.create_model(architecture, **options)
            network.load_state_dict(load_file(self.model.folder / "model.safetensors"))
        except (RuntimeError, SafetensorError) as error:
            raise InputError(f"{self.name} could not be loaded: {error}") from error
        network.reset_classifier(0)
        return network.to(self.device, self.dtype).eval()
