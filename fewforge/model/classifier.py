"""The model that users teach, save and ask."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones import DEFAULT_BACKBONE, Backbone, needs_trained_network
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import extract_features
from fewforge.backbones.text import HASHED, text_revision
from fewforge.errors import InputError, name_some
from fewforge.features import HUB_NAME, FeatureSet, Label, caption_mean
from fewforge.methods import make_method
from fewforge.methods.base import Method
from fewforge.model.contents import Contents
from fewforge.model.cross_validation import ROWS_PER_PASS
from fewforge.model.encoders import Encoders
from fewforge.model.estimate import CrossValidation
from fewforge.model.examples import anonymous, merged, updated, without
from fewforge.model.inputs import opened_inputs
from fewforge.model.labels import as_known, plain_labels
from fewforge.model.lessons import read_lesson
from fewforge.model.onnx_export import write_onnx
from fewforge.model.predictor import Predictor
from fewforge.model.store import read_model, write_model

log = logging.getLogger(__name__)


class Classifier:
    """Learns classes from a few examples each.

    `x` holds paths, bytes or open files of images and videos, PIL images, images as arrays or tensors, or (N, D)
    feature rows. To teach, it may also be a folder of class folders or a feature file, which bring their own labels.

    Args:
        backbone: A pretrained network's name or folder, or several joined by `+`. None takes feature rows only.
        method: `auto`, or one of the papers' methods.
    """

    def __init__(self, backbone: str | None = DEFAULT_BACKBONE, method: str = "auto", seed: int = 0) -> None:
        self.backbone, self.method, self.seed = backbone, method, seed
        self.contents = Contents(Encoders(backbone and os.fspath(backbone)))
        self._learned: Method | None = None

    def learn_base(self, x: Any, labels: Any = None, captions: Any = None, keep_classes: bool = True) -> Self:
        """Learn from related, well-filled classes, in closed form. This replaces any earlier base classes."""
        rows, _ = read_lesson(self.contents, self.method, x, labels, captions, None, is_base=True)
        self.contents.base, self.contents.keep_base = merged([rows]), keep_classes
        self._learned = self._learn()
        return self._changed()

    def teach(self, x: Any, labels: Any = None, captions: Any = None, groups: Any = None) -> Self:
        """Add examples of new or known classes. One that the model already has gets its new label.

        Args:
            captions: A text, a list of texts or None for each example.
            groups: A value for each example, equal for those that show the same thing.
        """
        rows, descriptions = read_lesson(self.contents, self.method, x, labels, captions, groups, is_base=False)
        if rows:
            self.contents.examples = updated(self.contents.examples, rows)
        return self.describe(descriptions)

    def fit(self, x: Any, labels: Any = None, captions: Any = None, groups: Any = None) -> Self:
        """Like `teach`, but starts afresh. Base classes stay."""
        self.contents.examples, self.contents.descriptions = None, {}
        if self.contents.base is None and not self.contents.encoders.trained_networks:
            self.contents.encoders = Encoders(self.contents.encoders.backbone)
        return self.teach(x, labels, captions, groups)

    def describe(self, descriptions: Mapping[Label, str]) -> Self:
        """Give classes a description, which may be empty. One without examples is then known by its words alone."""
        labels, encoders = as_known(plain_labels(descriptions), self.contents.classes), self.contents.encoders
        if labels and not encoders.views and encoders.backbone:
            encoders.take_on_network()
        if labels and not encoders.reads_text():
            if unknown := [label for label in labels if label not in self.contents.classes]:
                raise InputError(
                    f"These classes have no examples: {name_some(unknown)}. Add some, or use an image-text backbone."
                )
            log.warning("The descriptions of %s are not used, as the backbone reads no text.", name_some(labels))
        else:
            plain_labels([*self.contents.classes, *labels])
            self.contents.descriptions |= dict(zip(labels, descriptions.values(), strict=True))
        return self._changed()

    def forget(self, labels: Any) -> Self:
        """Remove classes, with all their stored features."""
        contents = self.contents
        known = [*contents.classes, *(contents.base.classes if contents.base else ())]
        if not (gone := set(as_known(plain_labels(labels), known))):
            return self
        if unknown := gone - set(known):
            raise InputError(f"The model has no class {name_some(unknown)}. It has {name_some(contents.classes, 20)}.")
        if (base := without(contents.base, gone)) is not contents.base:
            contents.base, self._learned = base, None
        contents.examples = without(contents.examples, gone)
        contents.descriptions = {label: text for label, text in contents.descriptions.items() if label not in gone}
        return self._changed()

    def use_text_labels(self) -> Self:
        """Turn integer labels into strings, so that classes named by folders can join them."""
        contents = self.contents
        if all(
            isinstance(label, str) for label in [*contents.classes, *(contents.base.classes if contents.base else ())]
        ):
            return self
        contents.base, contents.examples = (
            merged([replace(rows, classes=list(map(str, rows.classes)))]) if rows else None
            for rows in (contents.base, contents.examples)
        )
        contents.descriptions, self._learned = {str(label): text for label, text in contents.descriptions.items()}, None
        return self._changed()

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order, as in the columns of `predict_proba`."""
        return np.array(sorted(self.contents.classes))

    @property
    def cross_validation_(self) -> CrossValidation | None:
        """The estimate of the model's accuracy, or None if no class has two examples that do not look alike."""
        return estimate if (estimate := self.estimate()).count else None

    @property
    def untested_classes_(self) -> list[Label]:
        """The classes with at most one example, or only look-alikes. Their probabilities rest on defaults."""
        if (held_out := self._predictor().held_out) is None:
            return []
        tested = set(held_out.targets[held_out.answers >= 0].unique().tolist())
        return sorted(label for column, label in enumerate(self.contents.classes) if column not in tested)

    def estimate(self) -> CrossValidation:
        """Like `cross_validation_`, but also when all of its figures are None."""
        digests = [str(digest) for rows in self.contents.answerable() if rows for digest in rows.digests]  # type: ignore[union-attr]
        held_out = self._predictor().held_out or self._fit().held_out
        assert held_out is not None
        return CrossValidation(self.contents.classes, held_out, digests)

    def predict_proba(self, x: Any) -> np.ndarray:
        """(N, C) probabilities."""
        predictor, parts = self._predictor(), self.transform(x).split(ROWS_PER_PASS)
        return torch.cat([predictor.logits(part).double().softmax(1) for part in parts]).numpy()

    def predict(self, x: Any, reject: bool = False) -> np.ndarray:
        """(N,) labels. With `reject`, None stands for "none of these"."""
        predictor, features = self._predictor(), self.transform(x)
        columns = torch.cat([predictor.logits(part).argmax(1) for part in features.split(ROWS_PER_PASS)])
        labels = self.classes_[columns.numpy()]
        return np.where(self.is_familiar(features), labels.astype(object), np.array(None)) if reject else labels

    def is_familiar(self, x: Any) -> np.ndarray:
        """(N,) false where the answer is "none of these"."""
        predictor = self._predictor()
        return torch.cat([predictor.familiar(part) for part in self.transform(x).split(ROWS_PER_PASS)]).numpy()

    def score(self, x: Any, labels: Any) -> float:
        """The share of right answers, from 0 to 1. The label 7 matches the class "7"."""
        answers, truths = self.predict(x).tolist(), as_known(plain_labels(labels), self.contents.classes)
        if len(answers) != len(truths):
            raise InputError(f"There are {len(answers)} examples but {len(truths)} labels.")
        if unknown := sorted(set(truths) - set(self.contents.classes)):
            log.warning("The model has no class %s, so all answers for them are wrong.", name_some(unknown))
        return float(np.mean([answer == truth for answer, truth in zip(answers, truths, strict=True)]))

    def transform(self, x: Any, cache: bool = False) -> Tensor:
        """(N, D) features. With `cache`, those of files are looked up in the feature cache, and kept there."""
        with opened_inputs(x) as (inputs, lasting):
            features = (
                inputs
                if isinstance(inputs, Tensor)
                else extract_features(self.network, inputs, cache=cache and lasting)
            )
        self.contents.encoders.check_width(features.shape[1])
        return features

    @property
    def network(self) -> Backbone:
        return self.contents.encoders.network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's folder. It replaces an earlier model there, but nothing else."""
        if self.contents.classes or self.contents.base is None:
            self._predictor()
        write_model(Path(path), self.contents, self.method, self.seed)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write one file from a picture's bytes to probabilities, which runs with onnxruntime alone."""
        write_onnx(self, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], backbone: str | None = None) -> Self:
        """Read a model's folder. No code in it is run. `backbone` says where its networks are, if they have moved."""
        contents, method, seed = read_model(Path(path))
        if backbone not in (None, contents.encoders.backbone):
            contents.encoders.change_backbone(backbone and os.fspath(backbone))
        model = cls(contents.encoders.backbone, method, seed)
        model.contents = contents
        return model

    @classmethod
    def from_experiment(
        cls,
        method: str,
        generators: dict[str, Any],
        base: FeatureSet,
        shots: FeatureSet,
        keep_classes: bool,
        backbone: str | None,
        seed: int,
    ) -> Self:
        """A pipeline's model. `backbone` is None for a feature file, which may still name a public one."""
        encoders = Encoders(
            backbone and base.backbone, opened=Backbone(backbone, inner_layers=False) if backbone else None
        )
        encoders.take_on(base)
        if base.text_encoder == HASHED or HUB_NAME.fullmatch(base.text_encoder) or os.path.isdir(base.text_encoder):  # noqa: PTH112
            encoders.text_encoder = base.text_encoder, text_revision(base.text_encoder) if backbone else None
        if method != "auto" and base.text is not None:  # Their means are enough for a later switch to `auto`.
            base = replace(base, text=caption_mean(base.text)[:, None])
        model = cls(encoders.backbone, method, seed)
        model.contents = Contents(encoders, merged([anonymous(shots)]), anonymous(base), keep_classes, {}, generators)
        return model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"backbone": self.backbone, "method": self.method, "seed": self.seed}

    def set_params(self, **params: Any) -> Self:
        """Change settings. A model that has features keeps its backbone, but one without a backbone may get one."""
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"Classifier has no setting {name_some(unknown)}.")
        if params.get("backbone", self.backbone) != self.backbone:
            self.contents.encoders.change_backbone(params["backbone"] and os.fspath(params["backbone"]))
        if params.keys() & {"method", "seed"}:
            self._learned = None
        vars(self).update(params)
        return self._changed() if params else self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no pretrained weights and no rehearsal, which both come back on need."""
        encoders = self.contents.encoders
        if encoders.recipe and not needs_trained_network(encoders.recipe):
            encoders = replace(encoders, opened=None)
        return vars(self) | {"contents": replace(self.contents, encoders=encoders), "_learned": None}

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.contents.classes)

    def _changed(self) -> Self:
        self.contents.predictor = None
        self.backbone = self.backbone or self.contents.encoders.backbone  # A feature file may have named one.
        return self

    def _learn(self) -> Method:
        method = make_method(self.method, self.contents.generators, self.seed)
        if self.contents.base is not None:
            method.learn_base(self.contents.as_taught(self.contents.base))
        return method

    def _predictor(self) -> Predictor:
        self.contents.predictor = self.contents.predictor or self._fit()
        return self.contents.predictor

    def _fit(self) -> Predictor:
        contents = self.contents
        if not (classes := contents.classes):
            raise InputError("The model has no classes yet. Call `teach` first.")
        self._learned = self._learned or self._learn()
        seen, shots = (rows and contents.as_taught(rows) for rows in contents.answerable())
        views, names = contents.encoders.views, {}
        if sum(len(rows.classes) for rows in (seen, shots) if rows) < len(classes):
            names = name_vectors(views, classes, contents.descriptions, needed=classes)
        elif self.method == "auto":
            names = name_vectors(views, classes, contents.descriptions)
        return Predictor.fit(self._learned, shots, seen, classes, views, names)
