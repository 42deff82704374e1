"""Videos as streams of frames, so that a long one needs no more memory than a short one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from fewforge.errors import UnreadableError
from fewforge.media.images import check_pixels
from fewforge.media.seq import seq_frames, seq_picture

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".mts"}
VIDEO_SUFFIXES |= {".m2ts", ".ogv", ".seq"}
# Playlist formats are left out: they would open other files or the network.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,m4v,h264,hevc"
MAX_FRAMES = 5_000_000
SEEK_FROM_SECONDS = 20


class Frame(NamedTuple):
    """A frame whose conversion to RGB is put off, as most frames are skipped."""

    seconds: float
    picture: Callable[[], Image.Image]


def is_video(source: object) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield every frame, upright."""
    with _named_errors(path):
        count = 0
        for count, frame in enumerate(_seq(path) if path.suffix.lower() == ".seq" else _decode(path), 1):
            if count > MAX_FRAMES:
                raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
            yield frame
        if not count:
            raise ValueError("it has no frames")


def sample_pictures(path: Path, count: int) -> list[Image.Image]:
    """Up to `count` pictures, evenly spread over a video."""
    with _named_errors(path):
        if path.suffix.lower() != ".seq":
            with _open(path) as (container, stream):
                seconds = (
                    float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / 1e6
                )
                if seconds > SEEK_FROM_SECONDS:
                    frames = [_seek(container, stream, seconds * (i + 0.5) / count) for i in range(count)]
                    if None not in frames:
                        return [_upright(frame) for frame in frames]
        return [frame.picture() for frame in evenly_spaced(read_frames(path), count)]


def evenly_spaced(frames: Iterable[Frame], count: int) -> list[Frame]:
    """Up to `count` evenly spread frames of a stream of unknown length, holding at most eight times as many."""
    kept: list[Frame] = []
    stride = 1
    for index, frame in enumerate(frames):
        if index % stride == 0:
            kept.append(frame)
        if len(kept) == 8 * count:
            kept, stride = kept[::2], stride * 2
    count = min(count, len(kept))
    return [kept[int((i + 0.5) * len(kept) / count)] for i in range(count)]


def chunks(frames: Iterable[Frame], length: int) -> Iterator[list[Frame]]:
    """Non-overlapping chunks. A leftover is dropped, unless it is the whole clip, whose frames are then repeated."""
    stream, first = iter(frames), True
    while (chunk := list(islice(stream, length))) and (first or len(chunk) == length):
        yield [chunk[i * len(chunk) // length] for i in range(length)]
        first = False


@contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        if str(error).startswith(str(path)):
            raise
        raise UnreadableError(f"{path} is not a readable video: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    # Some HMDB51 files have metadata that is not UTF-8. PyAV 19 copes unaided and rejects the keyword.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with av.open(f"file:{path.resolve()}", container_options={"format_whitelist": CONTAINERS}, **lenient) as container:
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise ValueError("it has no video stream")
        check_pixels(stream.width, stream.height)
        if stream.frames > MAX_FRAMES:
            raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
        stream.thread_type = "AUTO" if stream.width * stream.height > 640 * 480 else "NONE"
        yield container, stream


def _decode(path: Path) -> Iterator[Frame]:
    with _open(path) as (container, stream):
        start, seconds = None, 0.0
        for index, frame in enumerate(container.decode(stream)):
            time = index / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            start = time if start is None else start
            seconds = max(seconds, time - start)  # AVI files with packed B-frames give times out of order.
            yield Frame(seconds, partial(_upright, frame))


def _seq(path: Path) -> Iterator[Frame]:
    return (Frame(seconds, partial(seq_picture, frame)) for seconds, frame in seq_frames(path))


def _seek(container: Any, stream: Any, seconds: float) -> Any:
    """The first frame from `seconds` on, or None if the file's index or duration is wrong."""
    target = (stream.start_time or 0) + int(seconds / stream.time_base)
    container.seek(target, stream=stream)
    return next((frame for frame in container.decode(stream) if frame.pts is None or frame.pts >= target), None)


def _upright(frame: Any) -> Image.Image:
    picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture
