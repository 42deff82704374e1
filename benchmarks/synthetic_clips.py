"""Synthetic clips of tasks that J-HMDB lacks: the same scenes in every class, and a fixed camera.

They only choose settings. The scenes are stills from the image sets, and all motion is drawn here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.photos import data_folder
from fewforge.media.images import read_image
from fewforge.media.walking import walk
from fewforge.utils.seeding import derive_seed

SIDE, CLASSES, PERFORMERS = 128, 8, 9
FRAME_COUNTS = (10, 32)
KNOTS, MODES = 5, 3
# How far a performer's own style, and a single take, depart from the course of the class.
STYLE, TAKE = 0.55, 0.45
SHAKE_PIXELS, NOISE_LEVELS = 1.5, 3.0
GRID = np.stack(np.meshgrid(*[np.arange(SIDE, dtype=np.float32)] * 2), 2)


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        scenes: The image set that gives the backdrops.
        carried: The image set that gives a thing that moves about, or None to deform the backdrop itself.
        by_motion: Whether a class is a way to move. Otherwise it is a kind of thing, and the motion is random.
    """

    scenes: str
    carried: str | None
    fixed_camera: bool = False
    by_motion: bool = True


RECIPES = {
    "gestures": Recipe("grocery_packages", "dtd"),
    "deformations": Recipe("plantvillage_tomato", None),
    "fixed camera, by motion": Recipe("grocery_packages", "trashnet", fixed_camera=True),
    "fixed camera, by thing": Recipe("dtd", "birds", fixed_camera=True, by_motion=False),
}


def synthetic_clips(name: str) -> Iterator[tuple[str, str, list[np.ndarray]]]:
    """Each clip's class, its name and its (H, W, 3) frames."""
    recipe, rng = RECIPES[name], np.random.default_rng(derive_seed(name))
    scenes = [path for own in _pictures(recipe.scenes) for path in own]
    scenes = [_read(path) for path in rng.choice(scenes, PERFORMERS, replace=False)]
    things = _pictures(recipe.carried or recipe.scenes)
    courses, styles = (rng.normal(size=(count, KNOTS, MODES)) for count in (CLASSES, PERFORMERS))
    places = rng.normal(SIDE / 2, SIDE / (10 if recipe.carried else 20), (PERFORMERS, 2))
    for label in range(CLASSES):
        for performer in range(PERFORMERS):
            course = courses[label] if recipe.by_motion else rng.normal(size=(KNOTS, MODES))
            course = course + STYLE * styles[performer] + TAKE * rng.normal(size=course.shape)
            scene = scenes[0 if recipe.fixed_camera else performer]
            thing = _read(things[performer % len(things) if recipe.by_motion else label][performer])
            length = int(rng.integers(*FRAME_COUNTS))
            shake = _over_time(rng.normal(size=(KNOTS, 2)), length, rng) * SHAKE_PIXELS * (not recipe.fixed_camera)
            frames = []
            for state, camera in zip(_over_time(course, length, rng) * rng.lognormal(0, 0.3), shake, strict=True):
                place = places[performer]
                frame = _with_thing(scene, thing, place, state) if recipe.carried else _deformed(scene, place, state)
                noisy = _moved(frame, camera) + rng.normal(0, NOISE_LEVELS, frame.shape)
                frames.append(noisy.clip(0, 255).astype(np.uint8))
            yield f"class_{label}", f"performer_{performer}", frames


def write_clips(name: str, folder: Path) -> None:
    """Class folders that hold a folder of frames per clip."""
    for label, clip, frames in synthetic_clips(name):
        (folder / label / clip).mkdir(parents=True)
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / label / clip / f"{number}.jpg", quality=90)


def _pictures(name: str) -> list[list[Path]]:
    return [list(walk(folder)) for folder in sorted((data_folder() / "domains" / name).iterdir())]


def _read(path: Path) -> np.ndarray:
    return np.asarray(read_image(path).resize((SIDE, SIDE)), np.float32)


def _over_time(knots: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """(length, M) along a smooth curve through (K, M) knots, with a random pause at both ends and an uneven pace."""
    from scipy.interpolate import CubicSpline

    before, after = rng.uniform(0, 0.25, 2)
    times = np.linspace(-before, 1 + after, length).clip(0, 1) ** rng.lognormal(0, 0.2)
    return CubicSpline(np.linspace(0, 1, len(knots)), knots)(times)


def _moved(picture: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return cv2.remap(picture, (GRID - shifts).astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _with_thing(scene: np.ndarray, thing: np.ndarray, place: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The first two of the three numbers of `state` move a round cut-out, and the third changes its size."""
    centre, radius = place + SIDE / 14 * state[:2], SIDE / 5 * np.exp(0.12 * state[2])
    inside = (GRID - centre) / radius
    mask = (8 * (1 - np.linalg.norm(inside, axis=2, keepdims=True))).clip(0, 1)
    return (scene * (1 - mask) + _moved(thing, GRID - SIDE / 2 * (1 + inside)) * mask).astype(np.float32)


def _deformed(scene: np.ndarray, place: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The three numbers of `state` stretch the surroundings of `place` across, stretch them upward, and twist them."""
    inside = (GRID - place) / (SIDE / 4)
    field = inside * state[:2] + inside[..., ::-1] * (1, -1) * state[2] / 2
    return _moved(scene, SIDE / 24 * field * np.exp(-np.square(inside).sum(2, keepdims=True) / 2))
