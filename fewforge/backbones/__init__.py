"""Backbones by name: one network, or several side by side."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import Encoder
from fewforge.backbones.clips import C3D, TORCHVISION_MODELS, TorchvisionEncoder
from fewforge.backbones.hub import fetch
from fewforge.backbones.images import TimmEncoder, TrainedEncoder, TransformersEncoder
from fewforge.errors import InputError
from fewforge.media.images import Preprocess
from fewforge.utils.devices import fast_dtype
from fewforge.utils.storage import save_network

DEFAULT_BACKBONE = "facebook/dinov2-small+google/siglip-base-patch16-224"
FRAMES_PER_VIDEO = 4


def open_encoder(name: str, revision: str | None = None) -> Encoder:
    architecture, _, checkpoint = name.partition(":")
    if architecture == "c3d":
        return C3D(checkpoint)
    if architecture in TORCHVISION_MODELS:
        return TorchvisionEncoder(architecture, checkpoint)
    if name.endswith(".safetensors"):
        return TrainedEncoder(Path(name).expanduser())
    model = fetch(name, revision)
    return TimmEncoder(model) if "pretrained_cfg" in model.settings("config.json") else TransformersEncoder(model)


class Backbone:
    """Networks named with `+` between them. Several give their features at unit length, one after the other.

    Attributes:
        frames: How many frames of a video an image network sees.
    """

    def __init__(self, name: str | Sequence[Encoder] = DEFAULT_BACKBONE, frames: int = FRAMES_PER_VIDEO) -> None:
        if isinstance(name, str):
            is_path = Path(name.partition(":")[2] or name).expanduser().exists()
            name = [open_encoder(part.strip()) for part in ([name] if is_path else name.split("+"))]
        if not name or frames not in range(1, 257):
            raise InputError("A backbone needs a network, and between 1 and 256 frames a video.")
        self.encoders, self.frames = list(name), int(frames)
        self.name = "+".join(encoder.name for encoder in self.encoders)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(encoder.width for encoder in self.encoders)

    @property
    def text_reader(self) -> Encoder | None:
        return next((encoder for encoder in self.encoders if encoder.reads_text), None)

    def to(self, device: torch.device) -> Self:
        """Choose the device, before first use."""
        for encoder in self.encoders:
            encoder.device, encoder.dtype = device, fast_dtype(device)
        return self

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else torch.cat([F.normalize(part, dim=-1) for part in parts], -1)

    def describe(self) -> dict[str, Any]:
        """Everything that the features depend on."""
        encoders = [
            {"name": e.name, "revision": e.revision, "preprocess": asdict(e.preprocess), "mean": e.mean, "std": e.std}
            for e in self.encoders
        ]
        return {"encoders": encoders, "frames": self.frames}

    def save(self, file: Callable[[str], Path]) -> dict[str, Any]:
        """Write any network that was trained here into a model's folder, and describe them all."""
        description = self.describe()
        for position, (encoder, entry) in enumerate(zip(self.encoders, description["encoders"], strict=True)):
            entry["embedded"] = isinstance(encoder, TrainedEncoder)
            if isinstance(encoder, TrainedEncoder):
                save_network(encoder.trained, file(f"backbone-{position}"))
        return description

    @classmethod
    def load(cls, description: dict[str, Any], file: Callable[[str], Path]) -> Self:
        encoders: list[Encoder] = []
        for position, entry in enumerate(description["encoders"]):
            if entry["embedded"]:
                encoder: Encoder = TrainedEncoder(file(f"backbone-{position}"))
            elif (encoder := open_encoder(entry["name"], entry["revision"])).revision != entry["revision"]:
                raise InputError(f"{entry['name']} has changed since the model was taught. Restore it, or teach again.")
            steps = entry["preprocess"]
            encoder.preprocess = Preprocess(tuple(steps["resize"]), steps["crop"], steps["resample"])
            encoder.name, encoder.revision = str(entry["name"]), entry["revision"]
            encoder.mean, encoder.std = ([float(entry[key][colour]) for colour in range(3)] for key in ("mean", "std"))
            encoders.append(encoder)
        return cls(encoders, description["frames"])
