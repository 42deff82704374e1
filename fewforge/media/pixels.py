"""Decoded pictures and arrays to upright 8-bit RGB."""

import struct
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fewforge.errors import InputError
from fewforge.media.levels import WHITE_16, to_bytes
from fewforge.media.sizes import shrunk
from fewforge.media.transparency import flatten, is_band

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
CHANNEL_COUNTS = (1, 3, 4)
MAX_TRAILING_CHANNELS = 16
# Resampling rings past 0 and 1 at edges alone, whereas normalising moves most pixels there.
MAX_OVERSHOOT = 0.5
MAX_MEAN_OVERSHOOT = 0.03


def to_rgb(image: Image.Image, shrink: int = 1) -> Image.Image:
    """The picture as a viewer shows it, at 1 / `shrink` of its size. `image` is left as it is, and may be returned."""
    image.load()  # Pillow turns a TIFF upright as it loads, and then drops its orientation.
    orientation = exif_orientation(image)
    if shrink > 1:
        image = shrunk(image, shrink)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255.
        image = from_samples(np.asarray(image)[..., None])
    elif image.has_transparency_data:
        image = flatten(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return upright(image, orientation)


def exif_orientation(image: Image.Image) -> Any:
    """Only this field is read. `ImageOps.exif_transpose` writes all of them back, and fails on an odd one."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None


def upright(image: Image.Image, orientation: Any) -> Image.Image:
    if orientation not in TURNS:
        return image
    turned = image.transpose(TURNS[orientation])
    turned.info = {}  # Else it would be turned again.
    return turned


def from_samples(samples: np.ndarray, premultiplied: bool = False, may_be_band: bool = False) -> Image.Image:
    """(H, W, C) grey or RGB values of any number type, with alpha last if C is 2 or 4."""
    has_alpha = samples.shape[2] in (2, 4)
    colours = to_bytes(samples[..., :-1] if has_alpha else samples)
    if not has_alpha:
        return Image.fromarray(colours)
    alpha = _alpha_bytes(samples[..., -1])
    if may_be_band and is_band(colours, alpha):
        return Image.fromarray(colours)
    size = (samples.shape[1], samples.shape[0])
    return flatten(
        Image.frombytes("RGBA", size, np.dstack([colours, alpha]).tobytes(), "raw", "RGBa" if premultiplied else "RGBA")
    )


def _alpha_bytes(alpha: np.ndarray) -> np.ndarray:
    if alpha.dtype == np.uint8:
        return alpha
    alpha = np.nan_to_num(alpha.astype(np.float32), copy=False)
    opaque = next((white for white in (1, 255) if alpha.max() <= white), WHITE_16)
    return (alpha.clip(0, opaque) * (255 / opaque)).round().astype(np.uint8)


def is_one_image(shape: tuple[int, ...]) -> bool:
    """Whether a three-dimensional array is one image, and not a batch of grey ones. Raises if it may be either."""
    if shape[2] in CHANNEL_COUNTS or shape[0] in (1, 3):
        return True
    if shape[0] == 4 or has_channels_last(shape):
        raise InputError(
            f"An array of shape {shape} may be one image or {shape[0]} grey ones. "
            "Pass [x] for one image of 1, 3 or 4 channels, or list(x) for several."
        )
    return False


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether the last of three sides is too short for a picture's width."""
    return shape[2] <= MAX_TRAILING_CHANNELS and 2 * shape[2] <= min(shape[:2])


def from_array(pixels: np.ndarray) -> Image.Image:
    """(H, W), (H, W, C) or (C, H, W) grey, RGB or RGBA pixels, as integers or as floats from 0 to 1."""
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and shape[-1] not in CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[-1] not in CHANNEL_COUNTS or not pixels.size or pixels.dtype.kind not in "fiub":
        raise InputError(
            f"An array of shape {shape} and type {pixels.dtype} is no image, which has 1, 3 or 4 channels of numbers. "
            "For feature rows, use Classifier(backbone=None)."
        )
    if pixels.dtype.kind in "fb":
        pixels = (_within_unit_range(pixels) * 255.0).round().astype(np.uint8)
    elif pixels.dtype != np.uint16 and pixels.min() >= 0 and pixels.max() <= 255:
        pixels = pixels.astype(np.uint8, copy=False)
    return from_samples(pixels)


def _within_unit_range(pixels: np.ndarray) -> np.ndarray:
    if pixels.min() >= 0 and pixels.max() <= 1:
        return pixels
    clipped = pixels.clip(0, 1)
    overshoot = np.abs(pixels - clipped)
    if not (overshoot.max() <= MAX_OVERSHOOT and overshoot.mean() <= MAX_MEAN_OVERSHOOT):
        raise InputError(
            f"Pixels of type {pixels.dtype} must lie between 0 and 1, but these reach from {pixels.min():.3g} to "
            f"{pixels.max():.3g}. Pass them without normalising, or as integers."
        )
    return clipped
