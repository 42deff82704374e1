"""Synthetic pictures and clips of marked shapes, for the demo and the tests."""

import math
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw

COLOURS = {
    "red": (220, 50, 45),
    "orange": (240, 145, 35),
    "yellow": (230, 215, 60),
    "green": (60, 175, 80),
    "blue": (55, 110, 225),
    "purple": (160, 75, 205),
}
CORNERS = {"triangle": 3, "square": 4, "star": 10, "disc": 32}
MARKS = ("plain", "striped", "dotted")
PHRASES = (
    "a {mark} {colour} {shape}",
    "this {shape} is {colour} and {mark}",
    "a small {colour} {shape} that looks {mark}",
)
SIDE = 64


@dataclass(frozen=True)
class Kind:
    mark: str
    colour: str
    shape: str

    @property
    def name(self) -> str:
        return f"{self.mark} {self.colour} {self.shape}"


def kinds(count: int, seed: int = 0) -> list[Kind]:
    return random.Random(seed).sample([Kind(*parts) for parts in product(MARKS, COLOURS, CORNERS)], count)


def draw_frames(kind: Kind, rng: random.Random, count: int = 1) -> list[Image.Image]:
    """One object that drifts and turns in front of clutter, with its own size, tint and light."""
    side = 2 * SIDE
    backdrop = Image.new("RGB", (side, side), tuple(rng.randint(20, 90) for _ in range(3)))
    for _ in range(5):
        x, y, size = rng.uniform(0, side), rng.uniform(0, side), rng.uniform(8, 24)
        ImageDraw.Draw(backdrop).ellipse(
            (x - size, y - size, x + size, y + size), tuple(rng.randint(20, 150) for _ in range(3))
        )
    light = rng.uniform(0.7, 1.1)
    paint = Image.new(
        "RGB", (side, side), tuple(int(light * value + rng.gauss(0, 28)) for value in COLOURS[kind.colour])
    )
    pen, shift = ImageDraw.Draw(paint), rng.randrange(20)
    for x, y in product(range(-shift, side, 20), repeat=2):
        if kind.mark == "striped":
            pen.rectangle((x, y, x + 7, y + 20), "black")
        elif kind.mark == "dotted":
            pen.ellipse((x, y, x + 9, y + 9), "white")
    x, y, radius, turn = rng.uniform(52, 76), rng.uniform(52, 76), rng.uniform(36, 52), rng.uniform(-0.4, 0.4)
    drift, corners, frames = [rng.uniform(-1.5, 1.5) for _ in range(3)], CORNERS[kind.shape], []
    for step in range(count):
        outline = []
        for corner in range(corners):
            angle = turn + step * drift[2] / 30 + 2 * math.pi * corner / corners
            reach = radius * (0.5 if kind.shape == "star" and corner % 2 else 1)
            outline.append(
                (x + step * drift[0] + reach * math.sin(angle), y + step * drift[1] - reach * math.cos(angle))
            )
        mask = Image.new("L", (side, side))
        ImageDraw.Draw(mask).polygon(outline, 255)
        frames.append(ImageChops.composite(paint, backdrop, mask).reduce(2))
    return frames


def draw_images(root: Path, classes: list[Kind], each: int, seed: int = 0, captions: bool = True) -> None:
    """Class folders, with a caption file beside each image."""
    for kind in classes:
        (folder := root / kind.name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            draw_frames(kind, random.Random(f"{seed} {kind} {number}"))[0].save(folder / f"{number:03}.png")
            if captions:
                (folder / f"{number:03}.txt").write_text(
                    "".join(phrase.format(**vars(kind)) + "\n" for phrase in PHRASES), "utf-8"
                )


def draw_clips(root: Path, classes: list[Kind], sources: int, seed: int = 0) -> None:
    """Class folders with two clips from each source video, named as in UCF101."""
    for kind in classes:
        (folder := root / kind.name).mkdir(parents=True, exist_ok=True)
        for source in range(sources):
            frames = draw_frames(kind, random.Random(f"{seed} {kind} clip {source}"), 12)
            for clip in (0, 1):
                write_video(
                    folder / f"v_{kind.name}_g{source + 1:02}_c{clip + 1:02}.mp4", frames[6 * clip : 6 * clip + 6]
                )


def write_video(path: Path, frames: list[Image.Image], rate: int = 10) -> None:
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate, options={"threads": "1"})
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate = frames[0].width, frames[0].height, 2_000_000
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
