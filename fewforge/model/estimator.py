"""A `Classifier`'s settings and state, as scikit-learn expects them, and the fit that follows from them."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Self, TypeVar, cast

import torch

from fewforge.backbones import AUTO_BACKBONE, needs_trained_network
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.own import as_setting, backbone_name
from fewforge.errors import InputError, name_some
from fewforge.methods import is_published, make_method
from fewforge.methods.base import Method
from fewforge.model.contents import Contents
from fewforge.model.encoders import Encoders
from fewforge.model.predictor import Predictor
from fewforge.utils.devices import best_device, using_device

Call = TypeVar("Call", bound=Callable[..., Any])


def on_own_device(call: Call) -> Call:
    """Networks that open during the call open on the model's device."""

    @wraps(call)
    def placed(self: "Estimator", *arguments: Any, **keywords: Any) -> Any:
        with using_device(self.device):
            return call(self, *arguments, **keywords)

    return cast(Call, placed)


class Estimator:
    """The predictor is fitted on first need, and dropped whenever the contents or the settings change."""

    def __init__(
        self,
        backbone: Any = AUTO_BACKBONE,
        method: Any = "auto",
        seed: int = 0,
        *,
        device: str | torch.device | None = None,
    ) -> None:
        self.backbone, self.method, self.seed, self.device = backbone, method, seed, device
        self._contents: Contents | None = None
        self._learned: Method | None = None

    @property
    def contents(self) -> Contents:
        """Made on first need, as scikit-learn wants the settings unread until then."""
        if self._contents is None:
            self._contents = Contents(Encoders.named(backbone_name(self.backbone)))
        return self._contents

    @contents.setter
    def contents(self, contents: Contents) -> None:
        self._contents = contents

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"backbone": self.backbone, "method": self.method, "seed": self.seed, "device": self.device}

    def set_params(self, **params: Any) -> Self:
        """Change settings. A model that has features keeps its backbone, but one without a backbone may get one."""
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"Classifier has no setting {name_some(unknown)}.")
        if self._contents is None:
            vars(self).update(params)
            return self
        with using_device(params.get("device", self.device)):
            encoders = self.contents.encoders
            if "backbone" in params and (params["backbone"] != self.backbone or encoders.is_undecided):
                encoders.change_backbone(backbone_name(params["backbone"]))
            if "device" in params:
                encoders.move_to(best_device())
        if params.keys() & {"method", "seed"}:
            self._learned = None
        vars(self).update(params)
        return self._changed() if params.keys() - {"device"} else self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no pretrained weights and no rehearsal, which both come back on need."""
        if self._contents is None:
            return dict(vars(self))
        encoders = self.contents.encoders
        if encoders.recipe and not needs_trained_network(encoders.recipe):
            encoders = replace(encoders, opened=None)
        return vars(self) | {"_contents": replace(self.contents, encoders=encoders), "_learned": None}

    def __sklearn_clone__(self) -> Self:
        """A copy without the examples. Base classes stay, as in `fit`."""
        twin = type(self)(**self.get_params())
        if self._contents is not None:
            twin.contents, twin._learned = self._untaught(), self._learned
        return twin

    def __sklearn_tags__(self) -> Any:
        from fewforge.model.scikit_learn import tags

        return tags()

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.contents.classes)

    @on_own_device
    def _untaught(self) -> Contents:
        """What stays when the model starts afresh."""
        contents = self.contents
        is_bound = contents.base is not None or contents.encoders.trained_networks
        name = AUTO_BACKBONE if self.backbone == AUTO_BACKBONE else contents.encoders.backbone
        encoders = replace(contents.encoders) if is_bound else Encoders.named(name)
        kept = {"encoders": encoders, "generators": dict(contents.generators)}
        return replace(contents, examples=None, descriptions={}, predictor=None, **kept)  # type: ignore[arg-type]

    def _changed(self) -> Self:
        self.contents.predictor = None
        self.backbone = self.backbone or as_setting(self.contents.encoders.backbone)  # A feature file may name one.
        return self

    def _learn(self) -> Method:
        method = make_method(self.method, self.contents.generators, self.seed, **self.contents.method_settings)
        if self.contents.base is not None:
            method.learn_base(self.contents.as_taught(self.contents.base))
        return method

    def _predictor(self) -> Predictor:
        self.contents.predictor = self.contents.predictor or self._fit()
        return self.contents.predictor

    @on_own_device
    def _fit(self) -> Predictor:
        contents = self.contents
        if not (classes := contents.classes):
            from fewforge.model.scikit_learn import NotFittedError

            raise NotFittedError("The model has no classes yet. Call `teach` first.")
        self._learned = self._learned or self._learn()
        seen, shots = (rows and contents.as_taught(rows) for rows in contents.answerable())
        views, names = contents.encoders.views, {}
        if sum(len(rows.classes) for rows in (seen, shots) if rows) < len(classes):
            names = name_vectors(views, classes, contents.descriptions, needed=classes)
        elif not is_published(self.method):
            names = name_vectors(views, classes, contents.descriptions)
        return Predictor.fit(self._learned, shots, seen, classes, views, names)
