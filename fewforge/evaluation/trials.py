"""One row of an experiment: a method, and how it departs from the experiment's common settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewforge.errors import InputError
from fewforge.methods import OWN_STAGE, check_method, is_published, make_method, stage_of
from fewforge.methods.base import Method
from fewforge.utils.plugins import CONFIG_SUFFIXES, Spec, is_plugin


@dataclass
class Trial:
    """
    Args:
        method: A method's name, class path or YAML file. With a `generator`, any name for the row.
        variant: What an ablation changes.
        generator: The `class_path` and `init_args` of your own generator or method.
        stage: The folder of a trained generator to use in place of the usual one.
        captions: How many captions of each image to use.
        pruned: Whether ProtoGAN keeps the better half of what it generates.
        text_weight: Eq. 10's lambda, if not the experiment's.
    """

    method: str
    variant: str | None = None
    shots: list[int] | None = None
    ways: list[int | None] | None = None
    generator: str | dict[str, Any] | None = None
    stage: str | None = None
    captions: int | None = None
    pruned: bool = True
    text_weight: float | None = None

    @property
    def spec(self) -> Spec:
        return self.generator or self.method

    @property
    def name(self) -> str:
        """What the row is called in the results."""
        if self.generator or not is_plugin(self.method):
            return self.method
        return Path(self.method).stem if self.method.endswith(CONFIG_SUFFIXES) else self.method.rpartition(".")[2]

    @property
    def settings(self) -> dict[str, Any]:
        """What the row offers its method."""
        return {"pruned": self.pruned} | ({} if self.text_weight is None else {"text_weight": self.text_weight})

    def folders(self, generators: Mapping[str, str]) -> dict[str, str]:
        """The folders of the trained stages that this row may use, among the experiment's `generators`."""
        name = stage_of(self.spec) or OWN_STAGE
        usable = {key: folder for key, folder in generators.items() if key == name or not is_published(self.spec)}
        return usable | ({name: self.stage} if self.stage else {})

    def check(self, generators: Mapping[str, str]) -> None:
        check_method(self.spec, self.folders(generators))
        if self.captions is not None and self.captions < 1:
            raise InputError("captions must be at least 1.")

    def build(self, generators: Mapping[str, Any], in_episodes: bool, seed: int, **offered: Any) -> Method:
        """`generators` holds the networks in `folders`."""
        return make_method(self.spec, generators, seed, in_episodes, **offered | self.settings)
