"""The weights of the views and the names for the task at hand, or for each of many episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.distances import ViewDistances
from fewforge.methods.auto.held_out import HeldOutLoss
from fewforge.methods.auto.motion import count_factor, lone_scale, with_evidence, with_scenes
from fewforge.methods.auto.names import DOUBT_HELD_OUT, TRUST_LEVELS, NameScores, posterior_trust, trusts_alone
from fewforge.methods.auto.optimiser import most_probable
from fewforge.methods.auto.regression import Kernel, errors_beside_names
from fewforge.methods.auto.space import ROWS_FOR_STATISTICS
from fewforge.methods.look_alikes import LookAlikes

# Nearly linear, since the mean squared distance is 1. Smaller values of either gain little, and strain float32.
SHARPNESS, RIDGE = 0.1, 0.002
# With nothing to hold out, a nearly linear fit would follow the noise of single examples.
ONE_SHOT_RIDGE = 0.1
USUAL_CLASSES, CLASS_POWER = 10, 0.4
# Beyond the range of the ten sets, a view's relative spread counts no further.
LARGEST_LOG_SPREAD = 0.5
MOST_CLASSES = 40
MOST_ROWS = 400
LARGEST_MOVE = 2.5  # In standard deviations.
# The examples fit factors on the scale, the sharpness, the ridge and each view. Their logarithms have normal priors
# with these standard deviations. The sharpness and the ridge may only grow.
DEVIATIONS, VIEW_DEVIATION = (1.0, 1.0, 2.0), 0.75
MAY_SHRINK = (True, False, False)
# How the held-out loss usually curves in each of those, per unit of loss. Measured on stored birds, flowers and clips.
CURVATURES, VIEW_CURVATURE = (1.0, 0.02, 0.1), 0.1
# Few examples cannot pull the factors far from their priors, so the optimiser arrives sooner.
STEPS, STEPS_FOR_FEW, FEW_ROWS = 5, 3, 32
# The views of clips differ more from task to task, and their weights take longer to settle.
FURTHER_STEPS_FOR_CLIPS = 3


@dataclass(frozen=True)
class Tuned:
    """(V,) weights of the views, the kernel, the trust in the names, and the scale that suits them."""

    view_weights: Tensor
    kernel: Kernel
    trust: float
    scale: float


class Tunings(NamedTuple):
    """`Tuned` for each of E episodes: (E, V) weights, and (E,) of the others."""

    view_weights: Tensor
    sharpness: Tensor
    ridge: Tensor
    trust: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Draws:
    """E episodes of S examples from one pool.

    Attributes:
        layout: S rows with the labels and the views that every episode has.
        rows: (E, S) of the pool.
        spreads: (E, V) the mean squared distance between an episode's examples in each view.
        names_at: From (A,) positions in the layout to their (E, A, C) `centred_names`.
    """

    layout: FeatureSet
    rows: Tensor
    spreads: Tensor
    names_at: Callable[[Tensor], Tensor]
    distances: ViewDistances
    look_alikes: LookAlikes


class Sample:
    """The examples of the largest classes in each of the draws, and what they say when held out."""

    def __init__(self, draws: Draws, defaults: Defaults) -> None:
        layout = draws.layout
        classes = layout.counts.argsort(descending=True, stable=True)[:MOST_CLASSES].sort().values
        positions = _sample_rows(layout, classes)
        rows, labels = draws.rows[:, positions], layout.labels[positions].unique(return_inverse=True)[1]
        given = draws.look_alikes.given(rows)
        if defaults.motion:
            # If all are ranges of one video, every class has the same scene, so they still show which views matter.
            one_video = (draws.look_alikes.given(draws.rows) == 0).all(1, keepdim=True)
            given = torch.where(one_video, torch.arange(len(labels)), given)
        self.loss = HeldOutLoss(labels, draws.look_alikes.groups(rows, labels, given), defaults)
        self.distances, self.spreads = draws.distances.among(rows), draws.spreads.clone()
        self.names = defaults.name_weight * draws.names_at(positions)[:, :, classes]

    def errors(self, weights: Tensor, sharpness: Tensor, ridge: Tensor, trust: Tensor) -> Tensor:
        """(..., E, S, C) held-out errors under (E, V) weights of the views, an (E,) kernel and (..., E) trust."""
        exponents = -sharpness[:, None] * weights / weights.sum(1, keepdim=True) / self.spreads
        kernel = (exponents[:, None] @ self.distances.flatten(2)).exp().view_as(self.distances[:, 0])
        gram = torch.addcmul(kernel, ridge[:, None, None], torch.eye(kernel.shape[1]))
        return errors_beside_names(gram, self.loss.members, trust[..., None, None] * self.names, self.loss.groups)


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


def tune(examples: FeatureSet, names: NameScores, defaults: Defaults) -> Tuned:
    """The defaults, each moved by the factor that best predicts held-out examples, if any can be held out."""
    distances, rows = ViewDistances(examples), torch.arange(len(examples))[None]
    spreads = distances.spreads(examples.thinned_rows(ROWS_FOR_STATISTICS)[None])
    draws = Draws(
        examples, rows, spreads, lambda at: names(examples.features[at])[None], distances, LookAlikes(examples)
    )
    view_weights, *others = tune_draws(draws, defaults)
    sharpness, ridge, trust, scale = map(float, others)
    return Tuned(view_weights[0], Kernel(sharpness, ridge), trust, scale)


@torch.inference_mode(False)
def tune_draws(draws: Draws, defaults: Defaults) -> Tunings:
    """`tune` for each episode on its own."""
    lone, layout = _without_holding_out(draws, defaults), draws.layout
    if len(layout.classes) < 2 or layout.counts.max() < 2:
        return lone
    sample = Sample(draws, defaults)
    if not (tested := sample.loss.tested.any(1)).any():
        return lone
    tuned = _most_probable(sample, lone, [view.name for view in layout.views], defaults)
    if sample.names.any() and len(layout.classes) <= MOST_CLASSES:
        tuned = tuned._replace(trust=tuned.trust.maximum(_trust_beside_regression(sample, tuned)))
    if defaults.motion:
        factor = count_factor(len(layout) / len(layout.classes), defaults.motion.count_power)
        tuned = tuned._replace(scale=factor * tuned.scale)
    view_weights = torch.where(tested[:, None], tuned.view_weights, lone.view_weights)
    return Tunings(view_weights, *(torch.where(tested, *pair) for pair in zip(tuned[1:], lone[1:], strict=True)))


def _without_holding_out(draws: Draws, defaults: Defaults) -> Tunings:
    view_names, ways = [view.name for view in draws.layout.views], len(draws.layout.classes)
    trust = trusts_alone(draws.layout, draws.names_at)
    weights = prior_view_weights(view_names, draws.spreads, defaults, trust)
    if defaults.motion:
        scale = lone_scale(weights, view_names, trust, class_factor(ways, defaults.motion.class_power), defaults)
    else:
        scale = (1 - trust) * defaults.one_shot_scale * class_factor(ways) + trust * defaults.named_one_shot_scale
    sharpness, ridge = (torch.full_like(trust, value) for value in (defaults.one_shot_sharpness, ONE_SHOT_RIDGE))
    return Tunings(weights, sharpness, ridge, trust, scale)


def _most_probable(sample: Sample, start: Tunings, view_names: list[str], defaults: Defaults) -> Tunings:
    """The weights, kernel and scale that minimise the held-out loss under log-normal priors."""
    prior, trust, views = start.view_weights, start.trust, len(view_names)
    if defaults.motion:
        usual = torch.full_like(trust, SHARPNESS), torch.full_like(trust, RIDGE), trust
        prior = with_evidence(prior, view_names, lambda weights: sample.loss.evidence(sample.errors(weights, *usual)))
    deviations = torch.tensor([*DEVIATIONS, *[VIEW_DEVIATION] * views])
    centres = torch.cat([torch.tensor([defaults.scale, SHARPNESS, RIDGE]).expand(len(prior), -1), prior], 1)

    def at(standardised: Tensor) -> Tunings:
        first, weights = (centres * (standardised * deviations).exp()).split([len(DEVIATIONS), views], 1)
        scale, sharpness, ridge = first.unbind(1)
        return Tunings(weights, sharpness, ridge, trust, scale)

    def misfit(standardised: Tensor) -> Tensor:
        own = at(standardised)
        return sample.loss(sample.errors(own.view_weights, own.sharpness, own.ridge, trust), own.scale)

    highest = torch.full_like(deviations, LARGEST_MOVE)
    lowest = -highest * torch.tensor([*MAY_SHRINK, *[True] * views])
    curvatures = torch.tensor([*CURVATURES, *[VIEW_CURVATURE] * views])
    steps = STEPS if len(sample.loss.members) > FEW_ROWS else STEPS_FOR_FEW
    steps += FURTHER_STEPS_FOR_CLIPS if defaults.motion else 0
    return at(most_probable(misfit, torch.zeros_like(centres), (lowest, highest), curvatures, steps))


def _trust_beside_regression(sample: Sample, tuned: Tunings) -> Tensor:
    """(E,) Names that fail alone may still help once the regression has taken out their biases.

    That shows only in held-out examples, which say nothing about the name of a class that has none.
    """
    plain, named = sample.errors(tuned.view_weights, tuned.sharpness, tuned.ridge, torch.tensor([[0.0], [1.0]]))
    plain, named = (errors.mT.contiguous().mT for errors in (plain, named))
    evidence = sample.loss.evidence(plain.lerp(named, TRUST_LEVELS[:, None, None, None]))
    return posterior_trust(evidence.T, DOUBT_HELD_OUT) * (sample.names.flatten(1).any(1) & sample.loss.tested.all(1))


def _sample_rows(examples: FeatureSet, classes: Tensor) -> Tensor:
    each = MOST_ROWS // len(classes) if len(examples) > MOST_ROWS else MOST_ROWS
    own_rows = (examples.rows_by_class[index] for index in classes.tolist())
    return torch.cat(
        [own if len(own) <= each else own[torch.linspace(0, len(own) - 1, each).long()] for own in own_rows]
    )
