"""How well a model answers labelled files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fewforge.backbones.extraction import all_or_name
from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, Label
from fewforge.media.folders import ClassFolders
from fewforge.model.answers import Answer, answer_entries
from fewforge.model.classifier import Classifier
from fewforge.model.labelled import labelled_entries, labels_of
from fewforge.model.labels import as_known
from fewforge.model.reading import Entry, Place, Reading
from fewforge.model.rules import Rule

log = logging.getLogger(__name__)

USUAL_MIN_PROBABILITIES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Scored:
    """A file's true class and its answer, which is None for "none of these" or where no class reached its threshold.

    Attributes:
        sureness: As in `Decisions`.
        taught: Whether the model has the file among its examples.
        nearest: The places of the nearest taught examples of the answered class, if a page is to show them.
    """

    place: Place
    label: str
    answer: str | None
    probability: float
    sureness: float
    taught: bool = False
    nearest: Sequence[Place] = ()


class Scorecard:
    """Figures are in percent, or None where none can be had. The label None stands for "none of these".

    For a file of a class that the model lacks, that is the right answer.

    Attributes:
        labels: The rows and columns of the confusion matrix: the classes, and None if it occurs.
        confusion: How many files of each row's class got each column's answer.
        wrong: The files with wrong answers.
        auroc: For a detector, how often a file of its class scores above one of another.
    """

    def __init__(self, classes: Sequence[str], files: Sequence[Scored]) -> None:
        none = self._classes = len(classes)
        column_of: dict[str | None, int] = {label: column for column, label in enumerate(classes)}
        self.files, self.taught = files, sum(file.taught for file in files)
        self.truths = np.array([column_of.get(file.label, none) for file in files])
        self.answers = np.array([column_of.get(file.answer, none) for file in files])
        self.right, self._sureness = self.truths == self.answers, np.array([file.sureness for file in files])
        self.wrong = [file for file, right in zip(files, self.right, strict=True) if not right]
        self.labels: list[str | None] = [*classes, None] if none in self.truths or none in self.answers else [*classes]
        self.confusion = np.zeros((len(self.labels), len(self.labels)), int)
        np.add.at(self.confusion, (self.truths, self.answers), 1)
        self.accuracy = 100 * float(self.right.mean())
        self.balanced_accuracy = self._balanced(np.ones(len(files), bool))
        self.auroc = self._auroc() if len(classes) == 1 else None

    def by_class(self) -> list[dict[str, Any]]:
        """The classes that have files. `accuracy` is another name for `recall`."""
        counts, answered, hits = self.confusion.sum(1), self.confusion.sum(0), self.confusion.diagonal()
        return [
            {
                "label": label,
                "count": int(count),
                "accuracy": _percent(hit, count),
                "precision": _percent(hit, given),
                "recall": _percent(hit, count),
            }
            for label, count, given, hit in zip(self.labels, counts, answered, hits, strict=True)
            if count
        ]

    def by_min_probability(self, more: Iterable[float] = ()) -> list[dict[str, Any]]:
        """The share of the files that would be answered, and how well those are.

        "None of these" does not depend on the probability, so it counts as an answer only for a detector.
        """
        rows, is_answer = [], (self.answers < self._classes) | (self._classes == 1)
        for least in sorted({*USUAL_MIN_PROBABILITIES, *more}):
            kept = is_answer & (self._sureness >= least)
            rows.append(
                {
                    "min_probability": least,
                    "count": int(kept.sum()),
                    "answered": _percent(kept.sum(), len(kept)),
                    "accuracy": _percent(self.right[kept].sum(), kept.sum()),
                    "balanced_accuracy": self._balanced(kept),
                }
            )
        return rows

    def summary(self, min_probabilities: Iterable[float] = ()) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            **({} if self.auroc is None else {"auroc": self.auroc}),
            "count": len(self.files),
            "taught": self.taught,
            "classes": self.by_class(),
            "confusion": {"labels": self.labels, "matrix": self.confusion.tolist()},
            "answered": self.by_min_probability(min_probabilities),
            "wrong": [file.place.record() | {"label": file.label, "answer": file.answer} for file in self.wrong],
        }

    def _auroc(self) -> float | None:
        scores = np.array([file.probability for file in self.files])
        own, others = scores[self.truths == 0], np.sort(scores[self.truths != 0])
        below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")  # A tie counts half.
        return _percent(below.sum() / 2, len(own) * len(others))

    def _balanced(self, kept: np.ndarray) -> float | None:
        counts, hits = np.bincount(self.truths[kept]), np.bincount(self.truths[kept], self.right[kept])
        return _percent((hits[counts > 0] / counts[counts > 0]).sum(), (counts > 0).sum())


def score_labelled(
    model: Classifier,
    labelled: FeatureSet | ClassFolders,
    source: Path,
    rule: Rule,
    reading: Reading,
    nearest: Callable[[Tensor, Label], Sequence[Place]],
) -> Scorecard:
    """Score what was read from `source`. `nearest` gives the examples of a class to show beside a mistake."""
    classes, digests = model.classes_.tolist(), model.contents.digests
    if isinstance(labelled, ClassFolders) and labelled.empty:
        log.warning("These class folders are empty: %s", name_some(labelled.empty))
    if not (labels := as_known(labels_of(labelled), classes)):
        raise InputError("There are no images or videos to read. Put them in one sub-folder per class.")
    if (unknown := sorted(set(labels) - set(classes), key=str)) and not (rule.reject or model.is_detector):
        raise InputError(
            f"The model does not know the classes {name_some(unknown)}. Teach them, move them out of the folder, "
            'or add --reject, so that "none of these" is their right answer.'
        )
    rule.class_thresholds(classes)
    entries, files = labelled_entries(model.contents.encoders, labelled, source, reading), []
    for label, answer in zip(labels, answer_entries(model, _all_or_name(entries), rule), strict=True):
        assert isinstance(answer, Answer)
        place, given = answer.entry.place, None if answer.label is None else str(answer.label)
        beside = () if answer.label in (label, None) else nearest(answer.entry.features, answer.guess)
        files.append(
            Scored(place, str(label), given, answer.probability, answer.sureness, place.digest in digests, beside)
        )
    return Scorecard(list(map(str, classes)), files)


def _all_or_name(entries: Iterable[Entry | InputError]) -> Iterator[Entry]:
    """A score without some files would mislead. The rest are still encoded, so that one error names them all."""
    errors: list[InputError] = []
    for entry in entries:
        if isinstance(entry, InputError):
            errors.append(entry)
        elif not errors:
            yield entry
    all_or_name(errors)


def _percent(part: Any, whole: Any) -> float | None:
    return round(100 * float(part / whole), 1) if whole else None
