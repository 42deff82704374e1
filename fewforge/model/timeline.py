"""The windows of a long video as merged, labelled time ranges, in constant memory.

The video is divided into slices at the ends of its windows and at its cuts. Each slice is answered from a weighted mean
over the windows around it, and neighbours with the same answer are merged.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones.encoding import Window, batched
from fewforge.features import Label
from fewforge.media.cuts import STEPS
from fewforge.media.timeline import Span
from fewforge.model.predictor import Predictor
from fewforge.model.rules import Rule

# A window's weight is its share inside the slice's shot to this power. The first half of J-HMDB's actions chose it.
SHOT_POWER = 8
WINDOWS_PER_PASS = 16


@dataclass(frozen=True)
class Segment:
    """The seconds from `start` to `end`, which have one answer.

    Attributes:
        guess: The class that is answered, or would be. `probability` is its own.
        unknown: Whether it is "none of these".
        unsure: Whether the answer is withheld as too improbable.
        probabilities: (C,) their mean over the time.
        features: (D,) those of a window in it.
    """

    start: float
    end: float
    guess: Label
    probability: float
    unknown: bool
    unsure: bool
    probabilities: np.ndarray = field(repr=False, compare=False)
    features: Tensor = field(repr=False, compare=False)

    @property
    def label(self) -> Label | None:
        return None if self.unknown or self.unsure else self.guess


@dataclass(frozen=True)
class Evidence:
    """For a window or a slice: (C,) log probabilities, the margin of "none of these", and (D,) features."""

    span: Span
    logs: np.ndarray
    margin: float
    features: Tensor
    cuts: tuple[float, ...] = ()

    @property
    def middle(self) -> float:
        return (self.span.start + self.span.end) / 2


def segments(
    predictor: Predictor, classes: Sequence[Label], windows: Iterable[Window], rule: Rule
) -> Iterator[Segment]:
    """They cover one video without gaps or overlaps. `classes` are in sorted order."""
    slices = (_answered(one, classes, rule) for one in _slices(_scored(predictor, windows)))
    for _, run in groupby(slices, lambda one: (one.label, one.unsure)):
        yield _merged(run, classes)


def _scored(predictor: Predictor, windows: Iterable[Window]) -> Iterator[Evidence]:
    for batch in batched(windows, WINDOWS_PER_PASS):
        rows = torch.stack([window.features for window in batch])
        logs = predictor.probabilities(rows).clamp(min=torch.finfo().tiny).log().numpy()
        for window, own, margin in zip(batch, logs, predictor.margins(rows).tolist(), strict=True):
            yield Evidence(window.span.rounded(), own, margin, window.features, window.cuts)


def _slices(windows: Iterable[Evidence]) -> Iterator[Evidence]:
    """A slice is ready once every window has come whose middle lies within one window's length of it."""
    near: deque[Evidence] = deque()
    edges: list[float] = []
    cuts: list[float] = []
    reach = 0.0
    for window in windows:
        near.append(window)
        reach = reach or window.span.seconds
        for cut in window.cuts:
            if all(abs(cut - known) > reach / STEPS for known in cuts):  # Overlapping windows see the same cut.
                insort(cuts, cut)
        edges = sorted({*edges, *window.span, *(cut for cut in cuts if cut > window.span.start)})
        while len(edges) > 1 and edges[1] + reach <= window.middle:
            yield _pooled(Span(edges.pop(0), edges[0]), near, cuts, reach)
        while near[0].middle < edges[0] - reach:
            near.popleft()
        del cuts[: bisect_left(cuts, near[0].span.start)]
    while len(edges) > 1:
        yield _pooled(Span(edges.pop(0), edges[0]), near, cuts, reach)


def _pooled(span: Span, near: Sequence[Evidence], cuts: list[float], reach: float) -> Evidence:
    """A window counts by how near it is, and hardly at all if much of it belongs to another shot."""
    middle, bounds = (span.start + span.end) / 2, [-np.inf, *cuts, np.inf]
    shot_start, shot_end = bounds[(after := bisect_right(bounds, middle)) - 1], bounds[after]
    starts, ends = np.array([window.span for window in near]).T
    in_shot = (np.minimum(ends, shot_end) - np.maximum(starts, shot_start)).clip(0) / (ends - starts)
    nearness = (1 - np.abs((starts + ends) / 2 - middle) / reach).clip(0)
    weights = nearness * in_shot**SHOT_POWER
    weights /= weights.sum()
    logs, margins = np.stack([window.logs for window in near]), [window.margin for window in near]
    return Evidence(span, weights @ logs, float(weights @ margins), near[int(weights.argmax())].features)


def _answered(one: Evidence, classes: Sequence[Label], rule: Rule) -> Segment:
    # A detector's one column is a score, which has no rivals to share with.
    probabilities = torch.from_numpy(one.logs).softmax(0).numpy() if len(classes) > 1 else np.exp(one.logs)
    decided = rule.decide(classes, probabilities[None], np.array([one.margin >= 0]))
    column, verdict = decided.columns[0], (bool(decided.unknown[0]), bool(decided.unsure(rule.min_probability)[0]))
    return Segment(*one.span, classes[column], float(probabilities[column]), *verdict, probabilities, one.features)


def _merged(run: Iterator[Segment], classes: Sequence[Label]) -> Segment:
    first = surest = last = next(run)
    total = (first.end - first.start) * first.probabilities
    for last in run:
        total = total + (last.end - last.start) * last.probabilities
        surest = last if last.probability > surest.probability else surest
    mean = total / (last.end - first.start)
    column = int(mean.argmax()) if first.label is None else classes.index(first.guess)
    verdict = first.unknown, first.unsure
    return Segment(first.start, last.end, classes[column], float(mean[column]), *verdict, mean, surest.features)
