"""Small JPEG pictures of images, and strips of frames for clips."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fewforge.media.images import read_image
from fewforge.media.timeline import Span
from fewforge.media.videos import is_video, read_frames, sample_pictures

SIDE, STRIP_SIDE, STRIP_FRAMES, STRIP_GAP = 144, 96, 4, 2
QUALITY = 70


def thumbnail(file: Path) -> bytes:
    """It holds pixels alone, and so nothing of the file's metadata, such as where it was taken."""
    if file.is_dir() or is_video(file):
        return _strip([_shrunk(picture, STRIP_SIDE) for picture in sample_pictures(file, STRIP_FRAMES)])
    return _strip([_shrunk(read_image(file, SIDE), SIDE)])


def span_strips(video: Path, spans: Sequence[Span]) -> list[bytes]:
    """A strip for each span of seconds, in one pass over the video."""
    times = [
        (start + (end - start) * (step + 0.5) / STRIP_FRAMES, number)
        for number, (start, end) in enumerate(spans)
        for step in range(STRIP_FRAMES)
    ]
    times.sort(reverse=True)
    pictures: dict[int, list[Image.Image]] = defaultdict(list)
    strips = [b""] * len(spans)
    for frame in read_frames(video):
        while times and times[-1][0] < frame.seconds + frame.duration:
            number = times.pop()[1]
            pictures[number].append(_shrunk(frame.picture(), STRIP_SIDE))
            if len(pictures[number]) == STRIP_FRAMES:
                strips[number] = _strip(pictures.pop(number))
    for number, own in pictures.items():  # Rounding may put a last moment just past the video's end.
        strips[number] = _strip(own)
    return strips


def _shrunk(picture: Image.Image, side: int) -> Image.Image:
    scale = side / max(picture.size)
    if scale >= 1:
        return picture
    return picture.resize([max(1, round(length * scale)) for length in picture.size], reducing_gap=2)


def _strip(pictures: Sequence[Image.Image]) -> bytes:
    step = max(picture.width for picture in pictures) + STRIP_GAP
    strip = Image.new("RGB", (step * len(pictures) - STRIP_GAP, max(picture.height for picture in pictures)), "white")
    for number, picture in enumerate(pictures):
        strip.paste(picture, (number * step, 0))
    strip.save(data := io.BytesIO(), "JPEG", quality=QUALITY, optimize=True)
    return data.getvalue()
