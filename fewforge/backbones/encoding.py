"""Images and videos to features, decoded ahead of the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice, tee
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.base import Encoder
from fewforge.backbones.frame_rates import at_rate
from fewforge.errors import InputError, UnreadableError
from fewforge.media.folders import Item
from fewforge.media.images import from_array, read_image, to_rgb
from fewforge.media.videos import Frame, chunks, evenly_spaced, is_video, read_frames, sample_pictures

T = TypeVar("T")
Source = Path | Item | Image.Image | np.ndarray

PICTURES_PER_BATCH = {"cpu": 8, "cuda": 128}


def encode(backbone: Backbone, sources: Iterable[Source]) -> Iterator[Tensor | InputError]:
    """Yield each source's (D,) features, or the error that names it. Only a few sources are in memory at a time."""
    for result in encode_with_pictures(backbone, sources):
        yield result if isinstance(result, InputError) else result[0]


def encode_with_pictures(
    backbone: Backbone, sources: Iterable[Source], change: Callable[[np.ndarray], np.ndarray] | None = None
) -> Iterator[tuple[Tensor, list[np.ndarray]] | InputError]:
    """Like `encode`, with the pictures that the first network saw. Image networks see each after `change`."""
    size = PICTURES_PER_BATCH[backbone.encoders[0].device.type]
    for batch in batched(_decoded_ahead(backbone, sources, 2 * size), size):
        pooled = []
        for position, encoder in enumerate(backbone.encoders):
            own = [pieces[position] for _, pieces in batch if not isinstance(pieces, InputError)]
            flat = [change(piece) if change else piece for pieces in own for piece in pieces]
            features = torch.cat([encoder(part) for part in batched(flat, size)]) if flat else torch.empty(0)
            pooled.append(iter(features.split([len(pieces) for pieces in own])))
        for source, pieces in batch:
            if isinstance(pieces, InputError):
                yield pieces
                continue
            parts = [next(features).mean(0) for features in pooled]
            try:
                for position, encoder in enumerate(backbone.encoders):
                    if encoder.clip_frames:
                        parts[position] = _encode_chunks(encoder, _frames(source))
            except UnreadableError as error:
                yield error
                continue
            yield backbone.join(parts), pieces[0]


def encode_frames(backbone: Backbone, frames: Iterable[Frame]) -> Tensor:
    """(D,) features of part of a video."""
    if any(encoder.clip_frames for encoder in backbone.encoders):
        streams: Iterable[Iterable[Frame]] = tee(frames, len(backbone.encoders))
    else:
        streams = [evenly_spaced(frames, backbone.frames)] * len(backbone.encoders)
    parts = [
        _encode_chunks(encoder, own)
        if encoder.clip_frames
        else encoder([encoder.prepare(frame.picture()) for frame in evenly_spaced(own, backbone.frames)]).mean(0)
        for encoder, own in zip(backbone.encoders, streams, strict=True)
    ]
    return backbone.join(parts)


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(values)
    while batch := list(islice(stream, size)):
        yield batch


Pieces = list[list[np.ndarray]]


def _decoded_ahead(
    backbone: Backbone, sources: Iterable[Source], ahead: int
) -> Iterator[tuple[Source, Pieces | InputError]]:
    waiting: deque[tuple[Source, Future[Pieces | InputError]]] = deque()
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        for source in sources:
            waiting.append((source, pool.submit(_decode, backbone, source)))
            if len(waiting) > ahead:
                oldest, future = waiting.popleft()
                yield oldest, future.result()
        yield from ((source, future.result()) for source, future in waiting)


def _decode(backbone: Backbone, source: Source) -> Pieces | InputError:
    """For each image network, the source's pictures as it takes them. Video networks stream theirs later."""
    sides = [max(encoder.preprocess.resize) for encoder in backbone.encoders if not encoder.clip_frames]
    try:
        pictures = _pictures(source, backbone.frames, max(sides)) if sides else []
    except UnreadableError as error:
        return error
    return [[] if encoder.clip_frames else list(map(encoder.prepare, pictures)) for encoder in backbone.encoders]


def _pictures(source: Source, frames: int, side: int) -> list[Image.Image]:
    if isinstance(source, np.ndarray):
        return [from_array(source)]
    if isinstance(source, Image.Image):
        return [to_rgb(source)]
    path, box = (source.path, source.box) if isinstance(source, Item) else (source, None)
    return sample_pictures(path, frames) if is_video(path) else [read_image(path, side, box)]


def _frames(source: Source) -> Iterable[Frame]:
    """An image counts as a still video."""
    path = source.path if isinstance(source, Item) else source
    if isinstance(path, Path) and is_video(path):
        return read_frames(path)
    picture = _pictures(source, 1, 256)[0]
    return [Frame(0, lambda: picture)]


def _encode_chunks(encoder: Encoder, frames: Iterable[Frame]) -> Tensor:
    """The mean over a video's chunks."""
    total, count = torch.zeros(()), 0
    if encoder.frame_rate:
        frames = at_rate(frames, encoder.frame_rate)
    clips = (
        np.stack([encoder.prepare(frame.picture()) for frame in chunk]) for chunk in chunks(frames, encoder.clip_frames)
    )
    for batch in batched(clips, PICTURES_PER_BATCH[encoder.device.type] // 8):
        total, count = total + encoder(batch).sum(0), count + len(batch)
    return total / count
