"""All that a model has been taught, which is what its folder holds."""

from dataclasses import dataclass, field, replace
from typing import Any

from fewforge.features import FeatureSet, Label
from fewforge.model.encoders import Encoders
from fewforge.model.examples import digests_of, merged, without
from fewforge.model.predictor import Predictor


@dataclass
class Contents:
    """
    Attributes:
        keep_base: Whether the base classes are possible answers.
        generators: A pipeline's trained generators, under the names of their stages.
        method_settings: What a pipeline offered the method, such as the schedule of a linear layer.
        predictor: None until it has been fitted to the rest.
    """

    encoders: Encoders
    examples: FeatureSet | None = None
    base: FeatureSet | None = None
    keep_base: bool = False
    descriptions: dict[Label, str] = field(default_factory=dict)
    generators: dict[str, Any] = field(default_factory=dict)
    predictor: Predictor | None = None
    method_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def classes(self) -> list[Label]:
        """In the predictor's order: base classes, taught classes, and those with words alone."""
        seen = self.base.classes if self.base and self.keep_base else ()
        return list(dict.fromkeys([*seen, *(self.examples.classes if self.examples else ()), *self.descriptions]))

    @property
    def all_classes(self) -> list[Label]:
        """`classes`, and the base classes that are no possible answers."""
        return list(dict.fromkeys([*self.classes, *(self.base.classes if self.base else ())]))

    @property
    def digests(self) -> set[str]:
        return digests_of(self.examples, self.base)

    def answerable(self) -> tuple[FeatureSet | None, FeatureSet | None]:
        """The rows of the seen classes, with any further examples of them, and those of the other taught classes."""
        seen, shots = self.base if self.keep_base else None, self.examples
        if seen and shots and (shared := set(seen.classes) & set(shots.classes)):
            return merged([seen, without(shots, set(shots.classes) - shared)]), without(shots, shared)
        return seen, shots

    def as_taught(self, rows: FeatureSet) -> FeatureSet:
        """The rows with what the model knows of their origin."""
        encoders = self.encoders
        text_encoder = encoders.text_encoder[0] if encoders.text_encoder else ""
        origin = {"backbone": encoders.backbone or "", "text_encoder": text_encoder}
        return replace(rows, known_views=encoders.views, recipe=encoders.recipe, **origin)  # type: ignore[arg-type]
