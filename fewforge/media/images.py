"""Any image, as people save it, to upright 8-bit RGB."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from fewforge.errors import InputError, UnreadableError, import_extra

HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm"}
IMAGE_SUFFIXES |= {".pgm", *HEIC_SUFFIXES}
# Pillow knows more, but opening EPS starts an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "TIFF", "AVIF")
MAX_PIXELS = 250_000_000

if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)  # Its default refuses 200-megapixel phone photos.

Box = tuple[int, int, int, int]


def read_image(source: Path | IO[bytes], least_side: int | None = None, box: Box | None = None) -> Image.Image:
    """Decode an image, cut to `box` if given. A large JPEG is decoded smaller, down to `least_side` pixels."""
    formats: tuple[str, ...] = FORMATS
    if isinstance(source, Path) and source.suffix.lower() in HEIC_SUFFIXES:
        formats = ("HEIF", *FORMATS)
    try:
        if "HEIF" in formats:
            import_extra("pillow_heif", "heic").register_heif_opener()
        with Image.open(source, formats=formats) as image:
            check_pixels(*image.size)
            if least_side and box is None:
                image.draft("RGB", (least_side, least_side))
            picture = to_rgb(image)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableError(f"{source} is not a readable image: {error}") from error
    if box is None:
        return picture
    return picture.crop((max(box[0], 0), max(box[1], 0), min(box[2], picture.width), min(box[3], picture.height)))


def check_pixels(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}")


def to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow clips these to 255 instead of scaling them.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = (
            65535
            if image.mode.startswith("I;16")
            else next(w for w in (1, 255, 65535, values.max()) if values.max() <= w)
        )
        image = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def from_array(pixels: np.ndarray) -> Image.Image:
    """(H, W), (H, W, C) or (C, H, W) pixels, as integers or as floats from 0 to 1."""
    if pixels.ndim == 3 and pixels.shape[-1] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in (3, 4))):
        raise InputError(
            f"An array of shape {pixels.shape} is no image. For feature rows, use Classifier(backbone=None)."
        )
    white = 1 if pixels.dtype.kind in "fb" else 65535 if pixels.dtype == np.uint16 else 255
    if not (pixels.min() >= 0 and pixels.max() <= white):
        raise InputError(
            f"Pixels of type {pixels.dtype} must lie between 0 and {white}. Pass them without normalising."
        )
    return to_rgb(Image.fromarray((pixels * (255 / white)).round().astype(np.uint8)))


@dataclass(frozen=True)
class Preprocess:
    """Resize to `resize`, a short side or a height and a width, then cut out the middle `crop` x `crop` pixels."""

    resize: tuple[int, ...]
    crop: int
    resample: int = Image.Resampling.BILINEAR.value

    def __post_init__(self) -> None:
        if self.resample not in tuple(Image.Resampling) or not all(
            isinstance(side, int) for side in (*self.resize, self.crop)
        ):
            raise InputError(f"{self} is no way to resize an image. Check the backbone's preprocessing settings.")
        if not (len(self.resize) in (1, 2) and 1 <= self.crop <= min(self.resize) <= max(self.resize) <= 4096):
            raise InputError(f"Cannot cut {self.crop} pixels from images resized to {self.resize}. The limit is 4096.")

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """Return (crop, crop, 3) bytes."""
        if len(self.resize) == 1:
            scale = self.resize[0] / min(picture.size)
            height, width = math.floor(picture.height * scale + 1e-6), math.floor(picture.width * scale + 1e-6)
        else:
            height, width = self.resize
        left, top = round((width - self.crop) / 2), round((height - self.crop) / 2)
        x, y = picture.width / width, picture.height / height
        box = (
            left * x,
            top * y,
            min((left + self.crop) * x, picture.width),
            min((top + self.crop) * y, picture.height),
        )
        return np.asarray(picture.resize((self.crop, self.crop), self.resample, box))
