"""Backbones by name: one network, or several side by side."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import Encoder
from fewforge.backbones.clips import C3D, TORCHVISION_MODELS, TorchvisionEncoder
from fewforge.backbones.families import check_image_family
from fewforge.backbones.hub import fetch
from fewforge.backbones.images import TransformersEncoder
from fewforge.backbones.motion import MOTION, MotionEncoder
from fewforge.backbones.own import backbone_name, own_encoder
from fewforge.backbones.pretrained import Pretrained
from fewforge.backbones.timm_models import TimmEncoder
from fewforge.backbones.trained import TrainedEncoder
from fewforge.backbones.vjepa import VJepaEncoder
from fewforge.backbones.xclip import XClipEncoder
from fewforge.errors import InputError, name_some
from fewforge.fast.graphs import GRAPH_VERSION
from fewforge.features import View, widths_of
from fewforge.media.folders import Item, is_clip
from fewforge.media.images import Preprocess
from fewforge.utils.devices import network_dtype
from fewforge.utils.storage import Network

log = logging.getLogger(__name__)

# In place of a name: the default for images or the one for video, whichever suits the files.
AUTO_BACKBONE = "auto"
DEFAULT_BACKBONE = "facebook/dinov2-small+google/siglip-base-patch16-224"
DEFAULT_WIDTHS = (4224, 1152)  # With and without its inner layers.
DEFAULT_VIDEO_BACKBONE = f"microsoft/xclip-base-patch32+{MOTION}"
DEFAULT_VIDEO_WIDTHS = (4068, 1161)
FRAMES_PER_VIDEO = 4
VIDEO_ENCODERS: dict[str, Callable[[Pretrained], Encoder]] = {"xclip": XClipEncoder, "vjepa2": VJepaEncoder}


def default_backbone(sources: Sequence[Any], labels: Sequence[Any] | None = None) -> str:
    """The video default if most of the sources are clips and every class has one, and otherwise the one for images.

    With views of motion, a class of stills alone would be learned as "whatever does not move". Items bring their
    own `labels`.
    """
    clips = list(map(is_clip, sources))
    if all(clips) or not any(clips):
        return DEFAULT_VIDEO_BACKBONE if any(clips) else DEFAULT_BACKBONE
    labels = labels or [source.label if isinstance(source, Item) else "" for source in sources]
    without_clips = set(labels) - {label for label, clip in zip(labels, clips, strict=True) if clip}
    mix = f"The files mix stills ({clips.count(False)}) and clips ({sum(clips)})."
    averaged = "the default backbone for images is used, which averages a clip's frames and sees no motion"
    if 2 * sum(clips) <= len(clips):
        log.warning("%s As at most half are clips, %s.", mix, averaged)
    elif without_clips:
        log.warning(
            "%s Motion would tell stills from clips instead of one class from another, so %s. "
            "To use motion, add a clip to each of these classes: %s.",
            *(mix, averaged, name_some(sorted(without_clips))),
        )
    else:
        log.warning("%s Most are clips, so the default backbone for video is used.", mix)
        return DEFAULT_VIDEO_BACKBONE
    return DEFAULT_BACKBONE


def default_widths() -> dict[str, tuple[int, int]]:
    """By which rows are known as a default backbone's, without a download."""
    return {DEFAULT_BACKBONE: DEFAULT_WIDTHS, DEFAULT_VIDEO_BACKBONE: DEFAULT_VIDEO_WIDTHS}


def named_or_default(name: str | None, sources: Sequence[Any]) -> str:
    return default_backbone(sources) if name in (None, AUTO_BACKBONE) else backbone_name(name)


def open_encoder(name: str, revision: str | None = None) -> Encoder:
    if own := own_encoder(name):
        return own
    architecture, _, checkpoint = name.partition(":")
    if architecture == "c3d":
        return C3D(checkpoint)
    if architecture in TORCHVISION_MODELS:
        return TorchvisionEncoder(architecture, checkpoint)
    if name == MOTION:
        return MotionEncoder()
    if name.endswith(".safetensors"):
        return TrainedEncoder(Path(name).expanduser())
    model = fetch(name, revision, check_image_family, images_only=True)
    if model.is_timm:
        return TimmEncoder(model)
    return VIDEO_ENCODERS.get(model.config["model_type"], TransformersEncoder)(model)


