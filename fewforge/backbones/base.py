"""What every pretrained or trained network provides."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewforge.backbones.inner_layers import reduced_width
from fewforge.backbones.int8_blocks import Int8
from fewforge.errors import InputError
from fewforge.fast.int8 import has_int8
from fewforge.features import View
from fewforge.media.images import Preprocess
from fewforge.media.sampling import evenly
from fewforge.utils.devices import asked_precision, best_device, network_dtype

Forward = Callable[[Tensor], Tensor]
_loading = threading.RLock()


class Encoder(ABC):
    """One network. Its weights load on first use, so that cached features need none.

    Attributes:
        revision: Identifies the weights exactly.
        mean: The mean of each colour, for pixels from 0 to 1. `std` is the standard deviation.
        clip_frames: How many frames a video network takes at once, or 0 for an image network.
        frame_rate: The frames per second that a video network takes, or 0 for the file's own.
        variant: Whatever the features depend on besides the weights and the pixels' size, mean and deviation.
            It is empty for most networks. A recipe records it, so features of two variants are never mixed.
        family: The kind of network, where `auto` has defaults for it.
        reads_text: Whether the model also puts text into the space of its output.
        inner_views: The views that follow its output, such as statistics of inner layers.
        allows_int8: Whether its large products may run in int8, on an x86 processor.
        is_thread_safe: Whether several threads may each run it on their own pictures.
    """

    name: str
    revision: str
    preprocess: Preprocess
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    clip_frames = 0
    frame_rate = 0.0
    family = ""
    reads_text = False
    inner_views: Sequence[Any] = ()
    allows_int8 = is_thread_safe = False

    def __init__(self) -> None:
        self.device = best_device()
        self.dtype = network_dtype(self.device)
        self.threads = torch.get_num_threads()
        self.variant: dict[str, Any] = {}

    @abstractmethod
    def load(self) -> Forward:
        """The network on `device` in `dtype`: normalised (B, 3, H, W) or (B, 3, T, H, W) pixels to (B, D)."""

    @property
    def int8(self) -> Int8 | None:
        """What compiles them, if they do. The rest of the network then runs in `dtype`."""
        wanted = self.allows_int8 and self.device.type == "cpu" and asked_precision() is None and has_int8()
        return Int8(self.revision, self.threads) if wanted else None

    def follow(self, variant: dict[str, Any]) -> None:
        """Make features as a recipe's variant says, or refuse to."""
        if variant != self.variant:
            raise InputError(
                f"These features came from another version of fewforge, which ran {self.name} differently, so new "
                "ones would not match them. Teach the model again from its files, or extract the features again."
            )

    def prepare(self, picture: Image.Image) -> np.ndarray:
        """A picture as the (H, W, 3) bytes that the network takes."""
        return self.preprocess(picture)

    @cached_property
    def network(self) -> Forward:
        with _loading:  # Since Python 3.12, each waiting thread would otherwise load a copy.
            if "network" not in vars(self):
                vars(self)["network"] = self.load()
            return vars(self)["network"]

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the network anew."""
        return {key: value for key, value in vars(self).items() if key != "network"}

    @cached_property
    def width(self) -> int:
        """The width of the network's output."""
        frames = (self.clip_frames,) if self.clip_frames else ()
        return self([np.zeros((*frames, self.preprocess.crop, self.preprocess.crop, 3), np.uint8)]).shape[1]

    @property
    def output_view(self) -> View:
        return View(self.width, self.family, text_encoder=(self.name, self.revision) if self.reads_text else None)

    @property
    def views(self) -> list[View]:
        inner = (View(reduced_width(self.width), self.family, view.part) for view in self.inner_views)
        return [self.output_view, *inner]

    @torch.no_grad()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Tensor:
        """(H, W, 3) or (T, H, W, 3) bytes each, to (B, D) float32 features on the CPU."""
        mean, std = (torch.tensor(values, device=self.device) for values in (self.mean, self.std))
        pixels = torch.from_numpy(np.stack(pieces)).to(self.device).float().div_(255 * std).sub_(mean / std)
        with torch.autocast(self.device.type, enabled=False):
            features = self.network(pixels.to(self.dtype).movedim(-1, 1)).float().cpu()
        if not features.isfinite().all():
            raise InputError(
                f"The backbone {self.name} gave NaN or infinite features. Its weights are damaged. "
                "Download or train it again."
            )
        return features


class ClipEncoder(Encoder):
    """A video network that sees a clip of any length at once, as `clip_frames` frames that are chosen by time.

    Other video networks see every frame, a chunk at a time.
    """

    def moments(self, seconds: float, period: float) -> list[float]:
        """When its frames are on the screen, in a clip of that length whose frames each last `period` seconds."""
        return evenly(self.clip_frames, seconds)
