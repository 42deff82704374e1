"""From probabilities to answers: when a file is left unanswered, and when a class is answered early."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fewforge.errors import InputError, name_some
from fewforge.features import Label
from fewforge.model.labels import as_known

EVEN = 0.5


@dataclass(frozen=True)
class Decisions:
    """For each of N files.

    Attributes:
        columns: The class that is answered, or would be.
        unknown: True for "none of these".
        sureness: What `min_probability` is compared with. It is 1 for a class that has reached its own threshold.
    """

    columns: np.ndarray
    unknown: np.ndarray
    sureness: np.ndarray

    def unsure(self, min_probability: float) -> np.ndarray:
        return self.sureness < min_probability


@dataclass(frozen=True)
class Rule:
    """
    Attributes:
        reject: Whether a file that resembles no class is "none of these". A model with one class always says so.
        min_probability: A less probable answer is withheld as unsure.
        thresholds: Each of these classes is answered exactly when it is at least so probable, even if another is more.
    """

    reject: bool = False
    min_probability: float = 0.0
    thresholds: Mapping[Label, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(0 <= share <= 1 for share in (self.min_probability, *self.thresholds.values())):
            raise InputError("A probability must lie between 0 and 1, such as 0.8.")

    def class_thresholds(self, classes: Sequence[Label]) -> np.ndarray:
        """(C,) with NaN for a class that has none."""
        given = dict(zip(as_known(self.thresholds, classes), self.thresholds.values(), strict=True))
        if unknown := [label for label in given if label not in classes]:
            raise InputError(f"The model has no class {name_some(unknown)}. It has {name_some(classes, 20)}.")
        return np.array([given.get(label, np.nan) for label in classes])

    def decide(self, classes: Sequence[Label], probabilities: np.ndarray, familiar: np.ndarray | None) -> Decisions:
        """From (N, C) probabilities, and the (N,) known files if the rule rejects."""
        thresholds, count = self.class_thresholds(classes), len(probabilities)
        has_threshold = ~np.isnan(thresholds)
        if len(classes) == 1:
            scores = probabilities[:, 0]
            unknown = scores < (thresholds[0] if has_threshold[0] else EVEN)
            sureness = np.where(unknown, 1 - scores, 1 if has_threshold[0] else scores)
            return Decisions(np.zeros(count, int), unknown, sureness)

        reached = probabilities >= thresholds
        flagged = np.asarray(reached.any(1))
        allowed = np.where(flagged[:, None], reached, ~has_threshold | has_threshold.all())
        columns = np.where(allowed, probabilities, -1).argmax(1)
        # If every class has a threshold and none is reached, there is no answer to give.
        otherwise = -1 if has_threshold.all() else probabilities[np.arange(count), columns]
        unknown = ~familiar if self.reject and familiar is not None else np.zeros(count, bool)
        return Decisions(columns, unknown, np.where(flagged | unknown, 1, otherwise))
