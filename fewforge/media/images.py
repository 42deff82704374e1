"""Any image file, as people save it, to upright 8-bit RGB. The content picks the decoder, and the name never does."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from fewforge.errors import InputError, UnreadableError, import_extra
from fewforge.media import tiff
from fewforge.media.levels import WHITE_16
from fewforge.media.mending import JPEG_START, PNG_START, ends_in_zeros, mended
from fewforge.media.pixels import exif_orientation, from_array, from_samples, to_rgb, upright
from fewforge.media.sizes import check_pixels, in_turn, shrink_factor

__all__ = ["Box", "Preprocess", "from_array", "read_image", "to_rgb"]

# Pillow knows more, but opening EPS starts an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
HEAD_BYTES = 64

Box = tuple[int, int, int, int]


def read_image(source: Path | IO[bytes], least_side: int | None = None, box: Box | None = None) -> Image.Image:
    """Decode an image, cut to `box` if given. A large one is decoded smaller, down to `least_side` pixels.

    An animation or a stack gives its first frame. `read_frames` gives all of them.
    """
    with named_errors(source), source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        picture = _decode(file if file.seekable() else io.BytesIO(file.read()), least_side if box is None else None)
    if box is None:
        return picture
    return picture.crop((max(box[0], 0), max(box[1], 0), min(box[2], picture.width), min(box[3], picture.height)))


@contextmanager
def named_errors(source: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        known = ", ".join((*FORMATS, "TIFF", "HEIC"))
        raise UnreadableError(f"{source} is not a readable image: it is damaged, or is none of {known}") from error
    except Exception as error:  # Neither Pillow nor tifffile documents a bound on what a damaged file raises.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(f"{source} is not a readable image: {reason}") from error


def is_heif(head: bytes) -> bool:
    """AVIF shares the container and some of its brands."""
    return head[4:8] == b"ftyp" and head[8:12] in HEIF_BRANDS and b"avif" not in head[: int.from_bytes(head[:4])]


def _decode(file: IO[bytes], least_side: int | None) -> Image.Image:
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if head.startswith(tiff.SIGNATURES):
        with tiff.open_tiff(file) as stack:
            return stack.picture(0, least_side)
    if is_heif(head):
        import_extra("pillow_heif", "heic").register_heif_opener()
        return _with_pillow(file, ("HEIF",), least_side)
    try:
        if head.startswith(JPEG_START) and ends_in_zeros(file):
            raise ValueError("its end is missing, and zeros stand in its place")
        return _with_pillow(file, FORMATS, least_side)
    except (OSError, ValueError, SyntaxError):
        file.seek(0)
        if not head.startswith((JPEG_START, PNG_START)) or (whole := mended(file.read())) is None:
            raise
    return _with_pillow(io.BytesIO(whole), FORMATS, least_side)


def _with_pillow(file: IO[bytes], formats: tuple[str, ...], least_side: int | None) -> Image.Image:
    def decode() -> Image.Image:
        """It opens the file anew, so that the full picture is freed before the next large one has its turn."""
        with Image.open(file, formats=formats) as image:
            if least_side:
                image.draft("RGB", (least_side, least_side))
            shrink = shrink_factor(*image.size, least_side)
            return _deep_colour(file, image, shrink) if _has_deep_colour(image) else to_rgb(image, shrink)

    with Image.open(file, formats=formats) as header:
        check_pixels(*header.size)
        if least_side and not header.info.get("progressive"):  # That kind is held whole, however small it comes out.
            header.draft("RGB", (least_side, least_side))
        pixels = header.width * header.height
    return in_turn(pixels, decode)


def _has_deep_colour(image: Any) -> bool:
    """Pillow keeps only the high byte of these, in which a dim picture is black."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM") or not image.tile:
        return False
    decoder, _, _, arguments = image.tile[0]
    return arguments.endswith(";16B") if image.format == "PNG" else decoder == "ppm" and arguments[-1] == WHITE_16


def _deep_colour(file: IO[bytes], image: Any, shrink: int) -> Image.Image:
    if image.format == "PNG":
        import imagecodecs

        file.seek(0)
        samples = imagecodecs.png_decode(file.read())
    else:
        file.seek(image.tile[0].offset)
        values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
        samples = values.reshape(image.height, image.width, 3)
    # Asked for EXIF that it has not met in the header, Pillow would decode the picture again.
    orientation = exif_orientation(image) if "exif" in image.info else None
    return upright(from_samples(samples[::shrink, ::shrink]), orientation)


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
