"""Images and videos to features, decoded ahead of the network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.base import ClipEncoder, Encoder
from fewforge.backbones.frame_rates import at_rate
from fewforge.backbones.pieces import (
    Pieces,
    Source,
    reads_chunks,
    samplers,
    source_frames,
    source_pieces,
    stacked,
)
from fewforge.errors import InputError, UnreadableError
from fewforge.media.cuts import CUT_SAMPLER, find_cuts
from fewforge.media.folders import Item, as_item
from fewforge.media.near_copies import perceptual_hash
from fewforge.media.player import Player
from fewforge.media.sampling import sample_ranges, sample_windows
from fewforge.media.timeline import Frame, Span, chunks
from fewforge.utils.threads import at_once, mapped_ahead, side_by_side, worker_count

__all__ = ["Source", "Window", "batched", "encode", "encode_with_hashes", "read_windows"]

T = TypeVar("T")
Change = Callable[[np.ndarray], np.ndarray]
Result = tuple[Tensor, np.ndarray] | InputError
# A tag, the pieces for each network or the error in their place, and all frames for the networks that read chunks.
Job = tuple[T, Pieces | InputError, Callable[[], Iterable[Frame]]]

PICTURES_PER_BATCH = {"cpu": 8, "cuda": 128}
PICTURES_PER_WORKER = 4
# A network that sees whole clips takes this many times as many frames at once.
CLIP_BATCH_FACTOR = 4
# Decoded clips are large, so no more than this many make a batch.
MOST_CLIPS = 32


@dataclass(frozen=True)
class Window:
    """A time range of a video, its (D,) features, and the seconds at which new shots start in it."""

    span: Span
    features: Tensor
    cuts: tuple[float, ...] = ()


def encode(backbone: Backbone, sources: Iterable[Source]) -> Iterator[Tensor | InputError]:
    """Yield each source's (D,) features, or the error that names it. Only a few sources are in memory at a time."""
    for result in encode_with_hashes(backbone, sources):
        yield result if isinstance(result, InputError) else result[0]


def encode_with_hashes(backbone: Backbone, sources: Iterable[Source], change: Change | None = None) -> Iterator[Result]:
    """Like `encode`, with the hash of what the first network saw. Image networks see each picture after `change`.

    Time ranges of one video that follow each other in `sources` are read in one pass.
    """
    for video, run in groupby(
        sources, lambda source: source.path if isinstance(source, Item) and source.span else None
    ):
        if video is None:
            yield from (result for _, result in _run(backbone, _decoded_ahead(backbone, run), change))
        else:
            spans = [source.span for source in run if isinstance(source, Item) and source.span]
            yield from _encode_ranges(backbone, video, spans, change)


def read_windows(
    backbone: Backbone, video: Path | Item, window: float, step: float | None = None, with_cuts: bool = False
) -> Iterator[Window]:
    """Each window's time range and features, which are those of the same range as an item.

    Windows start every `step` seconds, by default one after another, and the last one ends with the video.
    `with_cuts`, the same pass also finds where the shot changes.
    Raises UnreadableError where the video is damaged, after the windows before that place.
    """
    path, networks = as_item(video).path, len(backbone.encoders)

    def jobs(player: Player) -> Iterator[Job[tuple[Span, tuple[float, ...]]]]:
        wanted = [*samplers(backbone), *[CUT_SAMPLER] * with_cuts]
        for span, samples in sample_windows(player, window, window if step is None else step, wanted):
            cuts = find_cuts(span, samples[networks]) if with_cuts else ()
            yield (span, cuts), stacked(backbone, samples[:networks]), partial(frames_of, span)

    with Player(path) as player, _ChunkReader(path) as frames_of:
        for (span, cuts), result in _run(backbone, _until_error(jobs(player), (Span(0, 0), ()))):
            if isinstance(result, InputError):
                raise result
            yield Window(span, result[0], cuts)


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(values)
    while batch := list(islice(stream, size)):
        yield batch


def _runs_side_by_side(backbone: Backbone) -> bool:
    return all(encoder.device.type == "cpu" and encoder.is_thread_safe for encoder in backbone.encoders)


def _sources_per_batch(backbone: Backbone) -> int:
    sees_clips = any(isinstance(encoder, ClipEncoder) for encoder in backbone.encoders)
    if _runs_side_by_side(backbone):
        return 1 if sees_clips else PICTURES_PER_WORKER
    size = _pictures_per_batch(backbone.encoders[0])
    return min(size, MOST_CLIPS) if sees_clips else size


