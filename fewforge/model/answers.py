"""A model's answers for any number of files, in constant memory."""

import errno
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from fewforge.backbones.encoding import Window, batched
from fewforge.errors import InputError
from fewforge.features import Label
from fewforge.media.timeline import Span
from fewforge.model.classifier import Classifier
from fewforge.model.reading import Entry, LeftOut, Reading, read_entries
from fewforge.model.rules import Rule
from fewforge.model.timeline import segments
from fewforge.utils.folder_names import UNKNOWN, UNSURE
from fewforge.utils.sorting import Sorter

ANSWERS_PER_PASS = 64
DECIMALS = 6


class NotSorted(InputError):
    """Names a file that was answered, but could not be put into its folder."""


@dataclass(frozen=True)
class Answer:
    """
    Attributes:
        guess: The class that is answered, or would be. `probability` is its own.
        unknown: Whether the file is "none of these".
        sureness: As in `Decisions`. If it is too low, the answer is `unsure`.
        ranked: The most probable classes, with their probabilities.
    """

    entry: Entry
    guess: Label
    probability: float
    unknown: bool
    sureness: float
    unsure: bool
    ranked: list[tuple[Label, float]]

    @property
    def withheld(self) -> Literal["unsure", "unknown"] | None:
        """Why there is no answer, if there is none."""
        return "unsure" if self.unsure else "unknown" if self.unknown else None

    @property
    def label(self) -> Label | None:
        return None if self.withheld else self.guess

    def record(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        record = self.entry.place.record() | {"label": self.label, "probability": round(self.probability, DECIMALS)}
        if self.withheld:
            record |= {"reason": self.withheld, "guess": self.guess}
        if len(self.ranked) > 1:
            record["top"] = [{"label": label, "probability": round(share, DECIMALS)} for label, share in self.ranked]
        return record


def answer_entries(
    model: Classifier, entries: Iterable[Entry | InputError], rule: Rule, top: int = 1
) -> Iterator[Answer | InputError]:
    """Yield each entry's answer. Errors pass through."""
    classes = model.classes_.tolist()
    for batch in batched(entries, ANSWERS_PER_PASS):
        yield from (entry for entry in batch if isinstance(entry, InputError))
        if not (readable := [entry for entry in batch if isinstance(entry, Entry)]):
            continue
        rows = torch.stack([entry.features for entry in readable])
        probabilities = model.predict_proba(rows)
        decisions = rule.decide(classes, probabilities, model.is_familiar(rows) if rule.reject else None)
        unsure = decisions.unsure(rule.min_probability)
        for row, (entry, column) in enumerate(zip(readable, decisions.columns, strict=True)):
            ranked = _ranked(classes, probabilities[row], top)
            verdict = bool(decisions.unknown[row]), float(decisions.sureness[row]), bool(unsure[row])
            yield Answer(entry, classes[column], float(probabilities[row, column]), *verdict, ranked)


def timeline_answers(
    model: Classifier, entries: Iterable[Entry | InputError], rule: Rule, top: int = 1
) -> Iterator[Answer | InputError]:
    """Like `answer_entries`, but the windows of each video become its segments."""
    classes, videos = model.classes_.tolist(), 0

    def video_number(entry: Entry | InputError) -> int | None:
        nonlocal videos
        if isinstance(entry, InputError) or entry.place.span is None:
            return None
        videos += entry.place.span.start == 0
        return videos

    runs: Iterator[tuple[int | None, Iterator[Any]]] = groupby(entries, video_number)
    for number, run in runs:
        if number is None:
            yield from answer_entries(model, run, rule, top)
            continue
        first = next(run)
        windows = (Window(entry.place.span, entry.features, entry.cuts) for entry in chain([first], run))
        for one in segments(model._predictor(), classes, windows, rule):
            entry = Entry(replace(first.place, span=Span(one.start, one.end)), one.features)
            ranked = _ranked(classes, one.probabilities, top)
            yield Answer(entry, one.guess, one.probability, one.unknown, one.probability, one.unsure, ranked)


def _ranked(classes: Sequence[Label], probabilities: np.ndarray, top: int) -> list[tuple[Label, float]]:
    order = np.argsort(-probabilities, kind="stable")[:top]
    return [(classes[column], float(probabilities[column])) for column in order]


def suggested_answers(
    model: Classifier, entries: Iterable[Entry | InputError], count: int, counts: Counter[str]
) -> Iterator[Answer | InputError]:
    """Yield the errors, and then the answers for the entries most worth labelling.

    `counts` is told how many were left out as already taught.
    """
    pool = model.pool(count)
    for batch in batched(entries, ANSWERS_PER_PASS):
        yield from (entry for entry in batch if isinstance(entry, InputError))
        for from_file, run in groupby((one for one in batch if isinstance(one, Entry)), lambda one: one.from_file):
            part = list(run)
            places = [entry.place for entry in part]
            pool.add(torch.stack([entry.features for entry in part]), [own.digest for own in places], from_file, places)
    if pool.already_taught:
        counts["already taught"] = pool.already_taught
    chosen = [Entry(candidate.source, candidate.features) for candidate in pool.choose()]
    yield from answer_entries(model, chosen, Rule(reject=True))


def sort_answers(
    answers: Iterable[Answer | InputError], sorter: Sorter, by_guess: bool = False
) -> Iterator[Answer | InputError]:
    """Put each file into the folder of its answer, or `by_guess`, as the answers pass. An error follows a failure."""
    for answer in answers:
        yield answer
        if isinstance(answer, InputError):
            continue
        place, withheld = answer.entry.place, None if by_guess else answer.withheld
        folder = {"unsure": UNSURE, "unknown": UNKNOWN}[withheld] if withheld else sorter.folder_of(answer.guess)
        try:
            if place.file is None:
                raise InputError("its file was not found. Say where it is with --files DIR.")
            sorter.place(place.file, folder)
        except (InputError, OSError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:  # Every further file would fail too.
                raise
            yield NotSorted(f"{place.path} could not be put into {sorter.target / folder}: {error}")


def outcome_of(error: InputError) -> str:
    return "left out" if isinstance(error, LeftOut) else "not sorted" if isinstance(error, NotSorted) else "not read"


def answers(
    model: Classifier, paths: Iterable[Path], top: int = 1, reject: bool = False, window: float | None = None
) -> Iterator[dict[str, Any] | InputError]:
    """Yield each file's `Answer.record`, or the error that names the file."""
    entries = read_entries(model.contents.encoders, paths, Reading(window))
    for answer in answer_entries(model, entries, Rule(reject), top):
        yield answer if isinstance(answer, InputError) else answer.record()
