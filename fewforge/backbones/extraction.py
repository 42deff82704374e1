"""Images and videos to features, decoded ahead of the network and cached as they finish."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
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
from fewforge.backbones.cache import VectorCache, file_key
from fewforge.errors import InputError, UnreadableError
from fewforge.features import FeatureSet
from fewforge.media.folders import Item, source_groups
from fewforge.media.images import from_array, read_image, to_rgb
from fewforge.media.videos import Frame, chunks, evenly_spaced, is_video, read_frames, sample_pictures
from fewforge.utils.progress import progress

T = TypeVar("T")
Source = Path | Item | Image.Image | np.ndarray

PICTURES_PER_BATCH = {"cpu": 8, "cuda": 128}
FILES_PER_COMMIT = 32


def encode(backbone: Backbone, sources: Iterable[Source]) -> Iterator[Tensor | InputError]:
    """Yield each source's (D,) features, or the error that names it. Only a few sources are in memory at a time."""
    size = PICTURES_PER_BATCH[backbone.encoders[0].device.type]
    for batch in batched(_decoded_ahead(backbone, sources, 2 * size), size):
        pooled = []
        for position, encoder in enumerate(backbone.encoders):
            own = [pieces[position] for _, pieces in batch if not isinstance(pieces, InputError)]
            flat = [piece for pieces in own for piece in pieces]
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
            yield backbone.join(parts)


def encode_frames(backbone: Backbone, frames: Iterable[Frame]) -> Tensor:
    """(D,) features of part of a video."""
    if any(encoder.clip_frames for encoder in backbone.encoders):
        streams: Iterable[Iterable[Frame]] = tee(frames, len(backbone.encoders))
    else:
        streams = [evenly_spaced(frames, backbone.frames)] * len(backbone.encoders)
    parts = [
        _encode_chunks(encoder, own)
        if encoder.clip_frames
        else encoder([encoder.preprocess(frame.picture()) for frame in evenly_spaced(own, backbone.frames)]).mean(0)
        for encoder, own in zip(backbone.encoders, streams, strict=True)
    ]
    return backbone.join(parts)


def encode_files(backbone: Backbone, files: Sequence[Path | Item]) -> list[Tensor | InputError]:
    """Like `encode`, through the cache, so that a stopped extraction carries on where it was."""
    with VectorCache((backbone.describe(), backbone.encoders[0].dtype)) as cache:
        results: dict[int, Tensor | InputError] = {}
        keys: dict[int, str] = {}
        for row, file in enumerate(files):
            path, box = (file.path, file.box) if isinstance(file, Item) else (file, None)
            if not path.is_file():
                results[row] = UnreadableError(f"{path} is not a file.")
            elif (stored := cache.get(key := file_key(path, box))) is not None:
                results[row] = torch.from_numpy(stored.copy())
            else:
                keys[row] = key
        encoded = zip(keys, encode(backbone, (files[row] for row in keys)), strict=True)
        for part in batched(progress(encoded, "Extracting features", len(keys)), FILES_PER_COMMIT):
            cache.put((keys[row], features.numpy()) for row, features in part if isinstance(features, Tensor))
            results.update(part)
    return [results[row] for row in range(len(files))]


def stack_or_name(results: Iterable[Tensor | InputError]) -> Tensor:
    """(N, D) features, or one error that names every unreadable file."""
    results = list(results)
    if errors := [f"\n  {result}" for result in results if isinstance(result, InputError)]:
        raise InputError(
            f"Repair or remove these files and run again. The work on all others is kept.{''.join(errors)}"
        )
    return torch.stack([result for result in results if isinstance(result, Tensor)])


def extract_items(backbone: Backbone, items: Sequence[Item], features: Tensor | None = None) -> FeatureSet:
    """The items as a feature set. `features` holds their (N, D) rows if those are already made."""
    if not items:
        raise InputError("There are no images or videos to read. Put them in one sub-folder a class.")
    return FeatureSet.from_arrays(
        stack_or_name(encode_files(backbone, items)) if features is None else features,
        [item.label for item in items],
        ids=[item.id for item in items],
        groups=source_groups(items),
        backbone=backbone.name,
        blocks=backbone.widths if len(backbone.encoders) > 1 else (),
    )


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
    return [[] if encoder.clip_frames else list(map(encoder.preprocess, pictures)) for encoder in backbone.encoders]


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
    clips = (
        np.stack([encoder.preprocess(frame.picture()) for frame in chunk])
        for chunk in chunks(frames, encoder.clip_frames)
    )
    for batch in batched(clips, PICTURES_PER_BATCH[encoder.device.type] // 8):
        total, count = total + encoder(batch).sum(0), count + len(batch)
    return total / count
