"""A video's frames by time. It decodes on where that is quicker, and seeks where the next frame is far away."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, Self

from fewforge.media.timeline import ROUNDING_SECONDS, Frame, Span
from fewforge.media.videos import read_frames, stated_seconds

# Encoders put a key frame about this often, so a shorter seek would decode the same frames.
SEEK_SECONDS = 10
# A file that has no key frame but its first until then is taken to have no others.
KEY_FRAME_BY_SECONDS = 60
# How long the only frame of a file lasts, if the file does not say.
LONE_FRAME_SECONDS = 0.04


class Player:
    """
    Attributes:
        period: How long the first frame is on the screen.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._can_seek = path, True
        self._frames: Generator[Frame] = read_frames(path)
        self._shown = next(self._frames)
        self.period = self._shown.duration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._frames.close()

    @property
    def shown_until(self) -> float:
        """When the current frame ends. That is the video's length once `frame_at` has returned None."""
        return self._shown.seconds + self._shown.duration or LONE_FRAME_SECONDS

    def frame_at(self, seconds: float) -> Frame | None:
        """The frame on the screen at that time, or None after the end."""
        seconds += ROUNDING_SECONDS
        if seconds < self._shown.seconds or (self._can_seek and seconds > self.shown_until + SEEK_SECONDS):
            self._seek(seconds)
        while self.shown_until <= seconds:
            if not self._advance():
                return None
        return self._shown

    def frames(self, span: Span) -> Iterator[Frame]:
        """Every frame of a span, with its time on the screen cut to it."""
        frame = self.frame_at(span.start)
        while frame is not None:
            start = max(frame.seconds, span.start)
            yield Frame(start, frame.picture, min(self.shown_until, span.end) - start)
            frame = self._shown if self.shown_until + ROUNDING_SECONDS < span.end and self._advance() else None

    def length(self) -> float:
        """The seconds until the last frame ends. Headers are often wrong, so theirs only says where to look."""
        self.frame_at(max(self._shown.seconds, stated_seconds(self.path) - SEEK_SECONDS / 2))
        while self._advance():
            pass
        return self.shown_until

    def _advance(self) -> bool:
        following = next(self._frames, None)
        self._shown = following or self._shown
        return following is not None

    def _seek(self, seconds: float) -> None:
        frames = read_frames(self.path, seconds)
        first = next(frames)
        if first.seconds > self._shown.seconds or seconds < self._shown.seconds:
            frames, self._frames, self._shown = self._frames, frames, first
        else:  # Some formats, and files with a single key frame, can only be read from their start.
            self._can_seek = first.seconds > 0 or seconds < KEY_FRAME_BY_SECONDS
        frames.close()
