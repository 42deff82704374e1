"""Video networks: C3D from a user's Sports-1M checkpoint, and torchvision's."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import Encoder, Forward
from fewforge.errors import InputError
from fewforge.media.images import Preprocess
from fewforge.utils.files import file_digest

C3D_STAGES = (("1",), ("2",), ("3a", "3b"), ("4a", "4b"), ("5a", "5b"))
# The frames that each torchvision model takes, their rate in its published recipe, and the name of its class layer.
TORCHVISION_MODELS = {
    **dict.fromkeys(("r3d_18", "mc3_18", "r2plus1d_18"), (16, 15.0, "fc")),
    **dict.fromkeys(("mvit_v1_b", "mvit_v2_s"), (16, 7.5, "head")),
    **dict.fromkeys(("swin3d_t", "swin3d_s", "swin3d_b"), (32, 15.0, "head")),
}


def read_weights(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"The checkpoint {path} does not exist. Correct the path after the colon in the backbone's name."
        )
    try:
        weights = torch.load(path, "cpu", weights_only=True)
        return {name.removeprefix("backbone."): value for name, value in weights.get("state_dict", weights).items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, IndexError) as error:
        raise InputError(f"{path} is not a PyTorch file of plain weights, or is damaged. Download it again.") from error


class C3D(Encoder):
    """The fc6 layer, after its ReLU, as ProtoGAN uses it."""

    clip_frames = 16
    preprocess = Preprocess((128, 171), 112)
    std = (1 / 255,) * 3

    def __init__(self, checkpoint: str) -> None:
        super().__init__()
        if not checkpoint:
            raise InputError(
                "C3D needs Sports-1M weights. Name the backbone c3d:PATH, with c3d.pickle or MMAction2's file."
            )
        path = Path(checkpoint).expanduser()
        weights = read_weights(path)
        self.name, self.revision = f"c3d:{path.resolve()}", file_digest(path)
        from_caffe = "conv1.weight" in weights
        try:
            self.layers = {
                layer: [weights[f"{stored}.{kind}"] for kind in ("weight", "bias")]
                for layer, stored in _stored_names(from_caffe).items()
            }
        except KeyError as error:
            raise InputError(
                f"{path} lacks {error}. C3D weights must be laid out as in c3d.pickle or by MMAction2."
            ) from error
        if from_caffe:  # Trained on BGR, so the first layer's colours are turned round.
            self.layers["1"][0] = self.layers["1"][0].flip(1)
        self.mean = [value / 255 for value in ((101.41, 97.66, 90.25) if from_caffe else (104, 117, 128))]
        self.width = len(self.layers["fc6"][1])

    def load(self) -> Forward:
        layers = {name: [part.to(self.device, self.dtype) for part in parts] for name, parts in self.layers.items()}

        def fc6(maps: Tensor) -> Tensor:
            for number, stage in enumerate(C3D_STAGES, 1):
                for name in stage:
                    maps = F.conv3d(maps, layers[name][0], layers[name][1], padding=1).relu_()
                maps = F.max_pool3d(maps, (1, 2, 2) if number == 1 else 2, padding=(0, 1, 1) if number == 5 else 0)
            return F.linear(maps.flatten(1), *layers["fc6"]).relu_()

        return fc6


def _stored_names(from_caffe: bool) -> dict[str, str]:
    layers = [layer for stage in C3D_STAGES for layer in stage]
    return {layer: f"conv{layer}" if from_caffe else f"conv{layer.ljust(2, 'a')}.conv" for layer in layers} | {
        "fc6": "fc6"
    }


class TorchvisionEncoder(Encoder):
    """Kinetics-400 weights from PyTorch's site, or from a file."""

    def __init__(self, architecture: str, checkpoint: str) -> None:
        from torchvision.models import get_model_weights

        super().__init__()
        self.architecture = architecture
        self.clip_frames, self.frame_rate, self.class_layer = TORCHVISION_MODELS[architecture]
        self.variant = {"frame_rate": self.frame_rate, "antialias": False}
        published = get_model_weights(architecture)["KINETICS400_V1"]
        recipe, self.url = published.transforms(), published.url
        self.preprocess = Preprocess(tuple(recipe.resize_size), recipe.crop_size[0])
        self.mean, self.std = recipe.mean, recipe.std
        self.name, self.revision, self.weights = architecture, Path(self.url).name, None
        if checkpoint:
            path = Path(checkpoint).expanduser()
            self.weights = read_weights(path)
            self.name, self.revision = f"{architecture}:{path.resolve()}", file_digest(path)

    def follow(self, variant: dict[str, Any]) -> None:
        if not variant:  # Such a recipe means every frame of the file, resized by Pillow.
            self.variant, self.frame_rate = {}, 0.0
        super().follow(variant)

    def prepare(self, picture: Image.Image) -> np.ndarray:
        """These networks were trained on frames that were resized without antialiasing, which Pillow cannot do."""
        from torchvision.transforms.functional import center_crop, pil_to_tensor, resize

        if not self.variant:
            return super().prepare(picture)
        pixels = resize(pil_to_tensor(picture), list(self.preprocess.resize), antialias=False)
        return center_crop(pixels, [self.preprocess.crop]).permute(1, 2, 0).numpy()

    def load(self) -> Forward:
        from torchvision.models import get_model

        network = get_model(self.architecture)
        try:
            network.load_state_dict(
                self.weights or torch.hub.load_state_dict_from_url(self.url, check_hash=True, weights_only=True)
            )
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The weights of {self.name} could not be loaded: {str(error)[:200]}. "
                f"Get {self.url} and name the backbone {self.architecture}:PATH."
            ) from error
        setattr(network, self.class_layer, torch.nn.Identity())
        return network.to(self.device, self.dtype).eval()
