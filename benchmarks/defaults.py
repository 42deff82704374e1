"""Fits the defaults of `auto` on the ten image sets. `make accuracy` does the same with each set left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pprint import pprint

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.domains import Domain, load_domains
from fewforge.features import widths_of
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.names import NameScores, centred_names, trust_alone
from fewforge.methods.auto.regression import EXPLAINED_SHARE, Kernel, count_offsets
from fewforge.methods.auto.space import mean_distances, squared_distances, unit_views
from fewforge.methods.auto.tuning import ONE_SHOT_RIDGE, RIDGE, SHARPNESS, class_factor, prior_view_weights

# The examples per class, the number of classes, and how many tasks a step takes. Users also teach just two classes.
TASK_KINDS = (((1,), None, 8), ((4,), None, 4), ((10,), None, 2), ((10, 1), None, 3), ((12, 2), 2, 6))
TASKS_PER_KIND = 18
FIRST_SEED = 1000
UNNAMED_EVERY = 3
STEPS, LEARNING_RATE = 60, 0.15
# A smooth accuracy: the true class's probability when scores have this standard deviation.
SMOOTH_SCALE = 5.0
# How strongly the view weights are drawn toward equal ones, and the small classes toward their share of answers.
WEIGHT_PULL, FAIRNESS_PULL = 0.0015, 1.0
NEUTRAL_START = {"spread_power": 2.0, "name_weight": 6.0, "scarcity_offset": 0.4, "share_offset": 0.4}
SCALES = torch.logspace(0, 2.3, 93)


@dataclass(frozen=True)
class Tasks:
    """E draws of S examples from one set of N rows and V views, with all that does not depend on the defaults."""

    distances: Tensor  # (E, N, S, V), divided by their mean among the examples
    spreads: Tensor  # (E, V) that mean
    support: Tensor  # (E, S)
    members: Tensor  # (E, S, C)
    names: Tensor  # (E, N, C) trusted cosines
    trust: Tensor  # (E,)
    queries: Tensor  # (E, N, C) for the true class of each query, its weight

    def take(self, draws: Tensor) -> "Tasks":
        return Tasks(*(tensor[draws] for tensor in vars(self).values()))

    def scores(self, view_names: list[str], defaults: Defaults) -> Tensor:
        """(E, N, C): `Auto.fit` before the examples tune it, in a form that autograd can follow."""
        weights = prior_view_weights(view_names, self.spreads, defaults, self.trust)
        mixed = self.distances.flatten(1, 2) @ (weights / weights.sum(1, keepdim=True))[..., None]
        one_shot = self.members.shape[1] == self.members.shape[2]
        form = Kernel(defaults.one_shot_sharpness, ONE_SHOT_RIDGE) if one_shot else Kernel(SHARPNESS, RIDGE)
        kernel = (-form.sharpness * mixed.view(self.distances.shape[:3])).exp()
        draws, prior = torch.arange(len(kernel))[:, None], defaults.name_weight * self.names
        gram = kernel[draws, self.support] + form.ridge * torch.eye(kernel.shape[2])
        fitted = kernel @ torch.linalg.solve(gram, self.members - EXPLAINED_SHARE * prior[draws, self.support])
        return prior + fitted + count_offsets(self.members.sum(1), defaults)[:, None]

    def misfit(self, scores: Tensor) -> Tensor:
        """One less a smooth balanced accuracy, and a penalty if small classes get too many or too few answers."""
        centred = scores - scores.mean(2, keepdim=True)
        chances = (SMOOTH_SCALE * centred / centred.std((1, 2), keepdim=True)).softmax(2)
        counts = self.members.sum(1)
        small = (counts < counts.amax(1, keepdim=True)).float()[:, None]
        excess = ((chances * self.queries.sum(2, keepdim=True) - self.queries) * small).sum() / len(scores)
        return 1 - (chances * self.queries).sum() / len(scores) + FAIRNESS_PULL * excess.square()


def draw_tasks(domain: Domain, task_kinds=TASK_KINDS) -> list[Tasks]:
    """One `Tasks` for each of `task_kinds`. Every third draw has no names."""
    rows = replace(domain.rows, copies=None)
    views = [view - view.mean(0) for view in unit_views(rows.features, widths_of(rows.views))]
    distances, kinds = torch.stack([squared_distances(view, view) for view in views], 2), []
    for counts, ways, _ in task_kinds:
        columns = []
        for seed in range(FIRST_SEED, FIRST_SEED + TASKS_PER_KIND):
            draw = domain.draw(counts, seed, ways)
            shots, spreads = rows.take(draw.support), mean_distances([view[draw.support] for view in views])
            truth = (rows.labels[:, None] == rows.labels[draw.support].unique()) * torch.isin(
                torch.arange(len(rows)), draw.queries
            )[:, None]
            queries = truth / truth.sum(0).clamp(min=1) / truth.any(0).sum()
            cosines = centred_names(shots)
            trust = torch.tensor(trust_alone(shots, cosines) * (seed % UNNAMED_EVERY > 0))
            names = trust * cosines(rows.features)
            members = F.one_hot(shots.labels).float()
            columns.append(
                (distances[:, draw.support] / spreads, spreads, draw.support, members, names, trust, queries)
            )
        kinds.append(Tasks(*map(torch.stack, zip(*columns, strict=True))))
    return kinds


def fit_defaults(domains: Sequence[Domain], tasks: Sequence[list[Tasks]]) -> Defaults:
    """Nothing of today's `Defaults` enters, so a set that is left out has no part in the result."""
    view_names = [view.name for view in domains[0].rows.views]
    usual = torch.stack([kinds[1].spreads.mean(0) for kinds in tasks]).log().mean(0).exp()
    start = Defaults(usual_distances=dict(zip(view_names, map(rounded, usual), strict=True)))
    defaults = fit_weights(view_names, tasks, TASK_KINDS, start)
    scales = fit_scales(tasks, view_names, defaults)
    return replace(defaults, **scales, names_alone_scale=fit_names_alone(domains))


