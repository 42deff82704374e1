"""How accurate a model is likely to be, from the answers that its examples got when they were held out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import Label
from fewforge.methods.look_alikes import balanced_weights

TAIL = 0.025
# The grid of `_beta_quantile`, in standard deviations around the mean.
DEVIATIONS = torch.linspace(-16, 16, 32_001, dtype=torch.float64)
KEYS = ("balanced_accuracy", "interval", "chance", "recall", "untested", "groups")


@dataclass
class HeldOut:
    """For each of N examples: its class and its held-out answer as columns, that answer's probability, and the number
    of its group of look-alikes. The answer is -1 for an example that could not be held out."""

    targets: Tensor
    answers: Tensor
    probabilities: Tensor
    groups: Tensor


class CrossValidation:
    """Figures are in percent, or None where none can be had. Each can also be looked up by its name as a key.

    Attributes:
        balanced_accuracy: The mean of `recall` over the tested classes.
        interval: Its 95% interval.
        chance: What guessing among all classes would score.
        recall: For each class, the share of its examples that were answered right. A group counts as one example.
        untested: The classes that lack two groups of examples, so that none could be held out.
        groups: The number of groups, which is that of the `examples` if none look alike.
        accuracy: The plain share of right answers among the `count` examples that were held out.
        confusions: (true class, answer, count) for the wrong answers, the commonest first.
    """

    def __init__(self, classes: Sequence[Label], held_out: HeldOut, digests: Sequence[str]) -> None:
        self._classes, self._held_out, self._digests = classes, held_out, digests
        targets, tested, right = held_out.targets, held_out.answers >= 0, held_out.answers == held_out.targets
        weights = balanced_weights(targets, held_out.groups, tested).double()
        totals, hits = (torch.bincount(targets, values, len(classes)) for values in (weights, weights * right))
        recalls = {
            name: 100 * float(hit / total) for name, hit, total in zip(classes, hits, totals, strict=True) if total
        }
        self.recall = {name: _rounded(recalls.get(name)) for name in sorted(classes)}
        self.untested = [name for name, recall in self.recall.items() if recall is None]
        self.chance, self.groups = round(100 / len(classes), 1), len(held_out.groups.unique())
        self.examples, self.count = len(targets), int(tested.sum())
        self.accuracy = self.balanced_accuracy = self.interval = None
        if recalls:
            mean = sum(recalls.values()) / len(recalls)
            groups_per_class = (
                torch.stack([targets, held_out.groups])[:, tested].unique(dim=1)[0].unique(return_counts=True)[1]
            )
            # A mean over classes is as uncertain as a share of this many independent answers.
            effective_count = len(recalls) ** 2 / float((1 / groups_per_class).sum())
            self.accuracy, self.balanced_accuracy = 100 * int(right.sum()) / self.count, round(mean, 1)
            self.interval = [round(100 * end, 1) for end in interval_of(mean / 100, effective_count)]
        wrong = tested & ~right
        pairs = Counter(zip(targets[wrong].tolist(), held_out.answers[wrong].tolist(), strict=True))
        self.confusions = [(classes[true], classes[answer], count) for (true, answer), count in pairs.most_common()]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """For each example: its `digest`, `label` and `group`, and its held-out `answer` and `probability` or None."""
        columns = (column.tolist() for column in vars(self._held_out).values())
        return [
            {
                "digest": digest,
                "label": self._classes[target],
                "group": group,
                "answer": self._classes[answer] if answer >= 0 else None,
                "probability": probability if answer >= 0 else None,
            }
            for digest, target, answer, probability, group in zip(self._digests, *columns, strict=True)
        ]

    def summary(self) -> dict[str, Any]:
        return {key: self[key] for key in KEYS}

    def __getitem__(self, key: str) -> Any:
        return self.rows if key == "rows" else vars(self)[key]


def interval_of(share: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval of a share of `count` answers.

    It is on the wide side, which suits held-out answers: their fits share most examples, so they are not independent.
    """
    right, wrong = share * count, (1 - share) * count
    low = _beta_quantile(right, wrong + 1, TAIL) if right > 0 else 0.0
    return low, _beta_quantile(right + 1, wrong, 1 - TAIL) if wrong > 0 else 1.0


def _beta_quantile(a: float, b: float, share: float) -> float:
    """From the density of the log odds, summed on a grid. Importing SciPy for this would add to every `teach`."""
    counts = torch.tensor([a, b], dtype=torch.float64)
    log_odds = -counts.digamma().diff() + counts.polygamma(1).sum().sqrt() * DEVIATIONS
    masses = (a * F.logsigmoid(log_odds) + b * F.logsigmoid(-log_odds)).softmax(0)
    return float(np.interp(share, (masses.cumsum(0) - masses / 2).numpy(), log_odds.sigmoid().numpy()))


def _rounded(percent: float | None) -> float | None:
    return None if percent is None else round(percent, 1)