def _pictures_per_batch(encoder: Encoder) -> int:
    return PICTURES_PER_BATCH.get(encoder.device.type, PICTURES_PER_BATCH["cpu"])


def _run(backbone: Backbone, jobs: Iterable[Job[T]], change: Change | None = None) -> Iterator[tuple[T, Result]]:
    each = side_by_side if _runs_side_by_side(backbone) else map
    batches = batched(jobs, _sources_per_batch(backbone))
    for results in each(partial(_run_batch, backbone, change), batches):
        yield from results


def _run_batch(backbone: Backbone, change: Change | None, batch: list[Job[T]]) -> list[tuple[T, Result]]:
    def encoded(position: int) -> Iterator[Tensor]:
        """The (pieces, W) features of each source that could be read."""
        encoder, size = backbone.encoders[position], _pictures_per_batch(backbone.encoders[position])
        own = [pieces[position] for _, pieces, _ in batch if not isinstance(pieces, InputError)]
        flat = [change(piece) if change and not encoder.clip_frames else piece for pieces in own for piece in pieces]
        each = max(1, CLIP_BATCH_FACTOR * size // encoder.clip_frames) if encoder.clip_frames else size
        features = torch.cat([encoder(part) for part in batched(flat, each)]) if flat else torch.empty(0)
        return iter(features.split([len(pieces) for pieces in own]))

    # Graphs in int8 draw on one pool of threads, so each fills the other's gaps, and they load at the same time.
    each = at_once if all(encoder.int8 for encoder in backbone.encoders) else map
    pooled = list(each(encoded, range(len(backbone.encoders))))

    def finished(pieces: Pieces, frames: Callable[[], Iterable[Frame]]) -> Result:
        parts = [next(features).mean(0) for features in pooled]
        try:
            for position, encoder in enumerate(backbone.encoders):
                if reads_chunks(encoder):
                    parts[position] = _encode_chunks(encoder, frames())
        except UnreadableError as error:
            return error
        seen = [frame for clip in pieces[0] for frame in clip] if backbone.encoders[0].clip_frames else pieces[0]
        return backbone.join(parts), perceptual_hash(seen)

    return [(tag, own if isinstance(own, InputError) else finished(own, frames)) for tag, own, frames in batch]


def _decoded_ahead(backbone: Backbone, sources: Iterable[Source]) -> Iterator[Job[None]]:
    def decoded(source: Source) -> Job[None]:
        return None, source_pieces(backbone, source), partial(source_frames, source)

    return mapped_ahead(decoded, sources, 2 * max(worker_count(), _sources_per_batch(backbone)))


def _encode_ranges(backbone: Backbone, path: Path, spans: Sequence[Span], change: Change | None) -> Iterator[Result]:
    """A result for each span, in their order. Where the video is damaged, those that are left get its error."""

    def jobs() -> Iterator[Job[int]]:
        with Player(path) as player:
            for index, span, samples in sample_ranges(player, spans, samplers(backbone)):
                if isinstance(span, InputError):
                    yield index, span, tuple
                else:
                    yield index, stacked(backbone, samples), partial(frames_of, span)

    early: dict[int, Result] = {}
    with _ChunkReader(path) as frames_of:
        results = _run(backbone, _until_error(jobs(), -1), change)
        for index in range(len(spans)):
            while index not in early and -1 not in early:
                early.update([next(results)])
            yield early.pop(index) if index in early else early[-1]


def _until_error(jobs: Iterable[Job[T]], tag: T) -> Iterator[Job[T]]:
    """An error ends the jobs as one of them, so that those before it in its batch still get their features."""
    try:
        yield from jobs
    except UnreadableError as error:
        yield tag, error, tuple


class _ChunkReader(ExitStack):
    """Networks that read chunks need every frame of a span, so they get a player of their own, on first need."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.player: Player | None = None

    def __call__(self, span: Span) -> Iterator[Frame]:
        player, self.player = self.player or self.enter_context(Player(self.path)), None
        yield from player.frames(span)
        self.player = player  # One that met an error is not used again.


def _encode_chunks(encoder: Encoder, frames: Iterable[Frame]) -> Tensor:
    """The mean over a video's chunks."""
    total, count = torch.zeros(()), 0
    if encoder.frame_rate:
        frames = at_rate(frames, encoder.frame_rate)
    clips = (
        np.stack([encoder.prepare(frame.picture()) for frame in chunk]) for chunk in chunks(frames, encoder.clip_frames)
    )
    for batch in batched(clips, _pictures_per_batch(encoder) // 8):
        total, count = total + encoder(batch).sum(0), count + len(batch)
    return total / count
