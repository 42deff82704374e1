"""Where a video cuts from one shot to another. A window across a cut shows neither, and its motion means nothing."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from fewforge.media.sampling import Sampler
from fewforge.media.timeline import TIME_DECIMALS, Span

SIDE, STEPS = 16, 32
# At a cut, the tiny pictures change by at least this share of their range, and by this many times what is usual in the
# window, so that a fast pan is no cut. Within J-HMDB's clips, hardly any frame differs as much from the last.
LEAST_CHANGE, TIMES_USUAL = 0.12, 3.0


def _moments(seconds: float, period: float = 0) -> list[float]:
    return [step * seconds / STEPS for step in range(STEPS + 1)]


def _tiny(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX))


CUT_SAMPLER = Sampler(_moments, _tiny)


def find_cuts(span: Span, pictures: Sequence[np.ndarray]) -> tuple[float, ...]:
    """The times of the first pictures of new shots, from what `CUT_SAMPLER` took of the span."""
    changes = np.abs(np.diff(np.stack(pictures) / 255, axis=0)).mean((1, 2, 3))
    times, cuts = _moments(span.seconds), []
    for step in np.flatnonzero(changes >= LEAST_CHANGE):
        others = np.delete(changes, step)
        others = others[others > 0]  # In slow footage, one frame is taken several times.
        if not len(others) or changes[step] >= TIMES_USUAL * np.median(others):
            cuts.append(round(span.start + times[step + 1], TIME_DECIMALS))
    return tuple(cuts)
