import random

import numpy as np
import pytest
from PIL import Image

from fewforge.media.synthetic import Kind, draw_frames
from tests.samples import encoded, write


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
