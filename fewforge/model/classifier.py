"""The model that users teach, save and ask."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from fewforge.backbones import DEFAULT_BACKBONE, Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.text import HASHED, SENTENCE_ENCODER, encode_captions, text_revision
from fewforge.errors import InputError, name_some
from fewforge.features import HUB_NAME, FeatureSet, Label, caption_mean, check_same_encoder
from fewforge.media.folders import Item, source_groups
from fewforge.methods import GENERATOR_OF, make_method
from fewforge.methods.base import Method
from fewforge.model.calibration import CrossValidation, Texts, fit_predictor
from fewforge.model.examples import anonymous, merged, plain_labels, without
from fewforge.model.inputs import read_captions, read_inputs, to_features
from fewforge.model.predictor import Predictor
from fewforge.model.store import Locate, read_model, write_feature_set, write_model, write_tensors
from fewforge.utils.storage import save_network

log = logging.getLogger(__name__)

ROWS_PER_PASS = 2048


class Classifier:
    """Learns classes from a few examples each.

    `x` is always a list of paths or PIL images, images as arrays or tensors, or (N, D) feature rows.

    Args:
        backbone: A pretrained network's name or folder, or several joined by `+`. None takes feature rows only.
        method: `auto`, or one of the papers' methods.
    """

    def __init__(self, backbone: str | None = DEFAULT_BACKBONE, method: str = "auto", seed: int = 0) -> None:
        self.backbone, self.method, self.seed = backbone, method, seed
        self._network: Backbone | None = None
        self._generators: dict[str, Any] = {}
        self._text_encoder: tuple[str, str | None] | None = None
        self._base: FeatureSet | None = None
        self._keep_base = False
        self._learned: Method | None = None
        self._examples: FeatureSet | None = None
        self._descriptions: dict[Label, str] = {}
        self._fitted: tuple[Predictor, CrossValidation | None] | None = None

    def learn_base(self, x: Any, labels: Any, captions: Any = None, keep_classes: bool = True) -> Self:
        """Learn from related, well-filled classes, in closed form. This replaces any earlier base classes."""
        base = merged([self._read(x, labels, captions, is_base=True)])
        self._base, self._keep_base, self._learned, self._fitted = base, keep_classes, self._learn(base), None
        return self

    def teach(self, x: Any, labels: Any, captions: Any = None) -> Self:
        """Add examples of new or known classes. `captions` holds a text, a list of texts or None for each."""
        self._examples, self._fitted = merged([self._examples, self._read(x, labels, captions, is_base=False)]), None
        return self

    def fit(self, x: Any, labels: Any, captions: Any = None) -> Self:
        """Like `teach`, but starts afresh. Base classes stay."""
        self._examples, self._descriptions = None, {}
        return self.teach(x, labels, captions)

    def describe(self, descriptions: Mapping[Label, str]) -> Self:
        """Give classes a description, which may be empty. One without examples is then known by its words alone."""
        if descriptions and (self.backbone is None or self.network.text_reader is None):
            if unknown := [label for label in descriptions if label not in self._classes()]:
                raise InputError(
                    f"These classes have no examples: {name_some(unknown)}. Add some, or use an image-text backbone."
                )
            log.warning("The descriptions of %s are not used, as the backbone reads no text.", name_some(descriptions))
            return self
        plain_labels([*self._classes(), *descriptions])
        self._descriptions |= dict(zip(plain_labels(descriptions), descriptions.values(), strict=True))
        self._fitted = None
        return self

    def forget(self, labels: Any) -> Self:
        """Remove classes, with all their stored features."""
        if not (gone := set(plain_labels(labels))):
            return self
        if unknown := gone - {*self._classes(), *(self._base.classes if self._base else ())}:
            raise InputError(f"The model has no class {name_some(unknown)}. It has {name_some(self._classes(), 20)}.")
        if (base := without(self._base, gone)) is not self._base:
            self._base, self._learned = base, None
        self._examples, self._fitted = without(self._examples, gone), None
        self._descriptions = {label: text for label, text in self._descriptions.items() if label not in gone}
        return self

    def use_text_labels(self) -> Self:
        """Turn integer labels into strings, so that classes named by folders can join them."""
        if any(not isinstance(label, str) for label in self._classes()):
            self._base, self._examples = (
                merged([replace(rows, classes=list(map(str, rows.classes)))]) if rows else None
                for rows in (self._base, self._examples)
            )
            self._descriptions = {str(label): text for label, text in self._descriptions.items()}
            self._learned = self._fitted = None
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order, as in the columns of `predict_proba`."""
        return np.array(sorted(self._classes()))

    @property
    def cross_validation_(self) -> CrossValidation | None:
        """None if no class has two examples from different sources."""
        return self._fit()[1]

    def predict_proba(self, x: Any) -> np.ndarray:
        """(N, C) probabilities."""
        predictor = self._fit()[0]
        return torch.cat(
            [predictor.logits(part).double().softmax(1) for part in self.transform(x).split(ROWS_PER_PASS)]
        ).numpy()

    def predict(self, x: Any, reject: bool = False) -> np.ndarray:
        """(N,) labels. With `reject`, None stands for "none of these"."""
        predictor, features = self._fit()[0], self.transform(x)
        labels = self.classes_[
            torch.cat([predictor.logits(part).argmax(1) for part in features.split(ROWS_PER_PASS)]).numpy()
        ]
        return np.where(self.is_familiar(features), labels.astype(object), np.array(None)) if reject else labels

    def is_familiar(self, x: Any) -> np.ndarray:
        """(N,) false where the answer is "none of these"."""
        predictor = self._fit()[0]
        return torch.cat([predictor.familiar(part) for part in self.transform(x).split(ROWS_PER_PASS)]).numpy()

    def score(self, x: Any, labels: Any) -> float:
        """The share of right answers, from 0 to 1."""
        return float(
            np.mean([ours == true for ours, true in zip(self.predict(x).tolist(), plain_labels(labels), strict=True)])
        )

    def transform(self, x: Any) -> Tensor:
        """(N, D) features."""
        inputs = read_inputs(x)
        features = inputs if isinstance(inputs, Tensor) else to_features(inputs, self.network)
        if (width := self._width()) and features.shape[1] != width:
            raise InputError(f"The model takes features of width {width}, but these have width {features.shape[1]}.")
        return features

    def check_backbone(self, rows: FeatureSet) -> None:
        """Refuse stored features that another network made. An untaught model takes theirs, if it is a public one."""
        if HUB_NAME.fullmatch(rows.backbone) and self.backbone is None and self._width() is None:
            self.backbone = rows.backbone
        check_same_encoder(self._network.name if self._network else self.backbone, rows.backbone)

    @property
    def network(self) -> Backbone:
        if self.backbone is None:
            raise InputError(
                "This model has no backbone, so it takes features. Add one: teach --from MODEL --backbone NAME"
            )
        if self._network is None:
            self._network = Backbone(os.fspath(self.backbone))
        return self._network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's folder. It replaces an earlier model there, but nothing else."""
        predictor, checked = self._fit()

        def write_parts(file: Locate) -> dict[str, Any]:
            write_tensors(file("predictor"), predictor.tensors())
            for name, generator in self._generators.items():
                save_network(generator, file(name))
            return {
                "classes": sorted(self._classes()),
                "method": self.method,
                "seed": self.seed,
                "width": predictor.means.shape[1],
                "backbone": self._network.name if self._network else self.backbone,
                "networks": self._network.save(file) if self._network else None,
                "text_encoder": self._text_encoder,
                "descriptions": list(self._descriptions.items()),
                "generators": list(self._generators),
                "examples": write_feature_set(file("examples"), self._examples),
                "base": write_feature_set(file("base"), self._base),
                "keep_base": self._keep_base,
                "cross_validation": None if checked is None else vars(checked),
            }

        write_model(Path(path), write_parts)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model's folder. No code in it is run."""
        with read_model(Path(path)) as stored:
            entries = stored.manifest
            model = cls(entries["backbone"], entries["method"], entries["seed"])
            model._network = Backbone.load(entries["networks"], stored.file) if entries["networks"] else None
            model._text_encoder = tuple(entries["text_encoder"]) if entries["text_encoder"] else None
            model._descriptions, model._generators = dict(entries["descriptions"]), stored.generators()
            model._examples, model._base = stored.feature_set("examples"), stored.feature_set("base")
            model._keep_base = entries["keep_base"]
            checked = CrossValidation(**entries["cross_validation"]) if entries["cross_validation"] else None
            model._fitted = Predictor.from_tensors(load_file(stored.file("predictor"))), checked
            probe = torch.ones(1, model._fitted[0].means.shape[1])
            trial, _ = model.predict_proba(probe), model.is_familiar(probe)
            if (
                model.classes_.tolist() != entries["classes"]
                or trial.shape[1] != len(entries["classes"])
                or not np.isfinite(trial).all()
            ):
                raise ValueError("its classes and weights disagree")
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
        model = cls(backbone or (base.backbone if HUB_NAME.fullmatch(base.backbone) else None), method, seed)
        model._network = Backbone(backbone) if backbone else None
        if base.text_encoder == HASHED or HUB_NAME.fullmatch(base.text_encoder) or os.path.isdir(base.text_encoder):  # noqa: PTH112
            model._text_encoder = base.text_encoder, text_revision(base.text_encoder) if backbone else None
        model._generators, model._keep_base = generators, keep_classes
        if method != "auto" and base.text is not None:  # Their means are enough for a later switch to `auto`.
            base = replace(base, text=caption_mean(base.text)[:, None])
        model._base = anonymous(base)
        model._examples = merged([anonymous(shots)])
        return model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"backbone": self.backbone, "method": self.method, "seed": self.seed}

    def set_params(self, **params: Any) -> Self:
        """Change settings. A model that has features keeps its backbone, but one without a backbone may get one."""
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"Classifier has no setting {name_some(unknown)}.")
        if params.get("backbone", self.backbone) != self.backbone:
            if self.backbone is not None and (self._examples or self._base):
                raise InputError(
                    f"The model's features come from {self.backbone}. To change the backbone, teach a new model."
                )
            self._network = None
        vars(self).update(params)
        self._learned = self._fitted = None
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._classes())

    def _classes(self) -> list[Label]:
        """In the predictor's order: base classes, taught classes, and those with words alone."""
        groups = [
            self._base.classes if self._base and self._keep_base else (),
            self._examples.classes if self._examples else (),
        ]
        return list(dict.fromkeys([*groups[0], *groups[1], *self._descriptions]))

    def _width(self) -> int | None:
        if rows := self._examples or self._base:
            return rows.width
        return sum(self.network.widths) if self._descriptions else None

    def _read(self, x: Any, labels: Any, captions: Any, is_base: bool) -> FeatureSet:
        if isinstance(x, FeatureSet):
            rows = replace(x, features=self.transform(x.features))
            if rows.text is not None and self._text_encoder is None and rows.text_encoder:
                self._text_encoder = rows.text_encoder, None
            check_same_encoder(self._text_encoder and self._text_encoder[0], rows.text_encoder)
        else:
            inputs, labels = read_inputs(x), plain_labels(labels)
            if len(inputs) != len(labels):
                raise InputError(f"There are {len(inputs)} examples but {len(labels)} labels.")
            features = self.transform(inputs)
            text = read_captions(captions, len(labels), lambda texts: self._encode_captions(texts, is_base))
            groups = None if isinstance(inputs, Tensor) else source_groups([Item(x, "") for x in inputs])
            blocks = self._network.widths if self._network and sum(self._network.widths) == features.shape[1] else ()
            rows = FeatureSet.from_arrays(features, labels, text, groups=groups, blocks=blocks)
        plain_labels([*self._classes(), *rows.classes])
        if rows.text is not None and not is_base and not self._uses_captions():
            log.warning(
                "The captions are not used: the model has no image-text backbone, tcGAN or captioned base classes."
            )
        return anonymous(rows)

    def _uses_captions(self) -> bool:
        learned_from_text = self.method == "auto" and self._base is not None and self._base.text is not None
        return learned_from_text or GENERATOR_OF.get(self.method) == "tcgan" or self._reads_captions()

    def _reads_captions(self) -> bool:
        """Whether caption vectors lie in the space of the backbone's own features."""
        reader = self._network.text_reader if self._network else None
        return reader is not None and self._text_encoder is not None and self._text_encoder[0] == reader.name

    def _encode_captions(self, texts: list[list[str]], is_base: bool) -> Tensor | None:
        if self._text_encoder is None:
            reader = self._network.text_reader if self._network and not is_base else None
            if self._uses_captions() and not is_base:
                log.warning(
                    "The captions are not used: the model learned from stored text vectors, whose encoder it lacks."
                )
                return None
            if reader is None and not is_base:
                log.warning(
                    "The captions are not used: they need an image-text backbone, or base classes with captions."
                )
                return None
            self._text_encoder = (
                (reader.name, reader.revision) if reader else (SENTENCE_ENCODER, text_revision(SENTENCE_ENCODER))
            )
        return encode_captions(self._text_encoder[0], texts, self._text_encoder[1])

    def _learn(self, base: FeatureSet | None) -> Method:
        method = make_method(self.method, self._generators, self.seed)
        if base is not None:
            method.learn_base(replace(base, backbone=str(self.backbone)))
        return method

    def _fit(self) -> tuple[Predictor, CrossValidation | None]:
        if self._fitted is not None:
            return self._fitted
        classes = self._classes()
        if not classes:
            raise InputError("The model has no classes yet. Call `teach` first.")
        self._learned = self._learned or self._learn(self._base)
        seen, shots = self._base if self._keep_base else None, self._examples
        if seen and shots and (shared := set(seen.classes) & set(shots.classes)):
            more = without(shots, set(shots.classes) - shared)
            seen, shots = merged([seen, more]), without(shots, shared)
        classes = list(dict.fromkeys([*(seen.classes if seen else ()), *classes]))
        taught = sum(len(rows.classes) for rows in (seen, shots) if rows)

        texts = Texts(torch.zeros(len(classes), 0), 0, False)
        if self._network and (reader := self._network.text_reader):
            start = sum(self._network.widths[: self._network.encoders.index(reader)])
            names = name_vectors(reader, classes, self._descriptions, classes if taught < len(classes) else ())
            texts = Texts(names, start, self._reads_captions() and (self._base is None or self._base.text is None))
        with torch.inference_mode(False), torch.enable_grad():
            self._fitted = fit_predictor(
                self._learned, shots, seen, classes, texts, self._width() or 0, str(self.backbone)
            )
        return self._fitted
