"""The frames that networks want from time ranges of a video, from one pass through it."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from PIL import Image

from fewforge.errors import InputError, UnreadableError
from fewforge.media.player import Player
from fewforge.media.timeline import ROUNDING_SECONDS, SLIVER_SECONDS, Span
from fewforge.media.videos import stated_seconds

# People round a video's length up, so a range may reach this far past its end.
OVERHANG_SECONDS = 1.0
SHORTEST_SECONDS = 0.01
MOST_OVERLAPPING_WINDOWS = 100
STEPS_PER_WINDOW = 4

Samples = list[list[np.ndarray]]
"""For each sampler, its prepared frames in the order of its moments."""


@dataclass(frozen=True)
class Sampler:
    """
    Attributes:
        moments: From the length of a clip and that of a frame to the times of the wanted frames, all in seconds.
        prepare: Turns a frame into what is kept of it.
    """

    moments: Callable[[float, float], Sequence[float]]
    prepare: Callable[[Image.Image], np.ndarray]


def evenly(frames: int, seconds: float, period: float = 0) -> list[float]:
    """The middles of equal parts of a clip."""
    return [(index + 0.5) * seconds / frames for index in range(frames)]


def sample_clip(player: Player, samplers: Sequence[Sampler]) -> Samples:
    """A whole clip. It is read a second time only if its header has the length wrong."""
    stated = Span(0, stated_seconds(player.path))
    samples = dict(_sample(player, [stated], samplers)) if stated.end > SHORTEST_SECONDS else {}
    whole = Span(0, player.length())
    if samples and abs(whole.end - stated.end) <= ROUNDING_SECONDS:
        return samples[0]
    return _sample_one(player, whole, samplers)


def sample_ranges(
    player: Player, spans: Sequence[Span], samplers: Sequence[Sampler]
) -> Iterator[tuple[int, Span | UnreadableError, Samples]]:
    """Each span's index, the part of it that the video has, and its samples, in the order in which the spans end."""
    order = sorted(range(len(spans)), key=spans.__getitem__)
    left = set(order)
    for position, samples in _sample(player, (spans[index] for index in order), samplers):
        left.remove(index := order[position])
        yield index, spans[index], samples
    length = player.shown_until
    for index in sorted(left):
        if (span := within(spans[index], length)) is None:
            message = f"{player.path} ends after {length:.2f} seconds, so it lacks the range {spans[index]}."
            yield index, UnreadableError(message), []
        else:
            yield index, span, _sample_one(player, span, samplers)


def sample_windows(
    player: Player, window: float, step: float, samplers: Sequence[Sampler]
) -> Iterator[tuple[Span, Samples]]:
    """Windows that start every `step` seconds, until one reaches the video's end. That one is cut there."""
    check_windows(window, step)

    def numbered(number: int) -> Span:
        return Span(number * step, number * step + window)

    done, reached = 0, 0.0
    for number, samples in _sample(player, map(numbered, count()), samplers):
        done, reached = number + 1, numbered(number).end
        yield numbered(number), samples
    last = Span(numbered(done).start, player.shown_until)
    if not done or last.end - max(last.start, reached) > min(SLIVER_SECONDS, window / 2):
        yield last, _sample_one(player, last, samplers)


def check_windows(window: float, step: float) -> None:
    if not all(SHORTEST_SECONDS <= seconds < float("inf") for seconds in (window, step)):
        raise InputError(f"The window and the step must each be a number of seconds from {SHORTEST_SECONDS} up.")
    if window > MOST_OVERLAPPING_WINDOWS * step * (1 + ROUNDING_SECONDS):
        raise InputError(
            f"At most {MOST_OVERLAPPING_WINDOWS} windows may overlap. "
            f"Choose a step of at least {window / MOST_OVERLAPPING_WINDOWS:g} seconds, or a shorter window."
        )


def timeline_step(window: float, step: float | None) -> float:
    """The step, checked. By default, windows overlap enough for one of them to fit each action."""
    step = max(window / STEPS_PER_WINDOW, SHORTEST_SECONDS) if step is None else step
    check_windows(window, step)
    if step > window:
        raise InputError(f"A timeline has no gaps, so choose a step of at most the window's {window:g} seconds.")
    return step


def within(span: Span, length: float) -> Span | None:
    """The span, cut at the end of a video of that length, or None if it reaches too far past it."""
    fits = span.start + ROUNDING_SECONDS < length and span.end <= length + OVERHANG_SECONDS
    return Span(span.start, min(span.end, length)) if fits else None


def _sample_one(player: Player, span: Span, samplers: Sequence[Sampler]) -> Samples:
    for _, samples in _sample(player, [span], samplers):
        return samples
    raise UnreadableError(f"{player.path} is not a readable video: its time stamps are damaged")


def _sample(player: Player, spans: Iterable[Span], samplers: Sequence[Sampler]) -> Iterator[tuple[int, Samples]]:
    """The index and the samples of each span that the video covers. The spans come in the order of their starts.

    Only the prepared frames of the spans that are under way are held, and spans share them.
    """
    closing = len(samplers)
    # Each entry is a time, a span, and the sampler with the place of its frame. The last one of a span closes it.
    wanted: list[tuple[float, int, int, int]] = []
    under_way: dict[int, list[dict[int, np.ndarray]]] = {}
    waiting = enumerate(spans)
    following, shown, picture = next(waiting, None), None, None
    prepared: dict[int, np.ndarray] = {}
    while following or wanted:
        if following and (not wanted or following[1].start <= wanted[0][0]):
            (index, span), following = following, next(waiting, None)
            last = max(span.start, span.end - 3 * ROUNDING_SECONDS)
            for position, sampler in enumerate(samplers):
                for place, moment in enumerate(sampler.moments(span.seconds, player.period)):
                    heapq.heappush(wanted, (min(span.start + moment, last), index, position, place))
            heapq.heappush(wanted, (last, index, closing, 0))
            under_way[index] = [{} for _ in samplers]
            continue
        seconds, index, position, place = heapq.heappop(wanted)
        if (frame := player.frame_at(seconds)) is None:
            return
        if position == closing:
            yield index, [[own[place] for place in sorted(own)] for own in under_way.pop(index)]
            continue
        if frame is not shown or picture is None:
            shown, picture, prepared = frame, frame.picture(), {}
        if position not in prepared:
            prepared[position] = samplers[position].prepare(picture)
        under_way[index][position][place] = prepared[position]
