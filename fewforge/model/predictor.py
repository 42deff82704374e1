"""Everything that a model needs to answer, and how it is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet, Label, View, joined, text_view
from fewforge.methods.auto.defaults import Defaults, defaults_for
from fewforge.methods.auto.names import NameScores
from fewforge.methods.auto.scores import KernelHead
from fewforge.methods.base import Head, Method
from fewforge.methods.look_alikes import balanced_weights, look_alike_groups
from fewforge.model.clip_familiarity import ClipFamiliarity
from fewforge.model.cross_validation import ROWS_PER_PASS, assign_folds, best_scale, held_out_logits
from fewforge.model.detector import Detector
from fewforge.model.estimate import HeldOut
from fewforge.model.familiarity import Familiarity

# The least cosine to a name that counts as known, where SigLIP misjudges known and unknown birds and flowers equally.
NAMES_ALONE_THRESHOLD = 0.1
# The same on J-HMDB's actions. X-CLIP's cosines to right and wrong names overlap far more, so this line is a weak one.
NAMES_ALONE_THRESHOLD_BY_FAMILY = {"xclip": 0.185}


@dataclass
class Predictor:
    """C classes, of which the first E have examples and the rest only a name.

    Attributes:
        head: Scores the E classes. None if there are fewer than two.
        scale: () the factor on the head's logits that best predicted the held-out examples.
        names: The cosines to the names of all classes.
        familiarity: A detector if one class has examples, and None if none has.
        held_out: How the examples fared. None in a predictor that comes from format version 1.
        order: (C,) the column of each class in sorted order.
        names_scale: () from the cosines to logits, for classes without examples.
        names_threshold: () the least cosine to the name of such a class that counts as known.
    """

    head: Head | None
    scale: Tensor
    names: NameScores
    familiarity: Familiarity | ClipFamiliarity | Detector | None
    held_out: HeldOut | None
    order: Tensor
    names_scale: Tensor = field(default_factory=lambda: torch.tensor(Defaults.names_alone_scale))
    names_threshold: Tensor = field(default_factory=lambda: torch.tensor(NAMES_ALONE_THRESHOLD))

    @classmethod
    def fit(
        cls,
        method: Method,
        shots: FeatureSet | None,
        seen: FeatureSet | None,
        classes: Sequence[Label],
        views: Sequence[View],
        name_vectors: dict[Label, Tensor],
    ) -> Self:
        """`classes` lists those of `seen`, then those of `shots`, then any without examples."""
        order = torch.tensor(sorted(range(len(classes)), key=classes.__getitem__))
        nothing = torch.empty(0, dtype=torch.long)
        names = NameScores.of(views, name_vectors, classes)
        predictor = cls(None, torch.ones(()), names, None, HeldOut(nothing, nothing, nothing.float(), nothing), order)
        family = found[1].family if (found := text_view(views)) else ""
        predictor.names_scale = torch.tensor(defaults_for(views).names_alone_scale)
        predictor.names_threshold = torch.tensor(NAMES_ALONE_THRESHOLD_BY_FAMILY.get(family, NAMES_ALONE_THRESHOLD))
        parts = [replace(part, name_vectors=name_vectors, known_views=tuple(views)) for part in (seen, shots) if part]
        if not parts:
            return predictor
        shots, seen = parts[-1], parts[0] if len(parts) > 1 else None
        examples = joined(seen, shots) if seen else shots
        _check_they_differ(examples)
        groups = look_alike_groups(examples)
        predictor.held_out = held_out = HeldOut(
            examples.labels, torch.full_like(groups, -1), torch.zeros(len(groups)), groups
        )
        if len(examples.classes) < 2:
            predictor.familiarity = Detector.fit(examples, groups)
            return predictor

        fold_of = assign_folds(examples, groups)
        logits = held_out_logits(method, shots, seen, fold_of)
        predictor.head = method.fit(shots, seen)
        if defaults_for(views).motion and isinstance(predictor.head, KernelHead):
            predictor.familiarity = ClipFamiliarity.fit(examples, groups, predictor.head)
        else:
            predictor.familiarity = Familiarity.fit(examples, groups)
        weights = balanced_weights(examples.labels, groups, fold_of >= 0)
        predictor.scale = best_scale(logits, examples.labels, weights, method.scale_deviation)
        for rows in (fold_of >= 0).nonzero()[:, 0].split(ROWS_PER_PASS):
            best = predictor._with_named_classes(logits[rows], examples.features[rows]).softmax(1).max(1)
            held_out.probabilities[rows], held_out.answers[rows] = best
        return predictor

    @property
    def taught_classes(self) -> int:
        return self.familiarity.classes if self.familiarity else 0

    def logits(self, features: Tensor) -> Tensor:
        """(N, D) to (N, C), with classes in sorted order."""
        logits = self.head.scores(features) if self.head else features.new_zeros(len(features), self.taught_classes)
        return self._with_named_classes(logits, features)[:, self.order]

    def probabilities(self, features: Tensor) -> Tensor:
        """(N, D) to (N, C) doubles. A lone class has no rival, so it gets a score that is one half at its threshold."""
        if len(self.order) > 1:
            return self.logits(features).double().softmax(1)
        if isinstance(self.familiarity, Detector):
            return self.familiarity.margins(features).double().sigmoid()[:, None]
        return (self.names_scale * (self.names(features) - self.names_threshold)).double().sigmoid()

    def familiar(self, features: Tensor) -> Tensor:
        """(N,) false for "none of these"."""
        return self.margins(features) >= 0

    def margins(self, features: Tensor) -> Tensor:
        """(N,) how far each row lies inside the line of "none of these"."""
        margins = self.names(features)[:, self.taught_classes :] - self.names_threshold
        if isinstance(self.familiarity, ClipFamiliarity):
            assert isinstance(self.head, KernelHead)
            margins = torch.cat([margins, self.familiarity.margins(features, self.head)[:, None]], 1)
        elif self.familiarity:
            margins = torch.cat([margins, self.familiarity.margins(features)[:, None]], 1)
        return margins.amax(1)

    def _with_named_classes(self, logits: Tensor, features: Tensor) -> Tensor:
        """The head's (N, E) logits to (N, C). Names decide between classes with and without examples."""
        logits, taught = self.scale * logits, self.taught_classes
        if taught == len(self.order):
            return logits
        named = self.names_scale * self.names(features)
        return torch.cat([logits.log_softmax(1) + named[:, :taught].logsumexp(1, keepdim=True), named[:, taught:]], 1)


def _check_they_differ(examples: FeatureSet) -> None:
    """A head could not tell any class from another, and "too few examples" would be the wrong thing to say."""
    if len(examples.classes) < 2 or not torch.equal(*examples.features.aminmax(dim=0)):
        return
    if examples.recipe is not None:
        raise InputError("All examples decode to the same picture, such as a blank one. Check what the files show.")
    cause = "the same features" if examples.features.any() else "features that are all zero"
    raise InputError(f"All examples have {cause}, so no class can be told from another. Check how they were made.")
