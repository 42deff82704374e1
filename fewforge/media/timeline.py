"""Choosing among a stream of frames by time, as a frame may be on the screen for an instant or for minutes."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

from PIL import Image

HELD_PER_SAMPLE = 8
# A rate counts as constant while no frame is further from its place than this many frames, or this share of the clip.
JITTER_FRAMES = 2.5
JITTER_SHARE = 0.1
# A frame that lasts this many times as long as is usual is a still. Video networks get it repeated, up to this rate.
STILL_FRAMES = 4
MAX_REPEAT_RATE = 30
# What is left of a video after a window gets no window of its own, unless it is longer than this.
SLIVER_SECONDS = 0.05
# Containers round time stamps, some of them to a millisecond.
ROUNDING_SECONDS = 0.0005
TIME_DECIMALS = 3
EPSILON = 1e-6


class Span(NamedTuple):
    """A time range, in seconds from a video's first frame."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def rounded(self) -> "Span":
        return Span(round(self.start, TIME_DECIMALS), round(self.end, TIME_DECIMALS))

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
