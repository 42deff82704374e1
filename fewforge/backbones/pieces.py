"""What each network of a backbone sees of a picture or a clip."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from fewforge.backbones import Backbone
from fewforge.backbones.base import ClipEncoder, Encoder
from fewforge.errors import InputError, UnreadableError
from fewforge.media.folders import Item, as_item, is_clip
from fewforge.media.images import from_array, read_image, to_rgb
from fewforge.media.player import Player
from fewforge.media.sampling import Sampler, Samples, evenly, sample_clip
from fewforge.media.timeline import Frame
from fewforge.media.videos import read_frames, sample_pictures

Source = Path | Item | Image.Image | np.ndarray
Pieces = list[list[np.ndarray]]
"""For each network, the inputs whose features are averaged: pictures, one clip, or none if it reads chunks."""

STILL_SIDE_FOR_CHUNKS = 256


def reads_chunks(encoder: Encoder) -> bool:
    """Whether it sees every frame, so that its input is streamed and not sampled."""
    return bool(encoder.clip_frames) and not isinstance(encoder, ClipEncoder)


def samplers(backbone: Backbone) -> list[Sampler]:
    def moments_of(encoder: Encoder) -> Sampler:
        if isinstance(encoder, ClipEncoder):
            return Sampler(encoder.moments, encoder.prepare)
        return Sampler(partial(evenly, 0 if reads_chunks(encoder) else backbone.frames), encoder.prepare)

    return [moments_of(encoder) for encoder in backbone.encoders]


def stacked(backbone: Backbone, samples: Samples) -> Pieces:
    pairs = zip(backbone.encoders, samples, strict=True)
    return [[np.stack(own)] if isinstance(encoder, ClipEncoder) else own for encoder, own in pairs]


def source_pieces(backbone: Backbone, source: Source) -> Pieces | InputError:
    """The pieces of a picture or a whole clip. A picture counts as a clip in which nothing moves."""
    sampled = [encoder for encoder in backbone.encoders if not reads_chunks(encoder)]
    try:
        if not sampled:
            pictures = []
        elif not (isinstance(source, Path | Item) and is_clip(source)):
            pictures = [_still(source, max(max(encoder.preprocess.resize) for encoder in sampled))]
        elif any(isinstance(encoder, ClipEncoder) for encoder in sampled):
            with Player(as_item(source).path) as player:
                return stacked(backbone, sample_clip(player, samplers(backbone)))
        else:
            pictures = sample_pictures(as_item(source).path, backbone.frames)
    except UnreadableError as error:
        return error
    samples = [
        list(map(encoder.prepare, pictures)) * (encoder.clip_frames or 1) if encoder in sampled else []
        for encoder in backbone.encoders
    ]
    return stacked(backbone, samples)


def source_frames(source: Source) -> Iterable[Frame]:
    """Every frame of a whole clip, or a picture as the only one."""
    if isinstance(source, Path | Item) and is_clip(source):
        return read_frames(as_item(source).path)
    picture = _still(source, STILL_SIDE_FOR_CHUNKS)
    return [Frame(0, lambda: picture)]


def _still(source: Source, side: int) -> Image.Image:
    if isinstance(source, np.ndarray):
        return from_array(source)
    if isinstance(source, Image.Image):
        return to_rgb(source)
    return read_image(as_item(source).path, side, as_item(source).box)
