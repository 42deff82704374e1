"""The model that users teach, save and ask."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.encoding import read_windows
from fewforge.backbones.extraction import all_or_name, extract, extract_features
from fewforge.backbones.own import as_setting, backbone_name
from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, Label
from fewforge.media.folders import Item, as_item, clip
from fewforge.media.sampling import timeline_step
from fewforge.methods.base import Head
from fewforge.model.contents import Contents
from fewforge.model.cross_validation import ROWS_PER_PASS
from fewforge.model.editing import (
    checked_renames,
    named_examples,
    renamed,
    renamed_descriptions,
    without_examples,
)
from fewforge.model.estimate import CrossValidation
from fewforge.model.estimator import Estimator, on_own_device
from fewforge.model.examples import merged, updated, without
from fewforge.model.findings import Finding, find_faults
from fewforge.model.inputs import opened_inputs
from fewforge.model.labelled import read_labelled
from fewforge.model.labels import as_known, one_spelling_each, plain_labels
from fewforge.model.lessons import read_lesson
from fewforge.model.onnx_export import write_onnx
from fewforge.model.rules import Rule
from fewforge.model.store import read_model, write_model
from fewforge.model.suggestions import Pool
from fewforge.model.timeline import Segment, segments
from fewforge.utils.devices import using_device
from fewforge.utils.files import bytes_digest

log = logging.getLogger(__name__)


class Classifier(Estimator):
    """Learns classes from a few examples each.

    `x` holds paths, bytes or open files of images and videos, PIL images, images as arrays or tensors, what
    `fewforge.clip` returns, or (N, D) feature rows. To teach, it may also be a folder of class folders or a feature
    file, which bring their own labels.

    Args:
        backbone: A pretrained network's name or folder, or several joined by `+`. None takes feature rows only.
            `auto` takes the default for images or the one for video, as the first examples call for.
            Your own is given as a class path, a YAML file or an instance.
        method: `auto` or one of the papers' methods, or your own method or generator in the same forms.
        device: Where the networks run: `cpu`, `mps`, `cuda` or `cuda:N`. None takes the fastest at hand.
    """

    @on_own_device
    def learn_base(self, x: Any, labels: Any = None, captions: Any = None, keep_classes: bool = True) -> Self:
        """Learn from related, well-filled classes, in closed form. This replaces any earlier base classes."""
        rows, _ = read_lesson(self.contents, self.method, x, labels, captions, None, is_base=True)
        self.contents.base, self.contents.keep_base = merged([rows]), keep_classes
        self._learned = self._learn()
        return self._changed()

    @on_own_device
    def teach(
        self,
        x: Any,
        labels: Any = None,
        captions: Any = None,
        groups: Any = None,
        *,
        frame_folders: bool = False,
        annotations: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Add examples of new or known classes. One that the model already has gets its new label.

        Args:
            captions: A text, a list of texts or None for each example.
            groups: A value for each example, equal for those that show the same thing.
            frame_folders: Whether each folder of numbered frames below the folder `x` is one clip.
            annotations: A table of labelled time ranges, whose videos lie in the folder `x`.
        """
        if frame_folders or annotations:
            if labels is not None or not isinstance(x, str | os.PathLike):
                raise InputError(
                    "With frame_folders or annotations, give a folder. In a list, use fewforge.clip(path)."
                )
            x = read_labelled(
                Path(x), self.contents.all_classes, frame_folders, Path(annotations) if annotations else None
            )
        rows, descriptions = read_lesson(self.contents, self.method, x, labels, captions, groups, is_base=False)
        if rows:
            self.contents.examples = updated(self.contents.examples, rows)
        return self.describe(descriptions)

    def fit(self, x: Any, y: Any = None, captions: Any = None, groups: Any = None, *, labels: Any = None) -> Self:
        """Like `teach`, but starts afresh. Base classes stay. `y` is scikit-learn's name for the labels."""
        if getattr(y, "ndim", 1) == 2 and y.shape[1] == 1:
            from fewforge.model.scikit_learn import warn_of_column

            warn_of_column()
            y = np.asarray(y)[:, 0]
        self.contents = self._untaught()
        self.teach(x, labels if y is None else y, captions, groups)._predictor()
        return self

    def fit_transform(self, x: Any, y: Any) -> Tensor:
        return self.fit(x, y).transform(x, cache=True)

    @on_own_device
    def describe(self, descriptions: Mapping[Label, str]) -> Self:
        """Give classes a description, which may be empty. One without examples is then known by its words alone."""
        labels, encoders = one_spelling_each(plain_labels(descriptions), self.contents.classes), self.contents.encoders
        if labels and not encoders.views and encoders.backbone:
            encoders.take_on_network()
        if labels and not encoders.reads_text():
            if unknown := [label for label in labels if label not in self.contents.classes]:
                raise InputError(
                    f"These classes have no examples: {name_some(unknown)}. Add some, or use an image-text backbone."
                )
            log.warning("The descriptions of %s are not used, as the backbone reads no text.", name_some(labels))
        else:
            self.contents.descriptions |= dict(zip(labels, descriptions.values(), strict=True))
        return self._changed()

    def forget(self, labels: Any) -> Self:
        """Remove classes, with all their stored features."""
        contents = self.contents
        known = contents.all_classes
        if not (gone := set(as_known(plain_labels(labels), known))):
            return self
        if unknown := gone - set(known):
            raise InputError(f"The model has no class {name_some(unknown)}. It has {name_some(contents.classes, 20)}.")
        contents.descriptions = {label: text for label, text in contents.descriptions.items() if label not in gone}
        return self._edited(lambda rows: without(rows, gone))

    def remove(self, x: Any) -> Self:
        """Remove examples, given as they were taught or by their digests. A class goes with its last example."""
        digests = named_examples(self.contents, x, self._identified)
        return self._edited(lambda rows: without_examples(rows, digests))

    def rename(self, names: Mapping[Label, Label]) -> Self:
        """Give classes new names, all at once. Classes that end with one name are merged."""
        renames = checked_renames(self.contents, names)
        self.contents.descriptions = renamed_descriptions(self.contents.descriptions, renames)
        return self._edited(lambda rows: renamed(rows, renames))

    def use_text_labels(self) -> Self:
        """Turn integer labels into strings, so that classes named by folders can join them."""
        if all(isinstance(label, str) for label in self.contents.all_classes):
            return self
        return self.rename({label: str(label) for label in self.contents.all_classes})

    @property
    def n_features_in_(self) -> int:
        if not self.contents.encoders.width:
            raise AttributeError("The model has no features yet.")
        return self.contents.encoders.width

    @property
    def is_detector(self) -> bool:
        """Whether it has one class, and so says whether a file is of that class or "none of these"."""
        return len(self.contents.classes) == 1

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
        """(N, C) probabilities. A detector's one column is a score, which is one half at its threshold."""
        predictor, parts = self._predictor(), self.transform(x).split(ROWS_PER_PASS)
        return torch.cat([predictor.probabilities(part) for part in parts]).numpy()

    def predict(
        self,
        x: Any,
        reject: bool = False,
        min_probability: float = 0.0,
        thresholds: Mapping[Label, float] | None = None,
    ) -> np.ndarray:
        """(N,) labels, with None for "none of these" and for an unsure answer. `Rule` describes the arguments."""
        self._predictor()
        rule, classes, parts = Rule(reject, min_probability, thresholds or {}), self.classes_, []
        for rows in self.transform(x).split(ROWS_PER_PASS):
            familiar = self.is_familiar(rows) if reject else None
            parts.append(rule.decide(classes.tolist(), self.predict_proba(rows), familiar))
        labels = classes[np.concatenate([part.columns for part in parts])]
        withheld = np.concatenate([part.unknown | part.unsure(min_probability) for part in parts])
        return np.where(withheld, np.array(None), labels.astype(object)) if reject or withheld.any() else labels

    def is_familiar(self, x: Any) -> np.ndarray:
        """(N,) false where the answer is "none of these"."""
        predictor = self._predictor()
        return torch.cat([predictor.familiar(part) for part in self.transform(x).split(ROWS_PER_PASS)]).numpy()

    @on_own_device
    def timeline(
        self,
        video: Any,
        window: float,
        step: float | None = None,
        reject: bool = True,
        min_probability: float = 0.0,
        thresholds: Mapping[Label, float] | None = None,
    ) -> list[Segment]:
        """A video or a folder of frames as merged time ranges, each with `start`, `end`, `label` and `probability`.

        A `window` lasts about as many seconds as the taught clips. One starts every `step` seconds, by default every
        quarter of a window. The other arguments are those of `predict`.
        """
        predictor, step = self._predictor(), timeline_step(window, step)
        with opened_inputs(video) as (inputs, _):
            if len(inputs) != 1 or not isinstance(one := inputs[0], Path | Item) or as_item(one).span:
                raise InputError("A timeline is of one whole video. Give its path, its bytes or the open file.")
            windows = read_windows(self.network, clip(as_item(one).path), window, step, with_cuts=True)
            rule = Rule(reject, min_probability, thresholds or {})
            return list(segments(predictor, self.classes_.tolist(), windows, rule))

    def suggest(self, x: Any, count: int = 20) -> list[int]:
        """The indices of up to `count` files that are most worth labelling next. Taught files are left out."""
        pool = self.pool(count)
        features, digests, from_files = self._identified(x)
        pool.add(features, digests, from_files, range(len(digests)))
        return [candidate.source for candidate in pool.choose()]

    def pool(self, count: int) -> Pool[Any]:
        """`suggest` for files that come in parts."""
        return Pool(self.contents, self._predictor(), count)

    @on_own_device
    def check(self, most: int | None = None) -> list[Finding]:
        """Likely wrong labels, copies and outliers among the examples, or among about `most` of them."""
        if (examples := self.contents.examples) is None:
            return []
        rows = self.contents.as_taught(examples.thinned(most or len(examples)))
        if self.method == "auto":  # No other method needs the network that reads text.
            rows = replace(rows, name_vectors=name_vectors(rows.views, rows.classes, self.contents.descriptions))
        return find_faults(rows)

    def score(self, x: Any, y: Any = None, *, labels: Any = None) -> float:
        """The share of right answers, from 0 to 1. The label 7 matches the class "7". `y` holds the labels."""
        answers = self.predict(x).tolist()
        truths: list[Any] = as_known(plain_labels(labels if y is None else y), self.contents.classes)
        if self.is_detector:
            truths = [truth if truth in self.contents.classes else None for truth in truths]
        if len(answers) != len(truths):
            raise InputError(f"There are {len(answers)} examples but {len(truths)} labels. Give one label for each.")
        if unknown := sorted(set(truths) - {None, *self.contents.classes}):
            log.warning("The model has no class %s, so all answers for them are wrong.", name_some(unknown))
        return float(np.mean([answer == truth for answer, truth in zip(answers, truths, strict=True)]))

    @on_own_device
    def transform(self, x: Any, cache: bool = False) -> Tensor:
        """(N, D) features. With `cache`, those of files are looked up in the feature cache, and kept there."""
        with opened_inputs(x) as (inputs, lasting):
            if not (isinstance(inputs, Tensor) or self.contents.encoders.opened or self.contents.encoders.views):
                self.contents.encoders.choose_for(inputs)
            features = (
                inputs
                if isinstance(inputs, Tensor)
                else extract_features(self.network, inputs, cache=cache and lasting)
            )
        return self._of_own_width(features)

    @property
    @on_own_device
    def network(self) -> Backbone:
        return self.contents.encoders.network

    @on_own_device
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's folder. It replaces an earlier model there, but nothing else."""
        if self.contents.classes or self.contents.base is None:
            self._predictor()
        write_model(Path(path), self.contents, self.method, self.seed)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write one file from a picture's bytes to probabilities, which runs with onnxruntime alone."""
        write_onnx(self, Path(path))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], backbone: Any = None, *, device: str | torch.device | None = None
    ) -> Self:
        """Read a model's folder. No code in it is run. `backbone` says where its networks are, if they have moved."""
        with using_device(device):
            name = backbone_name(backbone)
            contents, method, seed = read_model(Path(path))
            if name is not None:
                contents.encoders.change_backbone(name)
        model = cls(as_setting(contents.encoders.backbone), method, seed, device=device)
        model.contents = contents
        return model

    @classmethod
    def of(cls, contents: Contents, method: Any, seed: int, head: Head | None = None) -> Self:
        """A model with these contents. `head` is the method's fit to them, if that has been trained already."""
        model = cls(as_setting(contents.encoders.backbone), method, seed)
        model.contents = contents
        if head is not None:
            model._predictor().head = head
        return model

    def _edited(self, change: Callable[[FeatureSet | None], FeatureSet | None]) -> Self:
        """Change the examples and the base rows alike. What was learned from unchanged base rows stays."""
        contents = self.contents
        if (base := change(contents.base)) is not contents.base:
            contents.base, self._learned = base, None
        contents.examples = change(contents.examples)
        return self._changed()

    @on_own_device
    def _identified(self, x: Any) -> tuple[Tensor, list[str], bool]:
        """(N, D) features, their digests, and whether those are of files or pictures rather than of the features."""
        with opened_inputs(x) as (inputs, lasting):
            if isinstance(inputs, Tensor):
                return self._of_own_width(inputs), [bytes_digest(row.tobytes()) for row in inputs.numpy()], False
            encoded = all_or_name(extract(self.network, inputs, cache=lasting))
        features = self._of_own_width(torch.stack([one.features for one in encoded]))
        return features, [one.digest for one in encoded], all(isinstance(one, Path | Item) for one in inputs)

    def _of_own_width(self, features: Tensor) -> Tensor:
        if (width := self.contents.encoders.width) not in (0, features.shape[1]):
            raise InputError(
                f"X has {features.shape[1]} features, but Classifier is expecting {width} features as input. "
                f"Rows of width {features.shape[1]} come from another backbone than the model's."
            )
        return features
