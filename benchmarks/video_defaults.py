"""Fits `auto`'s defaults for video on J-HMDB and on synthetic clips. `benchmarks.videos` does so on each half."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pprint import pprint

import torch

from benchmarks.defaults import FIRST_SEED, SCALES, Tasks, draw_tasks, fit_names_alone, fit_scales, fit_weights, rounded
from benchmarks.domains import Domain
from benchmarks.video_sets import HALVES, load_jhmdb, load_synthetic, with_classes, with_views
from fewforge.methods.auto import Auto
from fewforge.methods.auto.defaults import MOTION_VIEWS, Defaults, Motion
from fewforge.methods.auto.motion import SCENE_VIEW, lone_scale
from fewforge.methods.auto.tuning import class_factor, prior_view_weights
from fewforge.model.predictor import Predictor

# The examples per class, the number of classes, and how many tasks a step takes.
TASK_KINDS = (((1,), None, 8), ((3,), None, 4), ((5,), None, 2), ((5, 1), None, 3), ((5, 2), 2, 6))
START = {"name_weight": 6.0, "scarcity_offset": 0.4, "share_offset": 0.4, "one_shot_sharpness": 1.0}
FEW_WAYS = [((1,), ways, 0) for ways in range(3, 8)]
CLASS_POWERS = torch.linspace(-1, 1, 41)
COUNT_POWERS = torch.linspace(0, 0.6, 13)
POWER_COUNTS, POWER_DRAWS = (3, 5), 12


def fit_video_defaults(real: Sequence[Domain], synthetic: Sequence[Domain]) -> Defaults:
    """The real sets count as much as the synthetic ones. They alone set the scales, as the others are too easy."""
    names = [view.name for view in real[0].rows.views]
    real_tasks, repeats = [draw_tasks(domain, TASK_KINDS) for domain in real], len(synthetic) // len(real)
    usual = torch.stack([kinds[1].spreads.mean(0) for kinds in real_tasks]).mean(0)[names.index(SCENE_VIEW)]
    start = Defaults(usual_distances={}, spread_power=0.0, motion=Motion(rounded(usual), {}, one_shot_scale=1.0))
    tasks = real_tasks * repeats + [draw_tasks(domain, TASK_KINDS) for domain in synthetic]
    defaults = fit_weights(names, tasks, TASK_KINDS, start, START)

    # Motion holds most of the weight where all clips look alike, so its scale is fitted with the weights of that case.
    moving = [draw_tasks(with_views(domain, MOTION_VIEWS), TASK_KINDS[:2]) for domain in real]
    alike = replace(defaults, view_weights=defaults.motion.alike_weights)
    on_motion = fit_scales(moving, [name for name in names if name in MOTION_VIEWS], alike)["one_shot_scale"]
    defaults = replace(
        defaults,
        scale=fit_scales(real_tasks, names, defaults)["scale"],
        names_alone_scale=fit_names_alone(real),
        motion=replace(defaults.motion, one_shot_scale=on_motion),
    )
    few_ways = [kind for domain in real for kind in draw_tasks(domain, FEW_WAYS)]
    defaults = with_lone_scales([kinds[0] for kinds in real_tasks], few_ways, names, defaults)
    return replace(defaults, motion=replace(defaults.motion, count_power=fit_count_power(real, defaults)))


def with_lone_scales(
    kinds: Sequence[Tasks], few_ways: Sequence[Tasks], names: list[str], defaults: Defaults
) -> Defaults:
    """The scales for one example that best predict the queries: without names, with them, and among few classes."""

    def best(candidates: list[Defaults], tasks: Sequence[Tasks], named: bool) -> Defaults:
        totals = torch.zeros(len(candidates))
        for kind in tasks:
            scores = kind.scores(names, defaults)
            weights = prior_view_weights(names, kind.spreads, defaults, kind.trust)
            for index, own in enumerate(candidates):
                factor = class_factor(scores.shape[2], own.motion.class_power)
                logits = lone_scale(weights, names, kind.trust, factor, own)[:, None, None] * scores
                totals[index] += (logits.log_softmax(2) * kind.queries)[(kind.trust > 0) == named].sum()
        return candidates[totals.argmax()]

    fitted = best([replace(defaults, one_shot_scale=rounded(own)) for own in SCALES], kinds, named=False)
    fitted = best([replace(fitted, named_one_shot_scale=rounded(own)) for own in SCALES], kinds, named=True)
    powers = [
        replace(fitted, motion=replace(fitted.motion, class_power=round(own, 2))) for own in CLASS_POWERS.tolist()
    ]
    return best(powers, few_ways, named=True)


def fit_count_power(real: Sequence[Domain], defaults: Defaults) -> float:
    """The power at which `teach` is as sure as it is right. Only the whole fit's factor over a fold's has effect."""
    gaps = torch.zeros(len(COUNT_POWERS))
    for domain, count, seed in product(real, POWER_COUNTS, range(FIRST_SEED, FIRST_SEED + POWER_DRAWS // len(real))):
        rows, draw = domain.rows, domain.draw((count,), seed)
        shots, method = rows.take(draw.support), Auto(defaults=defaults)
        predictor = Predictor.fit(method, shots, None, rows.classes, rows.views, rows.name_vectors)
        logits = ((count - 1) / count) ** COUNT_POWERS[:, None, None] * predictor.logits(rows.features[draw.queries])
        confidence, answers = logits.softmax(2).max(2)
        gaps += (confidence - (answers == rows.labels[draw.queries]).float()).mean(1)
    return rounded(COUNT_POWERS[gaps.abs().argmin()])


if __name__ == "__main__":
    jhmdb = load_jhmdb()
    pprint(vars(fit_video_defaults([with_classes(jhmdb, half) for half in HALVES], load_synthetic())), sort_dicts=False)
