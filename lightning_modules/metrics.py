"""The papers' measures as torchmetrics metrics. Accuracies are in percent."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy
from torchmetrics.utilities import dim_zero_cat

from fewforge.errors import InputError
from fewforge.evaluation.episodes import EpisodeSampler, score_episodes
from fewforge.evaluation.runs import harmonic_mean
from fewforge.features import FeatureSet
from fewforge.losses import cosine_loss
from fewforge.methods.base import Task
from fewforge.methods.products import MeanProducts
from fewforge.networks.cptn import Pooling, pool

VALIDATION_EPISODES = 100


class Accuracy(MulticlassAccuracy):
    """The share of rows whose class is among the `top_k` answers."""

    def __init__(self, classes: int, top_k: int = 1) -> None:
        super().__init__(classes, top_k=min(top_k, classes), average="micro", validate_args=False)

    def compute(self) -> Tensor:
        return 100 * super().compute()


class HarmonicMean(Metric):
    """ProtoGAN's Eq. 5, of the accuracies on seen and on novel rows."""

    higher_is_better = True
    hits: Tensor
    rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("hits", "rows"):
            self.add_state(name, torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor, novel: Tensor) -> None:
        """(B, C) logits, their (B,) labels, and whether each row's class is novel."""
        self.hits += torch.bincount(novel[logits.argmax(1) == labels].long(), minlength=2)
        self.rows += torch.bincount(novel.long(), minlength=2)

    def compute(self) -> Tensor:
        return torch.tensor(harmonic_mean(*(100 * self.hits / self.rows.clamp(min=1)).tolist()), device=self.device)


class _OverAllRows(Metric):
    """A metric that needs all held-out rows at once, such as for their class means."""

    def __init__(self, *columns: str) -> None:
        super().__init__()
        self.columns = columns
        for name in columns:
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, *values: Tensor) -> None:
        for name, value in zip(self.columns, values, strict=True):
            getattr(self, name).append(value.float() if value.is_floating_point() else value)

    def compute(self) -> Tensor:
        columns = [dim_zero_cat(getattr(self, name)).cpu() for name in self.columns]
        with torch.autocast("cpu", enabled=False):
            return torch.tensor(self.measure(*columns), device=self.device)

    def measure(self, *columns: Tensor) -> float:
        raise NotImplementedError


class OneShotAccuracy(_OverAllRows):
    """Nearest-prototype accuracy among all held-out classes, over one-shot episodes. NaN if the rows allow none.

    `update` takes (B, D) features, the (B, D) prototype that each row gives as a shot, (B,) labels and (B,) groups.
    No query shares the group of its class's shot, unless that is -1.
    """

    higher_is_better = True

    def __init__(self) -> None:
        super().__init__("features", "prototypes", "labels", "groups")

    def measure(self, features: Tensor, prototypes: Tensor, labels: Tensor, groups: Tensor) -> float:  # type: ignore[override]
        kept = (torch.bincount(labels)[labels] > 1).nonzero()[:, 0]
        rows = _labelled(features, labels, groups=None if (groups < 0).any() else groups.numpy()).take(kept)
        task = Task(way=len(rows.classes), shot=1, episodes=VALIDATION_EPISODES)
        try:
            sampler = EpisodeSampler(rows, task, by_source=True)
            return (
                score_episodes(sampler, MeanProducts(F.normalize(prototypes[kept]), rows.features, task))[:, 0]
                .mean()
                .item()
            )
        except InputError:  # A sanity check may see a single class.
            return torch.nan


class MeanDistance(_OverAllRows):
    """The cosine distance between predictions and the pooled mean of their class's features.

    `update` takes (A, P) predictions with their (A,) labels, and (B, D) real features with their (B,) labels.
    """

    higher_is_better = False

    def __init__(self, pooling: Pooling = "none") -> None:
        super().__init__("predictions", "predicted_labels", "features", "labels")
        self.pooling = pooling

    def measure(self, predictions: Tensor, predicted_labels: Tensor, features: Tensor, labels: Tensor) -> float:  # type: ignore[override]
        return cosine_loss(predictions, pool(means_by_label(features, labels), self.pooling)[predicted_labels]).item()


class DirectionDistance(_OverAllRows):
    """The cosine distance between (B, D) predicted directions and those from the rows' centre to (B, D) features."""

    higher_is_better = False

    def __init__(self) -> None:
        super().__init__("directions", "features")

    def measure(self, directions: Tensor, features: Tensor) -> float:  # type: ignore[override]
        units = F.normalize(features)
        return cosine_loss(directions, units - units.mean(0)).item()


def means_by_label(features: Tensor, labels: Tensor) -> Tensor:
    """(L, D) the mean of (N, D) features for each label up to the largest, or zeros for a label without rows."""
    counts = torch.bincount(labels)
    return (
        features.new_zeros(len(counts), features.shape[1]).index_add_(0, labels, features)
        / counts.clamp(min=1)[:, None]
    )


def _labelled(features: Tensor, labels: Tensor, groups: object) -> FeatureSet:
    return FeatureSet(features, labels, list(range(int(labels.max()) + 1)), groups=groups)  # type: ignore[arg-type]
