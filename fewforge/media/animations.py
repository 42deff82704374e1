"""Image files with several frames: animated GIF, PNG, WebP and AVIF, and stacks in a TIFF."""

import math
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from PIL import Image, ImageSequence

from fewforge.media import tiff
from fewforge.media.images import named_errors
from fewforge.media.pixels import to_rgb
from fewforge.media.sizes import SHRUNK_SIDE, check_pixels, shrunk
from fewforge.media.timeline import Frame

# The further pictures of a JPEG or a HEIC are previews and depth maps.
ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# Browsers show a frame for a tenth of a second if it asks for 10 ms or less. A stack's frames last as long.
DEFAULT_SECONDS = 0.1
INSTANT_MILLISECONDS = 10
# Dozens of an animation's frames are held at once, so larger ones are shrunk.
HELD_PIXELS = 1920 * 1200


def is_animated(path: Path, head: bytes) -> bool:
    """Raises UnreadableError if the file is damaged or of another format."""
    with named_errors(path), path.open("rb") as file:
        if head.startswith(tiff.SIGNATURES):
            with tiff.open_tiff(file) as stack:
                return len(stack.frames) > 1
        with Image.open(file, formats=ANIMATED_FORMATS) as image:
            return getattr(image, "is_animated", False)


def animation_frames(path: Path) -> Iterator[Frame]:
    with named_errors(path), path.open("rb") as file, Image.open(file, formats=ANIMATED_FORMATS) as image:
        seconds = 0.0
        for frame in ImageSequence.Iterator(image):
            check_pixels(*frame.size)
            shrink = math.ceil(math.sqrt(frame.width * frame.height / HELD_PIXELS))
            still = frame.copy() if shrink == 1 else shrunk(frame, shrink)
            milliseconds = frame.info.get("duration") or 0  # WebP and AVIF give it only once the frame is decoded.
            duration = milliseconds / 1000 if milliseconds > INSTANT_MILLISECONDS else DEFAULT_SECONDS
            yield Frame(seconds, partial(to_rgb, still), duration)
            seconds += duration


def stack_frames(path: Path) -> Iterator[Frame]:
    """Only the frames whose picture is asked for are decoded, so the file stays open until none is held."""

    def picture(index: int) -> Image.Image:
        with named_errors(path):
            return stack.picture(index, SHRUNK_SIDE)

    with named_errors(path), ExitStack() as opened:
        stack = opened.enter_context(tiff.open_tiff(opened.enter_context(path.open("rb"))))
        weakref.finalize(picture, opened.pop_all().close)
    for index in range(len(stack.frames)):
        yield Frame(index * DEFAULT_SECONDS, partial(picture, index), DEFAULT_SECONDS)