class Backbone:
    """Networks named with `+` between them. A row of features holds the views of one network after another.

    Args:
        frames: How many frames of a video an image network sees. Video networks have their own number.
        inner_layers: Whether further views, such as inner layers, follow the output of a network that offers them.
            Without them no product runs in int8, so the papers' pipelines and models of format version 1 get
            the features of the networks' own libraries.
    """

    def __init__(
        self,
        name: str | Sequence[Encoder] = DEFAULT_BACKBONE,
        frames: int = FRAMES_PER_VIDEO,
        inner_layers: bool = True,
    ) -> None:
        if isinstance(name, str):
            is_path = Path(name.partition(":")[2] or name).expanduser().exists()
            name = [open_encoder(part.strip()) for part in ([name] if is_path else name.split("+"))]
        if not name or frames not in range(1, 257):
            raise InputError("A backbone needs a network, and between 1 and 256 frames per video.")
        self.encoders, self.frames = list(name), int(frames)
        self.name = "+".join(encoder.name for encoder in self.encoders)
        if not inner_layers:
            for encoder in self.encoders:
                encoder.inner_views, encoder.allows_int8 = (), False

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(view for encoder in self.encoders for view in encoder.views)

    def to(self, device: torch.device) -> Self:
        """Choose the device, before first use."""
        for encoder in self.encoders:
            encoder.device, encoder.dtype = device, network_dtype(device)
        return self

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Each network's (..., W) features as one row. The views of several networks each get unit length."""
        row = torch.cat(list(parts), -1)
        if len(parts) == 1:
            return row
        return torch.cat([F.normalize(view, dim=-1) for view in row.split(widths_of(self.views), -1)], -1)

    def describe(self) -> dict[str, Any]:
        """The recipe: everything that the features depend on."""
        encoders = [
            {
                "name": encoder.name,
                "revision": encoder.revision,
                "preprocess": asdict(encoder.preprocess),
                "mean": encoder.mean,
                "std": encoder.std,
                "embedded": isinstance(encoder, TrainedEncoder),
                **({"variant": encoder.variant} if encoder.variant else {}),
            }
            for encoder in self.encoders
        ]
        inner_layers = any(encoder.inner_views for encoder in self.encoders)
        return json.loads(json.dumps({"encoders": encoders, "frames": self.frames, "inner_layers": inner_layers}))

    @property
    def cache_name(self) -> Any:
        """The recipe and the precision. Precisions mix in a model, but a cache gives only the one that is asked for."""
        precisions = [(one.dtype, one.int8 and GRAPH_VERSION) for one in self.encoders]
        return self.describe(), precisions

    @property
    def trained_networks(self) -> dict[int, Network]:
        """The networks that were trained here, by their position. A model carries a copy of each."""
        return {
            position: encoder.trained
            for position, encoder in enumerate(self.encoders)
            if isinstance(encoder, TrainedEncoder)
        }

    @classmethod
    def from_recipe(cls, recipe: dict[str, Any], trained_files: Mapping[int, Path] | None = None) -> Self:
        """The backbone that `describe` described, with the files of its `trained_networks`."""
        try:
            encoders = [
                _follow(entry, (trained_files or {}).get(position)) for position, entry in enumerate(recipe["encoders"])
            ]
            return cls(encoders, recipe["frames"], recipe["inner_layers"])
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The record of the backbone is damaged ({error!r}). Copy the file again.") from error


def needs_trained_network(recipe: dict[str, Any]) -> bool:
    """Whether the recipe alone is not enough to open its backbone."""
    return any(entry["embedded"] for entry in recipe["encoders"])


def _follow(entry: dict[str, Any], trained_file: Path | None) -> Encoder:
    if trained_file:
        encoder: Encoder = TrainedEncoder(trained_file)
    else:
        own = own_encoder(entry["name"], entry.get("variant", {}).get("plugin"))
        encoder = own or open_encoder(entry["name"], entry["revision"])
    if not trained_file and encoder.revision != entry["revision"]:
        raise InputError(f"{entry['name']} has changed since the model was taught. Restore it, or teach again.")
    encoder.follow(entry.get("variant", {}))
    steps = entry["preprocess"]
    encoder.preprocess = Preprocess(tuple(steps["resize"]), steps["crop"], steps["resample"])
    encoder.name, encoder.revision = str(entry["name"]), entry["revision"]
    encoder.mean, encoder.std = ([float(entry[key][colour]) for colour in range(3)] for key in ("mean", "std"))
    return encoder
