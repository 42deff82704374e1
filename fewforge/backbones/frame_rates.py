"""A video at the frame rate that a network was trained on."""

from collections.abc import Iterable, Iterator

from fewforge.media.timeline import ROUNDING_SECONDS, Frame, with_durations


def at_rate(frames: Iterable[Frame], rate: float) -> Iterator[Frame]:
    """The frame on the screen at each tick of a clock that starts with the first frame."""
    start, ticks = 0.0, 0
    for frame in with_durations(frames):
        start = start if ticks else frame.seconds
        while not ticks or start + ticks / rate + ROUNDING_SECONDS < frame.seconds + frame.duration:
            yield Frame(start + ticks / rate, frame.picture, 1 / rate)
            ticks += 1
