"""One row of an experiment: a method, and how it departs from the config's common settings."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from fewforge.errors import InputError
from fewforge.generators import FeatureGenerator
from fewforge.methods import GENERATOR_OF, check_method, make_method
from fewforge.methods.base import Method
from fewforge.methods.linear import Linear
from fewforge.methods.prototypes import Prototypes


@dataclass
class Trial:
    """
    Args:
        method: A method's name, or any name for your own `generator`.
        variant: What an ablation changes.
        generator: Your own generator. It feeds multimodal prototypes in episodes, and the linear layer in runs.
        stage: The folder of a trained generator to use in place of the usual one.
        captions: How many captions of each image to use.
        pruned: Whether ProtoGAN keeps the better half of what it generates.
    """

    method: str
    variant: str | None = None
    shots: list[int] | None = None
    ways: list[int | None] | None = None
    generator: FeatureGenerator | None = None
    stage: str | None = None
    captions: int | None = None
    pruned: bool = True

    def folders(self, generators: Mapping[str, str]) -> dict[str, str]:
        """The trained stages that this row needs."""
        name = GENERATOR_OF.get(self.method, "contrastive" if self.method == "auto" else None)
        folder = self.stage or generators.get(name or "")
        return {name: folder} if name and folder and self.generator is None else {}

    def check(self, generators: Mapping[str, str]) -> None:
        if self.generator is None:
            check_method(self.method, self.folders(generators))
        if self.captions is not None and self.captions < 1:
            raise InputError("captions must be at least 1.")

    def build(self, generators: Mapping[str, Any], generalized: bool, seed: int) -> Method:
        if self.generator is None:
            return make_method(self.method, generators, seed, self.pruned)
        return (Linear if generalized else Prototypes)(deepcopy(self.generator), seed=seed)
