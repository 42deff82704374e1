"""Other classifiers of frozen features, each with the settings to choose among. None of them needs base classes."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional as F

from benchmarks.domains import Domain, Draw
from fewforge.features import widths_of
from fewforge.methods.auto.names import NameScores
from fewforge.methods.auto.space import mean_distances, squared_distances, unit_views

# Every peer may choose its features. In the last choice, each view has the same spread among the examples.
FEATURES = {
    "siglip": lambda view: view.name == "siglip output",
    "dinov2": lambda view: view.name == "dinov2 output",
    "outputs": lambda view: view.part == "output",
    "all views": lambda view: True,
}
# Every peer may also favour small classes, by these multiples of its scores' standard deviation over examples ** 1/3.
OFFSETS = (0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0)


@dataclass
class Task:
    """One draw on one choice of features: (S, D) examples and (Q, D) queries at unit length, with their name scores."""

    examples: Tensor
    labels: Tensor
    queries: Tensor
    example_names: Tensor
    query_names: Tensor

    @classmethod
    def of(cls, domain: Domain, draw: Draw, features: str, choices=FEATURES) -> "Task":
        rows = domain.rows
        units = unit_views(rows.features, widths_of(rows.views))
        views = [unit for view, unit in zip(rows.views, units, strict=True) if choices[features](view)]
        spreads = mean_distances([view[draw.support] for view in views])
        points = F.normalize(torch.cat([view / spread.sqrt() for view, spread in zip(views, spreads, strict=True)], 1))
        names = NameScores.of(rows.views, rows.name_vectors, rows.classes)(rows.features)
        return cls(
            points[draw.support],
            rows.labels[draw.support],
            points[draw.queries],
            names[draw.support],
            names[draw.queries],
        )

    @cached_property
    def members(self) -> Tensor:
        return F.one_hot(self.labels).float()

    @cached_property
    def distances(self) -> tuple[Tensor, Tensor]:
        """Squared, from the examples and from the queries to the examples, over their mean among the examples."""
        scale = mean_distances([self.examples])
        return squared_distances(self.examples, self.examples) / scale, squared_distances(
            self.queries, self.examples
        ) / scale

    def in_span(self, standardised: bool) -> tuple[Tensor, Tensor]:
        """Centred examples and queries in the examples' span, where a linear fit is the same and much quicker."""
        if (found := vars(self).get(key := f"span {standardised}")) is None:
            scale = self.examples.std(0).clamp(min=1e-6) if standardised else 1
            examples, queries = ((rows - self.examples.mean(0)) / scale for rows in (self.examples, self.queries))
            basis = torch.linalg.qr(examples.T).Q / examples.square().sum(1).mean().sqrt()
            found = vars(self)[key] = examples @ basis, queries @ basis
        return found


def nearest_mean(task: Task, centred: bool) -> Tensor:
    centre = task.examples.mean(0) * centred
    return (task.queries - centre) @ F.normalize(task.members.T @ F.normalize(task.examples - centre)).T


def logistic_regression(task: Task, standardised: bool, strength: float) -> Tensor:
    examples, queries = task.in_span(standardised)
    fitted = LogisticRegression(C=strength, class_weight="balanced", max_iter=300).fit(examples.double(), task.labels)
    return torch.from_numpy(fitted.decision_function(queries.double())).float()


def svc(task: Task, sharpness: float, strength: float) -> Tensor:
    among, across = ((-sharpness * distances).exp() for distances in task.distances)
    fitted = SVC(C=strength, kernel="precomputed", class_weight="balanced").fit(among, task.labels)
    return torch.from_numpy(fitted.decision_function(across)).float()


def gda(task: Task, name_weight: float) -> Tensor:
    """Wang et al. (2024): Gaussian discriminant analysis with a shrunk covariance, added to the names' logits.

    With one example per class there is no covariance, and a sphere stands in.
    """
    examples, queries = task.in_span(standardised=False)
    means = task.members.T @ examples / task.members.sum(0)[:, None]
    residuals = examples - means[task.labels]
    scatter = residuals.T @ residuals
    trace = scatter.trace() / (len(examples) - 1) if len(examples) > len(means) else 1.0
    weights = torch.linalg.solve(scatter + trace * torch.eye(len(scatter)), means.T)
    # The published factor, the features' width, is left to the weight of the names.
    return name_weight * task.query_names + queries @ weights - (means * weights.T).sum(1) / 2


def proker(task: Task, sharpness: float, ridge: float, name_weight: float) -> Tensor:
    """Bendou et al. (2025): kernel ridge regression on what the names leave over."""
    among, across = ((-sharpness * distances).exp() for distances in task.distances)
    left_over = task.members - name_weight * task.example_names
    return name_weight * task.query_names + across @ torch.linalg.solve(
        among + ridge * torch.eye(len(among)), left_over
    )


def grid(peer, **choices) -> list[partial]:
    return [partial(peer, **dict(zip(choices, values, strict=True))) for values in product(*choices.values())]


PEERS = {
    "nearest mean": grid(nearest_mean, centred=(False, True)),
    "logistic regression": grid(logistic_regression, standardised=(False, True), strength=(30.0, 300.0, 3000.0)),
    "SVC": grid(svc, sharpness=(0.02, 0.1, 0.5), strength=(3.0, 300.0)),
    "GDA": grid(gda, name_weight=(0.0, 1.0, 3.0, 6.0, 12.0, 25.0)),
    "ProKeR": grid(proker, sharpness=(0.1, 0.5), ridge=(0.001, 0.03, 0.3), name_weight=(0.0, 2.0, 4.0, 8.0, 12.0)),
}
