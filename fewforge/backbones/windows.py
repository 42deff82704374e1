"""The windows of a long video through the cache, so that a second look at it decodes nothing."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from fewforge.backbones import Backbone
from fewforge.backbones.cache import Cache
from fewforge.backbones.encoding import Window, read_windows
from fewforge.backbones.extraction import FILES_PER_COMMIT, cache_key
from fewforge.media.folders import Item
from fewforge.media.timeline import Span
from fewforge.utils.files import digest

# It stands after a video's last window.
END = b"end"
HEAD_VALUES = 3  # The start, the end and the number of cuts.


def cached_windows(
    backbone: Backbone, video: Item, window: float, step: float | None, with_cuts: bool, cache: bool
) -> Iterator[Window]:
    """Like `read_windows`. If the cache has only the first ones, the video is read again from its start."""
    file = cache_key(video) if cache else None

    def key(number: int) -> str:
        return digest(file, window, step, with_cuts, number)

    with Cache(("windows", backbone.cache_name), file is not None) as stored:
        number, entries = 0, []
        while (found := stored.get(key(number))) and found != END:
            yield _from_bytes(found)
            number += 1
        if found:
            return
        for one in islice(read_windows(backbone, video, window, step, with_cuts), number, None):
            entries.append((key(number), _to_bytes(one)))
            number += 1
            if len(entries) == FILES_PER_COMMIT:
                stored.put(entries)
                entries = []
            yield one
        stored.put([*entries, (key(number), END)])


def _to_bytes(window: Window) -> bytes:
    times = np.array([*window.span, len(window.cuts), *window.cuts], "<f8")
    return times.tobytes() + window.features.numpy().astype("<f4").tobytes()


def _from_bytes(stored: bytes) -> Window:
    head = np.frombuffer(stored, "<f8", HEAD_VALUES)
    cuts = np.frombuffer(stored, "<f8", int(head[-1]), head.nbytes)
    features = np.frombuffer(stored, "<f4", offset=head.nbytes + cuts.nbytes).astype(np.float32)
    return Window(Span(*head[:2].tolist()), torch.from_numpy(features), tuple(cuts.tolist()))
