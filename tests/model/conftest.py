import random

import pytest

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
