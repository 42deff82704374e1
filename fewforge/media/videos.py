"""Videos and animations as streams of frames, so that a long one needs no more memory than a short one."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from fewforge.errors import UnreadableError
from fewforge.media.animations import animation_frames, stack_frames
from fewforge.media.containers import MAX_FRAMES, open_video
from fewforge.media.display import displayed
from fewforge.media.frame_folders import folder_frames
from fewforge.media.kinds import Kind, is_video, kind_of
from fewforge.media.seq import seq_frames, seq_picture
from fewforge.media.timeline import Frame, chunks, evenly_spaced, with_durations

__all__ = ["Frame", "chunks", "evenly_spaced", "is_video", "read_frames", "sample_pictures"]

MAX_DAYS = 7
SECONDS_PER_DAY = 86_400


def read_frames(path: Path, needed_from: float = 0) -> Generator[Frame]:
    """Yield every frame of a file or a folder of frames, upright, with the time for which it is on the screen.

    Frames that end before `needed_from` seconds are left out where the format allows seeking.
    """
    readers: dict[Kind, Callable[[Path], Iterator[Frame]]]
    readers = {Kind.SEQ: _seq, Kind.ANIMATION: animation_frames, Kind.STACK: stack_frames}
    with _named_errors(path):
        count = 0
        read = folder_frames if path.is_dir() else readers.get(kind_of(path), partial(_decode, needed_from=needed_from))
        for count, frame in enumerate(with_durations(read(path)), 1):
            if count > MAX_FRAMES:
                raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
            if frame.seconds + frame.duration > MAX_DAYS * SECONDS_PER_DAY:
                raise ValueError(f"it lasts more than {MAX_DAYS} days")
            yield frame
        if not count:
            raise ValueError("it has no frames")


def stated_seconds(path: Path) -> float:
    """A video's length according to its header, or 0 if it states none."""
    if kind_of(path) is not Kind.VIDEO:
        return 0
    with _named_errors(path), open_video(path) as video:
        return video.seconds


def sample_pictures(path: Path, count: int) -> list[Image.Image]:
    """Up to `count` pictures, evenly spread over a video's time."""
    with _named_errors(path):
        if kind_of(path) is Kind.VIDEO:
            with open_video(path) as video:
                if (frames := video.sample(count)) is not None:
                    return [displayed(frame) for frame in frames]
        return [frame.picture() for frame in evenly_spaced(read_frames(path), count)]


@contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        if isinstance(error, UnreadableError) and str(error).startswith(str(path)):
            raise
        raise UnreadableError(f"{path} is not a readable video: {getattr(error, 'strerror', None) or error}") from error


def _decode(path: Path, needed_from: float) -> Iterator[Frame]:
    def picture(frame: Any) -> Image.Image:
        with _named_errors(path):
            return displayed(frame)

    def framed(timed: Iterator[tuple[float, float, Any]]) -> Iterator[Frame]:
        return (Frame(seconds, partial(picture, frame), duration) for seconds, duration, frame in timed)

    if needed_from > 0:
        with open_video(path) as video:
            if (later := video.timed_frames_from(needed_from)) is not None:
                yield from framed(later)
                return
    with open_video(path) as video:
        yield from framed(video.timed_frames())


def _seq(path: Path) -> Iterator[Frame]:
    def picture(frame: bytes | Image.Image) -> Image.Image:
        with _named_errors(path):
            return seq_picture(frame)

    return (Frame(seconds, partial(picture, frame)) for seconds, frame in seq_frames(path))
