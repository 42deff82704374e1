"""What an evaluation finds. Accuracies are in percent, and the fields are the keys of results.json."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fewforge.evaluation.episodes import TOP_K
from fewforge.evaluation.runs import RunScore
from fewforge.evaluation.trials import Trial
from fewforge.methods.base import Task

STANDARD_ERRORS = 1.96  # For a 95% interval.
BY_CLASS_RUNS = 10  # As in ProtoGAN's Figure 2.
RUN_METRICS = ("seen", "novel", "harmonic", "fsl")


@dataclass(frozen=True, kw_only=True)
class Row:
    """One method at one number of shots. A spread is None where there is only one value.

    Attributes:
        variant: What an ablation changes.
        gain: The mean paired difference of `values` from the baseline's.
        values: The top-1 accuracy of each episode, or the harmonic mean of each run. results.json leaves them out.
    """

    spread: ClassVar[str]
    method: str
    shot: int
    variant: str | None = None
    gain: float | None = None
    gain_ci95: float | None = None
    values: Tensor = field(repr=False, compare=False)

    def beside(self, baseline: "Row") -> Self:
        gains = self.values - baseline.values
        return replace(self, gain=mean(gains), gain_ci95=interval(gains))

    def to_json(self) -> dict[str, Any]:
        """Without what does not apply to the row."""
        spreads = {f"{key}{self.spread}" for key, value in vars(self).items() if value is not None}
        spreads |= set() if self.gain is None else {"gain_ci95"}
        return {
            key: value for key, value in vars(self).items() if key != "values" and (value is not None or key in spreads)
        }


@dataclass(frozen=True, kw_only=True)
class EpisodeRow(Row):
    """Means over episodes, each with half the width of its 95% interval.

    Attributes:
        top1_std: The standard deviation of `top1` over runs, which differ in their seeds.
        captions: How many captions of each image were used, if not all.
    """

    spread = "_ci95"
    way: int
    top1: float
    top1_ci95: float | None
    top1_std: float | None
    top3: float
    top3_ci95: float | None
    top5: float
    top5_ci95: float | None
    captions: int | None = None

    @classmethod
    def of(cls, trial: Trial, task: Task, by_run: Sequence[Tensor]) -> Self:
        """From each run's (E, 3) accuracies."""
        columns: dict[str, Any] = {"top1_std": deviation(torch.stack([own[:, 0].mean() for own in by_run]))}
        accuracies = torch.cat(list(by_run))
        for k, values in zip(TOP_K, accuracies.T, strict=True):
            columns |= {f"top{k}": mean(values), f"top{k}_ci95": interval(values)}
        columns |= {"method": trial.name, "variant": trial.variant, "captions": trial.captions}
        return cls(way=task.way, shot=task.shot, values=accuracies[:, 0], **columns)


@dataclass(frozen=True, kw_only=True)
class RunRow(Row):
    """Means over runs, each with its standard deviation.

    Attributes:
        fsl: The accuracy among novel classes alone.
        mean_distance: The cosine distance between generated and real class means.
        by_class: Each class's accuracy among all classes, in those of the first runs in which it is novel.
    """

    spread = "_std"
    seen: float
    seen_std: float | None
    novel: float
    novel_std: float | None
    harmonic: float
    harmonic_std: float | None
    fsl: float
    fsl_std: float | None
    mean_distance: float | None
    by_class: dict[str, float]

    @classmethod
    def of(cls, trial: Trial, shot: int, scores: Sequence[RunScore]) -> Self:
        values = {key: torch.tensor([getattr(one, key) for one in scores], dtype=torch.float64) for key in RUN_METRICS}
        columns: dict[str, Any] = {"method": trial.name, "variant": trial.variant, "values": values["harmonic"]}
        for key, own in values.items():
            columns |= {key: mean(own), f"{key}_std": deviation(own)}
        distances = [score.mean_distance for score in scores if score.mean_distance is not None]
        first = [score.by_class for score in scores[:BY_CLASS_RUNS]]
        names = sorted({name for by_class in first for name in by_class})
        by_class = {name: round(fmean(one[name] for one in first if name in one), 1) for name in names}
        return cls(
            shot=shot, mean_distance=round(fmean(distances), 4) if distances else None, by_class=by_class, **columns
        )


@dataclass(frozen=True)
class Results:
    """`settings` says what was run, and `analysis` holds the numbers behind the image paper's figures."""

    settings: dict[str, Any]
    rows: list[Row]
    analysis: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        whole = {"settings": self.settings, "results": [row.to_json() for row in self.rows]}
        return whole | ({"analysis": self.analysis} if self.analysis else {})


def mean(values: Tensor) -> float:
    return round(values.mean().item(), 3)


def deviation(values: Tensor) -> float | None:
    return round(values.std(correction=0).item(), 3) if len(values) > 1 else None


def interval(values: Tensor) -> float | None:
    """Half the width of the 95% interval of a mean."""
    return round(STANDARD_ERRORS * values.std().item() / len(values) ** 0.5, 3) if len(values) > 1 else None
