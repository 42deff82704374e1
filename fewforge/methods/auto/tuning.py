"""The weights of the views and the names for the task at hand, and whether it gains from copies."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, widths_of
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.motion import count_factor, lone_scale, with_evidence, with_scenes
from fewforge.methods.auto.names import DOUBT_HELD_OUT, TRUST_LEVELS, NameScores, posterior_trust, trust_alone
from fewforge.methods.auto.regression import Kernel, count_offsets, errors_beside_names
from fewforge.methods.auto.space import ROWS_FOR_STATISTICS, mean_distances, squared_distances, unit_views
from fewforge.methods.look_alikes import balanced_weights, look_alike_groups

# Nearly linear, since the mean squared distance is 1. Smaller values of either gain little, and strain float32.
SHARPNESS, RIDGE = 0.1, 0.002
# With nothing to hold out, a nearly linear fit would follow the noise of single examples.
ONE_SHOT_RIDGE = 0.1
USUAL_CLASSES, CLASS_POWER = 10, 0.4
# Beyond the range of the ten sets, a view's relative spread counts no further.
LARGEST_LOG_SPREAD = 0.5
MOST_CLASSES = 40
MOST_ROWS = 400
STEPS = 8
TOLERANCE = 1e-3
LARGEST_MOVE = 2.5  # In standard deviations.
# The examples fit factors on the scale, the sharpness, the ridge and each view. Their logarithms have normal priors
# with these standard deviations. The sharpness and the ridge may only grow.
DEVIATIONS, VIEW_DEVIATION = (1.0, 1.0, 2.0), 0.75
MAY_SHRINK = (True, False, False)
# Choices among held-out errors are each judged at these multiples of the default scale.
SCALE_FACTORS = torch.tensor([0.3, 0.5, 0.7, 1.0, 1.4, 2.0])


@dataclass(frozen=True)
class Tuned:
    """(V,) weights of the views, the kernel, the trust in the names, and the scale that suits them."""

    view_weights: Tensor
    kernel: Kernel
    trust: float
    scale: float


class HeldOutLoss:
    """The cross-entropy of examples that are each held out with their look-alikes. Every class counts alike."""

    def __init__(self, examples: FeatureSet, defaults: Defaults) -> None:
        self.labels, self.groups = examples.labels, look_alike_groups(examples)
        self.members, self.default_scale = F.one_hot(self.labels).float(), defaults.scale
        together = (self.groups[:, None] == self.groups).float() @ self.members
        kept = examples.counts - together
        # Offsets for the counts that are left would give away which class the held-out example is of.
        self.absent, self.offsets = kept == 0, count_offsets(examples.counts, defaults)
        self.tested = ~self.absent[torch.arange(len(examples)), self.labels]
        self.weights = balanced_weights(self.labels, self.groups, self.tested)

    def __call__(self, errors: Tensor, scale: Tensor | float) -> Tensor:
        """`errors` holds the (N, C) one-hot labels less the held-out scores."""
        logits = (scale * (self.members - errors + self.offsets)).masked_fill(self.absent, -torch.inf)
        losses = F.cross_entropy(logits[self.tested], self.labels[self.tested], reduction="none")
        return losses @ self.weights[self.tested]

    def evidence(self, errors: Tensor) -> Tensor:
        """The log-likelihood of the errors, whatever their scale."""
        return torch.stack([-self(errors, scale) for scale in self.default_scale * SCALE_FACTORS]).logsumexp(0)


def class_factor(classes: int, power: float = CLASS_POWER) -> float:
    """Among more classes a lone example's score is smaller, so the scale grows. Trusted names keep their size."""
    return (min(classes, MOST_CLASSES) / USUAL_CLASSES) ** power


def prior_view_weights(names: list[str], distances: Tensor, defaults: Defaults, trust: Tensor | float) -> Tensor:
    """(..., V) weights for views whose examples lie at (..., V) mean squared distances, at (...) trust in the names."""
    known = torch.tensor([name in defaults.usual_distances for name in names])
    usual = torch.tensor([defaults.usual_distances.get(name, 1.0) for name in names])
    spreads = (distances / usual).log() * known
    spreads = (spreads - spreads.sum(-1, keepdim=True) / known.sum().clamp(min=1)) * known
    weights = torch.stack([torch.as_tensor(defaults.view_weights.get(name, 1.0)) for name in names])
    weights = weights * (defaults.spread_power * spreads.clamp(-LARGEST_LOG_SPREAD, LARGEST_LOG_SPREAD)).exp()
    return with_scenes(weights, names, distances, trust, defaults.motion) if defaults.motion else weights


