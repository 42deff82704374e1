"""Choosing among a stream of frames by time, as a frame may be on the screen for an instant or for minutes."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice, repeat
from typing import NamedTuple

from PIL import Image

HELD_PER_SAMPLE = 8
# A rate counts as constant while no frame is further from its place than this many frames, or this share of the clip.
JITTER_FRAMES = 2.5
JITTER_SHARE = 0.1
# A frame that lasts this many times as long as is usual is a still. Video networks get it repeated, up to this rate.
STILL_FRAMES = 4
MAX_REPEAT_RATE = 30
# A frame that reaches no further than this into a window is not part of it.
SLIVER_SECONDS = 0.05
# Containers round time stamps, some of them to a millisecond.
ROUNDING_SECONDS = 0.0005
EPSILON = 1e-6


class Span(NamedTuple):
    """A time range, in seconds from a video's first frame."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def __str__(self) -> str:
        return "-".join(f"{time:.3f}".rstrip("0").rstrip(".") for time in self)


class Frame(NamedTuple):
    """A frame whose conversion to RGB is put off, as most frames are skipped.

    It appears at `seconds` and stays for `duration`, which is 0 if unknown.
    """

    seconds: float
    picture: Callable[[], Image.Image]
    duration: float = 0.0


class _Ticks:
    """The frames at the ticks of a clock, which halves its rate whenever too many are held."""

    def __init__(self, step: float, most: int) -> None:
        self.step, self.most = step, most
        self.frames: list[Frame] = []

    def show(self, frame: Frame, until: float) -> None:
        while (len(self.frames) + EPSILON) * self.step < until:
            self.frames.append(frame)
            if len(self.frames) == self.most:
                self.frames, self.step = self.frames[::2], self.step * 2


def evenly_spaced(frames: Iterable[Frame], count: int) -> list[Frame]:
    """Up to `count` frames, evenly spread over the time of a stream of unknown length, of which few are held.

    At a constant rate they are chosen by number, so that rounded time stamps do not move them.
    """
    by_number, by_time = _Ticks(1, HELD_PER_SAMPLE * count), None
    start, end, length = 0.0, 0.0, 0
    for length, frame in enumerate(with_durations(frames), 1):
        start = frame.seconds if length == 1 else start
        end = frame.seconds + frame.duration - start
        by_number.show(frame, length)
        if end > 0:
            # Ticks at a power of two of the first frame's time mostly meet the frames that are held anyway.
            by_time = by_time or _Ticks(end / 2 ** by_number.most.bit_length(), by_number.most)
            by_time.show(frame, end)
    kept = by_number.frames
    if by_time is not None:
        period = end / length
        lags = (frame.seconds - start - index * by_number.step * period for index, frame in enumerate(kept))
        if max(map(abs, lags)) > min(JITTER_FRAMES * period, JITTER_SHARE * end):
            ticks = (round((i + 0.5) * end / count / by_time.step) for i in range(count))
            return [by_time.frames[min(tick, len(by_time.frames) - 1)] for tick in ticks]
    count = min(count, len(kept))
    return [kept[int((i + 0.5) * len(kept) / count)] for i in range(count)]


def chunks(frames: Iterable[Frame], length: int) -> Iterator[list[Frame]]:
    """Non-overlapping chunks. A leftover is dropped, unless it is the whole clip, whose frames are then repeated."""
    stream, first = _with_stills_repeated(frames, length), True
    while (chunk := list(islice(stream, length))) and (first or len(chunk) == length):
        yield [chunk[i * len(chunk) // length] for i in range(length)]
        first = False


class Window:
    """The frames on the screen from `start` to `end`. Once they are read, `end` is no later than the video's."""

    def __init__(self, start: float, end: float, frames: Iterable[Frame]) -> None:
        self.start, self.end, self._frames = start, end, frames

    def __iter__(self) -> Iterator[Frame]:
        shown_until = self.start
        for frame in self._frames:
            shown_until = frame.seconds + frame.duration
            yield frame
        self.end = min(self.end, shown_until)


def windows(frames: Iterable[Frame], seconds: float) -> Iterator[Window]:
    """Consecutive windows that cover a video. Each must be read before the next is asked for."""
    for number, pieces in groupby(_cut_at_windows(frames, seconds), lambda piece: piece[0]):
        yield Window(number * seconds, (number + 1) * seconds, (frame for _, frame in pieces))


def _cut_at_windows(frames: Iterable[Frame], seconds: float) -> Iterator[tuple[int, Frame]]:
    """Each frame with its window's number, once for every window in which it is on the screen."""
    for frame in with_durations(frames):
        end = frame.seconds + frame.duration
        first = int(frame.seconds / seconds + EPSILON)
        last = math.ceil((end - min(SLIVER_SECONDS, seconds / 2)) / seconds) - 1
        for number in range(first, max(first, last) + 1):
            start = max(frame.seconds, number * seconds)
            yield number, Frame(start, frame.picture, min(end, (number + 1) * seconds) - start)


def with_durations(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Each frame lasts until the next. A last one of unknown duration lasts as long as the one before it."""
    previous, gap = None, 0.0
    for frame in frames:
        if previous is not None:
            gap = frame.seconds - previous.seconds
            yield previous._replace(duration=gap)
        previous = frame
    if previous is not None:
        yield previous._replace(duration=previous.duration or gap)


def _with_stills_repeated(frames: Iterable[Frame], lookahead: int) -> Iterator[Frame]:
    stream = with_durations(frames)
    if not (opening := list(islice(stream, lookahead))):
        return
    period = max(statistics.median_low(frame.duration for frame in opening), 1 / MAX_REPEAT_RATE)
    for frame in chain(opening, stream):
        times = round(frame.duration / period)
        yield from repeat(frame, times if times >= STILL_FRAMES else 1)