def fit_weights(
    view_names: list[str], tasks: Sequence[list[Tasks]], task_kinds, start: Defaults, values=NEUTRAL_START
) -> Defaults:
    """`start` with the weights of the views and the `values`, which start as given, that best classify the queries."""
    log_weights, alike_logs = (torch.zeros(len(view_names), requires_grad=True) for _ in range(2))
    logs = torch.tensor(list(values.values())).log().requires_grad_()

    def current(plain=lambda value: value) -> Defaults:
        weights, alike = (
            dict(zip(view_names, map(plain, own.softmax(0) * len(view_names)), strict=True))
            for own in (log_weights, alike_logs)
        )
        return replace(
            start,
            view_weights=weights,
            motion=start.motion and replace(start.motion, alike_weights=alike),
            **dict(zip(values, map(plain, logs.exp()), strict=True)),
        )

    optimizer, rng = torch.optim.Adam([log_weights, alike_logs, logs], LEARNING_RATE), torch.Generator().manual_seed(0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        defaults, losses = current(), []
        for kinds in tasks:
            for kind, (_, _, count) in zip(kinds, task_kinds, strict=True):
                batch = kind.take(torch.randperm(TASKS_PER_KIND, generator=rng)[:count])
                losses.append(batch.misfit(batch.scores(view_names, defaults)))
        (torch.stack(losses).mean() + WEIGHT_PULL * (log_weights.var() + alike_logs.var())).backward()
        optimizer.step()
        schedule.step()
    return current(rounded)


def fit_scales(tasks: Sequence[list[Tasks]], view_names: list[str], defaults: Defaults) -> dict[str, float]:
    """The scales that best predict the queries: at a few examples, and at one without and with trusted names."""

    def best(kind_index: int, share: Callable[[Tensor], Tensor], factor: Callable[[int], float] = lambda _: 1) -> float:
        kinds = [own[kind_index] for own in tasks]
        scored = [
            (
                factor(kind.members.shape[2]) * kind.scores(view_names, defaults),
                kind.queries * share(kind.trust)[:, None, None],
            )
            for kind in kinds
        ]
        return rounded(
            max(SCALES, key=lambda scale: sum(((scale * own).log_softmax(2) * truth).sum() for own, truth in scored))
        )

    return {
        "scale": best(1, torch.ones_like),
        "one_shot_scale": best(0, lambda trust: 1 - trust, class_factor),
        "named_one_shot_scale": best(0, lambda trust: trust),
    }


def fit_names_alone(domains: Sequence[Domain]) -> float:
    named = [domain.rows for domain in domains if domain.rows.name_vectors]
    cosines = [
        (NameScores.of(rows.views, rows.name_vectors, rows.classes)(rows.features), rows.labels) for rows in named
    ]
    return rounded(min(SCALES, key=lambda scale: sum(F.cross_entropy(scale * own, labels) for own, labels in cosines)))


def rounded(value: Tensor) -> float:
    return float(f"{value.item():.3g}")


if __name__ == "__main__":
    all_domains = load_domains(copies=False)
    pprint(vars(fit_defaults(all_domains, [draw_tasks(domain) for domain in all_domains])), sort_dicts=False)
