"""Videos that FFmpeg decodes: reading them through, seeking in them, and telling when they are cut short."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from fewforge.media.endings import is_cut_short
from fewforge.media.sizes import check_pixels
from fewforge.media.timeline import HELD_PER_SAMPLE, STILL_FRAMES

# Playlist formats are left out: they would open other files or the network.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,m4v,h264,hevc"
# These state their length. For the others FFmpeg measures or guesses it.
STATE_LENGTH = {"mov", "avi", "matroska", "asf", "flv"}
# These are broadcast streams, whose clock may jump where two recordings were joined.
BROADCAST = {"mpegts", "mpeg"}
MAX_FRAMES = 5_000_000
# What FFmpeg writes as an AVI's frame count when it cannot go back to fill it in.
UNKNOWN_AVI_LENGTH = 2**30
DEFAULT_RATE = 25
SEEK_FROM_SECONDS = 20
# A video is whole if this share of it decodes, or if all but these few frames do.
WHOLE_SHARE = 0.9
SPARE_FRAMES = 2
REORDERED_FRAMES = 16
CLOCK_JUMP_BACK, CLOCK_JUMP_AHEAD = 1, 10
CUT_SHORT = "it is cut short. Copy it again, or save what is left of it as MP4"


@contextmanager
def open_video(path: Path) -> Iterator["Video"]:
    import av

    # Some HMDB51 files have metadata that is not UTF-8. PyAV 19 copes unaided and rejects the keyword.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with av.open(f"file:{path.resolve()}", container_options={"format_whitelist": CONTAINERS}, **lenient) as container:
        cover = av.stream.Disposition.attached_pic
        streams = [
            stream
            for stream in (container.streams.best("video"), *container.streams.video)
            if stream is not None and stream.codec_context is not None and not stream.disposition & cover
        ]
        if not streams:
            raise ValueError("it has no video stream")
        yield Video(path, container, streams[0])


class Video:
    def __init__(self, path: Path, container: Any, stream: Any) -> None:
        self.container, self.stream = container, stream
        self.format = container.format.name.split(",")[0]
        self.period = 1 / float(stream.guessed_rate or DEFAULT_RATE)
        self.was_piped = self.format == "avi" and stream.frames >= UNKNOWN_AVI_LENGTH
        self.is_cut, self.damaged = is_cut_short(path, self.format), 0
        codec = stream.codec_context
        check_pixels(codec.width, codec.height)
        if stream.frames > MAX_FRAMES and self.format != "avi":  # An AVI counts ticks of its clock, not frames.
            raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
        codec.thread_type = "AUTO" if codec.width * codec.height > 640 * 480 else "NONE"

    @property
    def seconds(self) -> float:
        """The length according to the header, or 0."""
        stream = self.stream
        if self.was_piped:
            return 0
        if self.format == "avi" and stream.frames:  # FFmpeg scales an AVI's duration down to the bytes that are left.
            return float(stream.frames * stream.time_base)
        return float(stream.duration * stream.time_base) if stream.duration else (self.container.duration or 0) / 1e6

    def timed_frames(self) -> Iterator[tuple[float, float, Any]]:
        """Every frame that decodes, after its time from the first one and its duration."""
        start, time, seconds = None, 0.0, 0.0
        for frame in self._checked_frames():
            stamp = self._stamp(frame)
            time = time + self.period if stamp is None else float(stamp * self.stream.time_base)
            start = time if start is None else start
            jump = time - start - seconds
            if self.format in BROADCAST and _is_jump(jump):
                start += jump - self.period
            seconds = max(seconds, time - start)
            yield seconds, self._duration(frame), frame

    def timed_frames_from(self, seconds: float) -> Iterator[tuple[float, float, Any]] | None:
        """Like `timed_frames`, from a key frame before that time, or None if only reading it through gives them."""
        first = next(self._checked_frames(), None)
        if first is None or (origin := self._stamp(first)) is None:
            return None
        if self.format in BROADCAST and self._clock_jumps():
            return None
        frames = self._seek_key_frame(origin + int(seconds / self.stream.time_base) - self._reordering)
        return frames and self._timed_from(origin, frames)

    def sample(self, count: int) -> list[Any] | None:
        """`count` evenly spread frames of a long video, or None if only reading it through can give them."""
        if self.is_cut or self.seconds <= SEEK_FROM_SECONDS or (self.format in BROADCAST and self._clock_jumps()):
            return None
        frames = []
        for i in range(count):
            frames.append(self._frame_at(self.seconds * (i + 0.5) / count, self.seconds / count / HELD_PER_SAMPLE))
            if frames[-1] is None:
                return None
        return frames if self.damaged <= SPARE_FRAMES * count and self._end_is_there() else None

    def _timed_from(self, origin: int, frames: Iterator[Any]) -> Iterator[tuple[float, float, Any]]:
        seconds, good, self.damaged = 0.0, 0, 0
        for frame in frames:
            good += 1
            stamp = self._stamp(frame)
            time = seconds + self.period if stamp is None else float((stamp - origin) * self.stream.time_base)
            seconds = max(seconds, time)
            yield seconds, self._duration(frame), frame
        self._check_damage(good)
        if self.format in STATE_LENGTH and not self._end_is_there():
            raise ValueError(CUT_SHORT)

    def _stamp(self, frame: Any) -> int | None:
        """An AVI stores no presentation times, and with B-frames FFmpeg's guesses are out of order."""
        return frame.dts if self.format == "avi" else frame.pts

    @property
    def _reordering(self) -> int:
        """By how many ticks a frame's `_stamp` may follow the time by which FFmpeg seeks."""
        return math.ceil(REORDERED_FRAMES * self.period / self.stream.time_base) if self.format == "avi" else 0

    def _duration(self, frame: Any) -> float:
        return float(frame.duration * self.stream.time_base) if frame.duration else self.period

    def _checked_frames(self) -> Iterator[Any]:
        """Damaged frames are skipped, as players do, unless they are many or the file ends early."""
        if self.is_cut:
            raise ValueError(CUT_SHORT)
        good, self.damaged, reached = 0, 0, 0.0
        last_time, last_is_damaged = None, False
        for packet in self.container.demux():
            reached = max(reached, _end_of(packet))  # Of all streams, as sound may go on after the last frame.
            if packet.stream.index != self.stream.index:
                continue
            if packet.size:
                last_time, last_is_damaged = packet.pts, False
            if (frames := self._decoded(packet)) is None:
                last_is_damaged = True
            for frame in frames or ():
                good += 1
                last_is_damaged |= frame.is_corrupt and frame.pts == last_time
                yield frame
        if self.format in STATE_LENGTH and not self._is_whole(reached):
            raise ValueError(f"it is cut short, after {reached:.1f} of {self.seconds:.1f} seconds. Copy it again")
        if self.format in BROADCAST and last_is_damaged:
            raise ValueError(CUT_SHORT)
        self._check_damage(good)

    def _check_damage(self, good: int) -> None:
        if self.damaged > max(SPARE_FRAMES, (1 - WHOLE_SHARE) * (good + self.damaged)):
            raise ValueError(f"{self.damaged} of its {good + self.damaged} frames are damaged")

    def _decoded(self, packet: Any) -> list[Any] | None:
        import av

        try:
            return packet.decode()
        except av.FFmpegError:
            self.damaged += 1
            return None

    def _is_whole(self, reached: float) -> bool:
        return reached >= min(WHOLE_SHARE * self.seconds, self.seconds - SPARE_FRAMES * self.period)

    def _end_is_there(self) -> bool:
        if self.format not in BROADCAST:
            self.container.seek(self._timestamp(WHOLE_SHARE * self.seconds), stream=self.stream)
            return any(self._is_whole(_end_of(packet)) for packet in self.container.demux())
        # Only decoding the last frame shows whether all of it is there.
        if self._seek_key_frame(self._timestamp(self.seconds - SPARE_FRAMES * self.period)) is None:
            return False
        try:
            deque(self._checked_frames(), maxlen=0)
        except ValueError:
            return False
        return True

    def _clock_jumps(self) -> bool:
        times = (
            packet.dts * packet.time_base for packet in self.container.demux(self.stream) if packet.dts is not None
        )
        return any(_is_jump(later - earlier) for earlier, later in pairwise(times))

    def _frame_at(self, seconds: float, slack: float) -> Any:
        """The frame on the screen at that time, or the next if that is due within a few frames and `slack`."""
        target = self._timestamp(seconds)
        if (frames := self._seek_key_frame(target)) is None:
            return None
        shown = None
        for frame in frames:
            if frame.pts is None:
                return None
            if frame.pts == target:
                return frame
            if shown is not None and frame.pts > target:
                wait = (frame.pts - target) * self.stream.time_base
                return frame if wait <= min(slack, STILL_FRAMES * self.period) else shown
            shown = frame
        return None

    def _seek_key_frame(self, target: int) -> Iterator[Any] | None:
        """The frames from a key frame at or before `target`.

        Without an index, FFmpeg lands on any frame, and decodes it against a grey picture.
        """
        import av

        start, back = self._timestamp(0), 0
        while True:
            try:
                self.container.seek(max(start, target - back), stream=self.stream)
            except av.FFmpegError:
                return None
            frames = (frame for packet in self.container.demux(self.stream) for frame in self._decoded(packet) or ())
            for frame in frames:
                if frame.pts is None or frame.pts > target:
                    break
                if frame.key_frame:
                    return chain([frame], frames)
            if target - back <= start:
                return None
            back = max(4 * back, math.ceil(1 / self.stream.time_base))

    def _timestamp(self, seconds: float) -> int:
        return (self.stream.start_time or 0) + int(seconds / self.stream.time_base)


def _end_of(packet: Any) -> float:
    time = packet.dts if packet.pts is None else packet.pts
    return 0 if time is None else float((time + (packet.duration or 0)) * packet.time_base)


def _is_jump(seconds: float) -> bool:
    return not -CLOCK_JUMP_BACK < seconds < CLOCK_JUMP_AHEAD
