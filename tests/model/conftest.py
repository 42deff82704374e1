import random

import numpy as np
import pytest
from PIL import Image

from fewforge import backbones
from fewforge.backbones.motion import MOTION
from fewforge.media.synthetic import Kind, draw_frames
from tests.backbones import tiny
from tests.media.drawing import moving_patch, write_clip
from tests.samples import encoded, write

WAYS = {"up": (0, -1), "left": (-1, 0), "down": (0, 1), "rest": (0, 0)}


@pytest.fixture
def shapes(tmp_path):
    """Three classes of four pictures, no two of which look alike."""
    for name, colour in (("disc", "red"), ("square", "green"), ("star", "blue")):
        for seed in range(4):
            (picture,) = draw_frames(Kind("plain", colour, name), random.Random(f"{name} {seed}"))
            write(tmp_path / "shapes" / name / f"{seed}.png", encoded(picture, "PNG"))
    return tmp_path / "shapes"


@pytest.fixture
def pair(tiny_dino, tiny_siglip):
    return f"{tiny_dino}+{tiny_siglip}"


@pytest.fixture
def tinted(tmp_path):
    """Three classes of eight pictures, in colours that even an untrained encoder tells apart."""
    for name, colour in (("disc", "red"), ("square", "green"), ("star", "blue")):
        for seed in range(8):
            write(tmp_path / "tinted" / name / f"{seed}.png", encoded(tinted_picture(colour, seed), "PNG"))
    return tmp_path / "tinted"


def tinted_picture(colour, seed):
    noise = np.random.default_rng([seed, len(colour)]).integers(256, size=(16, 16, 3), dtype=np.uint8)
    return Image.blend(Image.fromarray(noise).resize((64, 64)), Image.new("RGB", (64, 64), colour), 0.5)


@pytest.fixture(scope="session")
def tiny_video(tmp_path_factory):
    tiny.saved_xclip(folder := tmp_path_factory.mktemp("xclip"))
    return f"{folder}+{MOTION}"


@pytest.fixture
def small_defaults(monkeypatch, pair, tiny_video):
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", pair)
    monkeypatch.setattr(backbones, "DEFAULT_VIDEO_BACKBONE", tiny_video)


@pytest.fixture(scope="session")
def actions(tmp_path_factory):
    """Three clips each of a patch that moves up, and of one that moves left. Both classes have the same scenes."""
    root = tmp_path_factory.mktemp("actions")
    for name in ("up", "left"):
        (root / name).mkdir()
        for seed in range(3):
            write_clip(root / name / f"{seed}.mp4", moving_patch(WAYS[name], 10, seed), qp="0")
    return root
