"""How `auto` divides the weight between a clip's appearance and its motion.

Either may be all that matters: a fixed camera shows the same scene in every class, or different things that move
alike. So the balance has a far wider range than the weights of a picture's views.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fewforge.methods.auto.defaults import MOTION_VIEWS, Defaults, Motion

SCENE_VIEW = "xclip output"
# As shares of the usual distance. Nine in ten pairs of J-HMDB's actions lie above about the first, and clips of one
# kind of scene lie below the second.
VARIED_SHARE, ALIKE_SHARE = 0.75, 0.5
# The logarithms of the factors on the motion views that held-out examples compare, and their prior's deviation.
LOG_FACTORS, DEVIATION = torch.linspace(-6, 6, 9), 4.0
# The fewest examples per class that can be held out, and the number beyond which `count_power` has no more effect.
FEWEST, MANY = 2, 10


def is_motion(names: list[str]) -> Tensor:
    """(V,) 1 for each view of motion, and 0 for the others."""
    return torch.tensor([float(name in MOTION_VIEWS) for name in names])


def with_scenes(weights: Tensor, names: list[str], distances: Tensor, trust: Tensor | float, motion: Motion) -> Tensor:
    """The (..., V) weights, moved toward the `alike_weights` as far as the examples all look alike.

    Names that have the (...) `trust` show that appearance tells the classes apart all the same.
    """
    if SCENE_VIEW not in names:
        return weights
    share = distances[..., names.index(SCENE_VIEW)] / motion.usual_distance
    alike = ((VARIED_SHARE - share) / (VARIED_SHARE - ALIKE_SHARE)).clamp(0, 1) * (1 - trust)
    others = torch.stack([torch.as_tensor(motion.alike_weights.get(name, 1.0)) for name in names])
    return weights * (others / weights) ** alike[..., None]


def with_evidence(weights: Tensor, names: list[str], evidence: Callable[[Tensor], Tensor]) -> Tensor:
    """The posterior mean of the (E, V) weights over `LOG_FACTORS`. `evidence` gives their (E,) log-likelihoods."""
    if is_motion(names).all() or not is_motion(names).any():
        return weights
    candidates = weights * (LOG_FACTORS[:, None, None] * is_motion(names)).exp()
    candidates = candidates / candidates.sum(2, keepdim=True)
    likelihoods = torch.stack([evidence(candidate) for candidate in candidates])
    chances = (likelihoods - (LOG_FACTORS[:, None] / DEVIATION).square() / 2).softmax(0)
    return (chances[..., None] * candidates).sum(0)


def lone_scale(weights: Tensor, names: list[str], trust: Tensor | float, factor: float, defaults: Defaults) -> Tensor:
    """(...) the scale where nothing can be held out, for (..., V) weights and a `factor` on that of the names.

    The scores grow in line with the (...) trust in the names, so the scale's inverse does too.
    """
    assert defaults.motion
    share = weights @ is_motion(names) / weights.sum(-1)
    unnamed = (1 - share) * defaults.one_shot_scale + share * defaults.motion.one_shot_scale
    return 1 / ((1 - trust) / unnamed + trust / (factor * defaults.named_one_shot_scale))


def count_factor(per_class: float, power: float) -> float:
    return (min(max(per_class, FEWEST), MANY) / FEWEST) ** -power
