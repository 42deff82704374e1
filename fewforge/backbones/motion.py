"""Views of how things move in a clip, from optical flow. They need no weights.

Stored models depend on every constant here and in `flow.py`, so a change needs a new `REVISION`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import ClipEncoder, Forward
from fewforge.backbones.flow import GRID, camera_shift, optical_flow, without_camera
from fewforge.features import View
from fewforge.media.images import Preprocess

MOTION, REVISION, FAMILY = "opencv/optical-flow", "histograms-1", "flow"
SIDE = 128
# Flow is measured this many times per clip, between frames that lie at most this far apart.
STEPS, LONGEST_STEP_SECONDS = 16, 0.2
# Each cell and each part of the time is a bell curve, with this standard deviation relative to their spacing.
SOFTNESS = 0.5
# The share by which time is counted in motion and not in seconds, so that a pause moves the rest less.
PACE_SHARE = 0.5
# A view's last number stands for rest. It outweighs the others in a clip whose speeds are all below this many pixels
# per step, so that noise is not blown up to unit length.
REST_SPEED = 0.002
TINY = 1e-9
# The channels are the speeds to the right, down, left and up, and then the positive and the negative parts of the
# gradients du/dx, dv/dx, du/dy and dv/dy. This is where each goes in a mirror.
MIRRORED_CHANNELS = (2, 1, 0, 3, 4, 9, 10, 7, 8, 5, 6, 11)
DIRECTIONS = 4
# Gradients are smaller than speeds, and this gives them about the same share of a view.
GRADIENT_GAIN = 3.0


@dataclass(frozen=True)
class Pooling:
    """A view that has `channels` numbers for each of `cells` x `cells` places and `parts` parts of the time."""

    part: str
    channels: int
    cells: int
    parts: int

    @property
    def width(self) -> int:
        return self.channels * self.cells**2 * self.parts + 1


# What moves where and when. The same whether a clip is mirrored or not. How the whole picture moves.
COURSE = Pooling("output", len(MIRRORED_CHANNELS), cells=3, parts=6)
EITHER_WAY = Pooling("either way", len(MIRRORED_CHANNELS), cells=4, parts=3)
CAMERA = Pooling("camera", DIRECTIONS, cells=1, parts=6)


class MotionEncoder(ClipEncoder):
    """Histograms of the flow and of its gradients, in cells that are centred on where the motion is."""

    name, revision, family = MOTION, REVISION, FAMILY
    preprocess = Preprocess((SIDE, SIDE), SIDE)
    clip_frames, is_thread_safe = 2 * STEPS, True
    inner_views = (EITHER_WAY, CAMERA)

    def __init__(self) -> None:
        super().__init__()
        self.width = COURSE.width

    @property
    def views(self) -> list[View]:
        return [View(view.width, FAMILY, view.part) for view in (COURSE, *self.inner_views)]

    def moments(self, seconds: float, period: float) -> list[float]:
        """Pairs of frames. In a short clip each pair starts where the last one ended."""
        spacing = seconds / (STEPS + 1)
        half = min(spacing, max(LONGEST_STEP_SECONDS, period)) / 2
        return [step * spacing + offset for step in range(1, STEPS + 1) for offset in (-half, half)]

    def prepare(self, picture: Image.Image) -> np.ndarray:
        """(H, W) grey bytes."""
        return self.preprocess(picture.convert("L"))

    def load(self) -> Forward:
        return self._views

    def __call__(self, pieces: Sequence[np.ndarray]) -> Tensor:
        """(2 * STEPS, H, W) grey bytes each, to (B, D). It runs on the CPU in float32, whatever the device."""
        with torch.autocast("cpu", enabled=False):
            return torch.stack([self.network(optical_flow(clip[0::2], clip[1::2])) for clip in pieces])

    def _views(self, flow: Tensor) -> Tensor:
        """(STEPS, 2, GRID, GRID) to (D,)."""
        shift = camera_shift(flow)
        views = [unit_view(pooled(flow - shift, COURSE))]
        if self.inner_views:
            plain = pooled(without_camera(flow), EITHER_WAY)
            views.append(unit_view((plain + plain[:, list(MIRRORED_CHANNELS)].flip(3)) / 2))
            views.append(unit_view(bells(positions(STEPS), CAMERA.parts) @ speeds(shift).flatten(1)))
        return torch.cat(views)


def pooled(flow: Tensor, view: Pooling) -> Tensor:
    """(T, 2, G, G) flow to the (parts, channels, cells, cells) means of its channels."""
    down, across = torch.gradient(flow, dim=(2, 3))
    gradients = GRADIENT_GAIN * torch.cat([across, down], 1)
    channels = torch.cat([speeds(flow), gradients.relu(), (-gradients).relu()], 1)
    energy = flow.square().sum(1) + TINY
    rows, columns = (bells(_centred(energy.sum((0, axis))), view.cells) for axis in (2, 1))
    pace = energy.mean((1, 2)).sqrt()
    times = positions(len(flow)).lerp((pace.cumsum(0) - pace / 2) / pace.sum(), PACE_SHARE)
    return torch.einsum("pt,tcyx->pcyx", bells(times, view.parts), rows @ channels @ columns.T)


def speeds(flow: Tensor) -> Tensor:
    """(T, 2, ...) vectors to (T, 4, ...): each one's length, shared between the two nearest directions."""
    parts = torch.cat([flow, -flow], 1).relu().square()
    return parts / (parts.sum(1, keepdim=True).sqrt() + TINY)


def positions(count: int) -> Tensor:
    """The middles of equal parts of the range from 0 to 1."""
    return (torch.arange(count) + 0.5) / count


def bells(places: Tensor, count: int) -> Tensor:
    """(count, N) the weight of (N,) places from 0 to 1 in each soft bin. A bin's weights add up to about 1."""
    spread = SOFTNESS / count
    return (((places - positions(count)[:, None]) / spread).square() / -2).exp() / (
        spread * math.tau**0.5 * len(places)
    )


def unit_view(means: Tensor) -> Tensor:
    """Square roots keep one fast thing from drowning the others."""
    return F.normalize(F.pad(means.flatten(), (0, 1), value=REST_SPEED * means.numel()).sqrt(), dim=0)


def _centred(energy: Tensor) -> Tensor:
    """(GRID,) positions along one side, moved so that the centre of the (GRID,) energy is in the middle."""
    return positions(GRID) + 0.5 - energy @ positions(GRID) / energy.sum()
