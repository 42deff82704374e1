"""The line below which a clip is "none of these", in the views and with the weights that `auto` chose for the task.

A clip of a taught class has a best score that stands out, and lies near a class. Both are measured against the
examples' own values, so the line follows the task, whether appearance or motion tells its classes apart.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewforge.features import FeatureSet
from fewforge.methods.auto.scores import KernelHead
from fewforge.methods.auto.space import squared_distances

# At the usual distance, a known clip has at least this share of the usual lead. Known and unknown clips were then
# misjudged about equally often, on the first half of J-HMDB's actions and on synthetic clips.
LEAD_PER_DISTANCE = 0.33
# The examples lie at a mean squared distance of 1. Tidy ones must not make a loosely cut window of their class unknown.
LEAST_USUAL_DISTANCE = 0.25
# About as far below the line as an example lies above it, so that one strange window cannot outvote its neighbours.
LEAST_MARGIN = -0.5
MOST_ROWS = 2000
TINY = 1e-6


@dataclass
class ClipFamiliarity:
    """
    Attributes:
        means: (E, d) the mean of each class in the head's space.
        usual_lead: () how far the examples' best scores lie above their mean scores.
        usual_distance: () the squared distance of held-out examples to the nearest mean.
        columns: () the width of the features.
    """

    means: Tensor
    usual_lead: Tensor
    usual_distance: Tensor
    columns: Tensor

    @property
    def classes(self) -> int:
        return len(self.means)

    @property
    def width(self) -> int:
        return int(self.columns)

    def margins(self, features: Tensor, head: KernelHead) -> Tensor:
        """(N, D) to (N,), negative for "none of these"."""
        distances = squared_distances(head.space(features), self.means).amin(1)
        margins = _leads(head, features) / self.usual_lead - LEAD_PER_DISTANCE * distances / self.usual_distance
        return margins.clamp(min=LEAST_MARGIN)

    @classmethod
    def fit(cls, examples: FeatureSet, groups: Tensor, head: KernelHead) -> Self:
        """An example whose class has no other of the (N,) groups is measured against the other classes."""
        kept = examples.thinned_rows(MOST_ROWS)
        examples, groups = examples.take(kept), groups[kept]
        points, labels = head.space(examples.features), examples.labels
        means = examples.class_means(points)
        others = ((labels[:, None] == labels) & (groups[:, None] != groups)).float()
        left = others.sum(1)
        own = (points - others @ points / left[:, None]).square().sum(1)
        own *= (1 + 1 / examples.counts[labels]) / (1 + 1 / left)  # A mean of fewer examples lies further away.
        distances = squared_distances(points, means).scatter_(1, labels[:, None], own.nan_to_num(torch.inf)[:, None])
        lead, distance = _leads(head, examples.features).mean(), distances.amin(1).mean()
        return cls(means, lead.clamp(min=TINY), distance.clamp(min=LEAST_USUAL_DISTANCE), torch.tensor(examples.width))


def _leads(head: KernelHead, features: Tensor) -> Tensor:
    scores = head.scores(features)
    return scores.amax(1) - scores.mean(1)
