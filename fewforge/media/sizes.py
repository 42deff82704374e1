"""How large a picture may be, and how memory is bounded while large ones are decoded."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from PIL import Image

T = TypeVar("T")

MAX_PIXELS = 250_000_000
# Above this, pictures are decoded one at a time.
LARGE_PIXELS = 2**25
# Above this, which is more than a camera's 50 megapixels, they are shrunk as they are read.
HUGE_PIXELS = 2**26
SHRUNK_SIDE = 2048
ROWS_PER_STRIP = 64

if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)  # Its default refuses 200-megapixel phone photos.


def check_pixels(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}")


def in_turn(pixels: int, decode: Callable[[], T]) -> T:
    """Run `decode`, on one shared thread if the picture is large.

    A lock would not do, as malloc keeps freed memory with the thread that used it.
    """
    return decode() if pixels <= LARGE_PIXELS else _worker(os.getpid()).submit(decode).result()


@cache
def _worker(process: int) -> ThreadPoolExecutor:
    """One per process, as a thread does not survive a fork."""
    return ThreadPoolExecutor(1)


def shrink_factor(width: int, height: int, least_side: int | None) -> int:
    if least_side is None or width * height <= HUGE_PIXELS:
        return 1
    return max(1, min(width, height) // max(least_side, SHRUNK_SIDE))


def shrunk(image: Image.Image, factor: int) -> Image.Image:
    """The picture at 1 / `factor` of its size, made without a copy at full size."""
    size = (-(-image.width // factor), -(-image.height // factor))
    if image.mode.startswith(("I", "F")):
        return image.resize(size, Image.Resampling.NEAREST)
    small = Image.new("RGBA" if image.has_transparency_data else "RGB", size)
    for top in range(0, small.height, ROWS_PER_STRIP):
        strip = image.crop((0, top * factor, image.width, min((top + ROWS_PER_STRIP) * factor, image.height)))
        small.paste(strip.convert(small.mode).reduce(factor), (0, top))
    return small
