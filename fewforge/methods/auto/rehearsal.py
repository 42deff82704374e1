"""What `auto` learns from base classes. It chooses every setting on some of them, which it treats as novel."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from fewforge.backbones import needs_trained_network
from fewforge.fast.linear import fast_linear
from fewforge.features import HUB_NAME, FeatureSet, Label, caption_mean
from fewforge.generators.contrastive import ContrastiveGenerator
from fewforge.generators.gaussian import Gaussian
from fewforge.methods.auto.captions import Generate
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.folds import FOLDS, Fold, held_out_classes
from fewforge.methods.auto.space import Space, reduction
from fewforge.methods.auto.weights import Episode, balanced, class_terms, fit_weights
from fewforge.methods.auto.whitening import Choices, Whitening

SHRINKAGES = (3.0, 0.8, 0.2, 0.05)
FLOORS = (3.0, 0.5, 0.1, 0.02)
CAPTION_WEIGHTS = (0.0, 0.2, 0.4, 0.7, 1.0, 1.4, 2.0)
TRAINED_SHARES = (0.0, 0.5, 1.0)
# The shots of each fold's episodes, without and with seen classes among the answers. None mixes counts.
SHOTS = (1, 1, 1, 2, 5, 5, 12, None, None)
JOINT_SHOTS = (1, 1, 2, 5, None)
# One new class among hundreds must not swallow their queries.
LARGEST_OFFSET = 0.5
# The weights of `SCORES`, without and with the factor 1 / examples, where base classes are too few to hold any out.
USUAL_WEIGHTS = torch.tensor([[5.1, 0.0, 15.7, 0.0, 0.0], [5.5, 0.0, -6.9, 0.0, 0.0]])
# Measured on the validation classes of three encoders trained from scratch: their base classes collapse further than
# this, and their novel classes do best with this weight of captions and this share of the shrinkage.
MEMORISED_COLLAPSE = 0.65
MEMORISED_CAPTION_WEIGHT = 1.4
MEMORISED_SHRINKAGE = 0.25


class Rehearsal:
    """
    Args:
        views: The space of the weighted views, which the whitening follows.
        generator: A trained generator of features from captions, to weigh beside a ridge regression.

    Attributes:
        setting: The whitened space, with its kernel and its use of captions.
        weights: (terms, scores) when only novel classes are answers.
    """

    def __init__(
        self, base: FeatureSet, views: Space, defaults: Defaults, generator: ContrastiveGenerator | None
    ) -> None:
        self.views, self.defaults, self.generator = views, defaults, generator
        points = views(base.features)
        self.reduction = reduction(points)
        # The ridge regression reads only the mean of a row's captions, and every fold copies them.
        text = base.text if base.text is None or generator else caption_mean(base.text)[:, None]
        rows = replace(base.with_features(self._reduced(points)), text=text)
        whitening = Whitening(rows, self._generator_without(()))
        self.memorised = is_memorised(base, whitening.gaussian)
        held_out = (generator and generator.folds(base)) or held_out_classes(base)
        self.folds = [Fold(rows, held, self.memorised, self._generator_without(held)) for held in held_out]
        self.choices = self._choose() if self.folds else Choices()

        setting = whitening.setting(self.choices)
        projection = setting.space.projection if self.reduction is None else setting.space.projection @ self.reduction
        centre = views.centre + base.class_means(points).mean(0)
        self.setting = replace(setting, space=replace(views, centre=centre, projection=projection))
        self.weights = fit_weights(self._episodes(SHOTS, with_seen=False), USUAL_WEIGHTS)

    def class_weights(self, counts: Tensor, seen_classes: int = 0) -> Tensor:
        """The (C, scores) weights of classes with (C,) examples, of which the first are seen."""
        if not seen_classes:
            return class_terms(counts) @ self.weights
        weights = class_terms(counts, seen_classes) @ self._joint_weights
        if self.folds:  # The harmonic mean wants an offset of log(seen / novel classes), and the folds had their own.
            ratio = seen_classes / (len(counts) - seen_classes) / self.folds[0].seen_per_novel
            weights[seen_classes:, -1] += min(LARGEST_OFFSET, math.log(ratio))
        return weights

    @cached_property
    def _joint_weights(self) -> Tensor:
        """The weights when seen classes are answers too. These episodes cost more, so they wait until needed."""
        episodes = self._episodes(JOINT_SHOTS, with_seen=True)
        return balanced(episodes, fit_weights(episodes, torch.cat([self.weights, self.weights[:1]])))

    def _episodes(self, shots: Sequence[int | None], with_seen: bool) -> list[Episode]:
        shots = list(shots) * (FOLDS if len(self.folds) == 1 else 1)
        return [one for fold in self.folds for one in fold.episodes(self.choices, self.defaults, with_seen, shots)]

    def _choose(self) -> Choices:
        """The space, and then the weight of captions. Captions that do not help get none."""
        choices = self._best([Choices(shrinkage, floor) for shrinkage, floor in product(SHRINKAGES, FLOORS)])
        if all(fold.generated is not None for fold in self.folds):
            shares = TRAINED_SHARES if all(fold.whitening.generator for fold in self.folds) else (0.0,)
            pairs = product(CAPTION_WEIGHTS, shares)
            choices = self._best([replace(choices, caption_weight=w, trained_share=share) for w, share in pairs])
        if not self.memorised:
            return choices
        weight = (choices.caption_weight + MEMORISED_CAPTION_WEIGHT) / 2 if choices.caption_weight else 0.0
        return replace(choices, shrinkage=choices.shrinkage * MEMORISED_SHRINKAGE, caption_weight=weight)

    def _best(self, candidates: Sequence[Choices]) -> Choices:
        return max(candidates, key=lambda choices: sum(fold.merit(choices) for fold in self.folds))

    def _reduced(self, points: Tensor) -> Tensor:
        return points if self.reduction is None else fast_linear(points, self.reduction)

    def _generator_without(self, held: Collection[Label]) -> Generate | None:
        """The member of the trained generator that never saw the `held` classes."""
        if (generator := self.generator) is None or (member := generator.member_without(held)) is None:
            return None
        return lambda text: self._reduced(generator.embed(text, member) * self.views.gains)


def is_memorised(base: FeatureSet, gaussian: Gaussian) -> bool:
    """Whether the encoder was trained on all the base classes, which then look far easier than novel ones."""
    # A feature file of another program has no recipe, and then its backbone's name is all that there is to go by.
    is_pretrained = not needs_trained_network(base.recipe) if base.recipe else HUB_NAME.fullmatch(base.backbone)
    if base.validation is not None or is_pretrained:
        return False
    return gaussian.collapse > MEMORISED_COLLAPSE