@torch.inference_mode(False)
def tune(examples: FeatureSet, names: NameScores, defaults: Defaults) -> Tuned:
    """The defaults, each moved by the factor that best predicts held-out examples, if any can be held out."""
    widths, trust = widths_of(examples.views), trust_alone(examples, names)
    spreads = mean_distances(unit_views(examples.thinned(ROWS_FOR_STATISTICS).features, widths))
    view_names = [view.name for view in examples.views]
    prior = prior_view_weights(view_names, spreads, defaults, trust)
    if defaults.motion and not examples.group_numbers.any():
        # All are ranges of one video. Every class then has the same scene, so they can still show which views matter.
        examples = replace(examples, groups=None)
    classes = examples.counts.argsort(descending=True, stable=True)[:MOST_CLASSES].sort().values
    sample = examples.take(_sample_rows(examples, classes))
    if len(classes) < 2 or not (loss := HeldOutLoss(sample, defaults)).tested.any():
        ways, kernel = len(examples.classes), Kernel(defaults.one_shot_sharpness, ONE_SHOT_RIDGE)
        if defaults.motion:
            factor = class_factor(ways, defaults.motion.class_power)
            return Tuned(prior, kernel, trust, float(lone_scale(prior, view_names, trust, factor, defaults)))
        scale = (1 - trust) * defaults.one_shot_scale * class_factor(ways) + trust * defaults.named_one_shot_scale
        return Tuned(prior, kernel, trust, scale)

    views = [view - view.mean(0) for view in unit_views(sample.features, widths)]
    distances = torch.stack([squared_distances(view, view) for view in views], 2) / spreads
    name_scores = defaults.name_weight * names(sample.features)[:, classes]

    def gram_of(weights: Tensor, sharpness: Tensor | float = 1.0, ridge: Tensor | float = 1.0) -> Tensor:
        kernel = (-SHARPNESS * sharpness * (distances @ weights) / weights.sum()).exp()
        return kernel + RIDGE * ridge * torch.eye(len(kernel))

    def evidence_for(weights: Tensor) -> Tensor:
        return loss.evidence(errors_beside_names(gram_of(weights), loss.members, trust * name_scores, loss.groups))

    if defaults.motion:
        prior = with_evidence(prior, view_names, evidence_for)

    def gram(factors: Tensor) -> Tensor:
        _, sharpness, ridge = factors[: len(DEVIATIONS)]
        return gram_of(prior * factors[len(DEVIATIONS) :], sharpness, ridge)

    def misfit(factors: Tensor) -> Tensor:
        errors = errors_beside_names(gram(factors), loss.members, trust * name_scores, loss.groups)
        return loss(errors, defaults.scale * factors[0])

    factors = _most_probable(misfit, len(views))
    # Names that fail alone may still help once the regression has taken out their biases. That shows only in
    # held-out examples, which say nothing about the name of a class that has none.
    if name_scores.any() and loss.tested.all() and len(classes) == len(examples.classes):
        plain, named = (
            errors_beside_names(gram(factors), loss.members, own * name_scores, loss.groups) for own in (0, 1)
        )
        evidence = torch.stack([loss.evidence(plain.lerp(named, level)) for level in TRUST_LEVELS])
        trust = max(trust, posterior_trust(evidence, DOUBT_HELD_OUT))
    scale, sharpness, ridge = factors[: len(DEVIATIONS)].tolist()
    if defaults.motion:
        scale *= count_factor(len(examples) / len(examples.classes), defaults.motion.count_power)
    kernel = Kernel(SHARPNESS * sharpness, RIDGE * ridge)
    return Tuned(prior * factors[len(DEVIATIONS) :], kernel, trust, defaults.scale * scale)


def _sample_rows(examples: FeatureSet, classes: Tensor) -> Tensor:
    each = MOST_ROWS // len(classes) if len(examples) > MOST_ROWS else MOST_ROWS
    own_rows = (examples.rows_by_class[index] for index in classes.tolist())
    return torch.cat([own[torch.linspace(0, len(own) - 1, min(each, len(own))).long()] for own in own_rows])


def _most_probable(misfit: Callable[[Tensor], Tensor], views: int) -> Tensor:
    """The factors that minimise a negative log-likelihood under log-normal priors around 1."""
    from scipy.optimize import minimize

    deviations = torch.tensor([*DEVIATIONS, *[VIEW_DEVIATION] * views])

    def value_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        standardised = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        value = misfit((standardised * deviations).exp()) + standardised.square().sum() / 2
        return value.item(), torch.autograd.grad(value, standardised)[0].double().numpy()

    bounds = [(-LARGEST_MOVE * may_shrink, LARGEST_MOVE) for may_shrink in (*MAY_SHRINK, *[True] * views)]
    options = {"maxiter": STEPS, "maxfun": 2 * STEPS, "ftol": TOLERANCE}
    with torch.enable_grad():
        best = minimize(value_and_slope, np.zeros(len(deviations)), jac=True, bounds=bounds, options=options).x
    return (torch.from_numpy(best).float() * deviations).exp()
