"""Labelled features in memory."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError, name_some

HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+(\+[\w.-]+/[\w.-]+)*")
TRAINED_NAME = "half-width ResNet-18, trained from scratch"
# Squares of larger values, summed over a wide row, leave float32's range.
LARGEST_VALUE = 1e15
ARRAY_COLUMNS = ("ids", "groups", "novel", "validation", "test", "digests", "hashes", "captions")
TENSOR_COLUMNS = ("features", "text", "copies")

Label = str | int


@dataclass(frozen=True)
class View:
    """One run of columns: a network's output, statistics of its inner layers, or motion.

    Attributes:
        family: The kind of network, such as `siglip`, or nothing if it is not known.
        part: `output`, or the name of a further view, which `FeatureSet.outputs` drops.
        text_encoder: The name and revision of the network that puts text into this view's space, if there is one.
    """

    width: int
    family: str = ""
    part: str = "output"
    text_encoder: tuple[str, str | None] | None = None

    @property
    def name(self) -> str:
        return f"{self.family} {self.part}".strip()


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """N labelled rows of features.

    Attributes:
        features: (N, D) float32.
        labels: (N,) indices into `classes`. Every class has a row.
        classes: The user's own labels.
        ids: (N,) a name for each row, such as its file.
        groups: (N,) equal for rows that show the same thing, such as the clips of one video.
        novel: (N,) true for rows of novel classes.
        validation: (N,) true for rows of base classes that the encoder never trained on.
        test: (N,) true for the rows of seen classes that the data set itself holds out for testing.
        digests: (N,) a digest of each row's file.
        hashes: (N, H) bytes of each row's perceptual hash, or zeros for a row that came without its picture.
        captions: (N,) a tuple of captions for each row.
        text: (N, K, T) float32 caption vectors. A vector of zeros stands for no caption.
        copies: (N, A, D) the features of each picture's mirrored and turned copies.
        known_views: The parts of a row, if it has several or they have names. Read them through `views`.
        recipe: All that the features depend on, from `Backbone.describe`.
        descriptions: Words about classes, which need not have a row.
        name_vectors: The (T,) vector of each class's name and description, in the space of the view that reads text.
        trained_classes: The classes that the encoder was trained on, or None if that is not recorded.
    """

    features: Tensor
    labels: Tensor
    classes: list[Label]
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    novel: np.ndarray | None = None
    validation: np.ndarray | None = None
    test: np.ndarray | None = None
    digests: np.ndarray | None = None
    hashes: np.ndarray | None = None
    captions: np.ndarray | None = None
    text: Tensor | None = None
    copies: Tensor | None = None
    backbone: str = ""
    text_encoder: str = ""
    known_views: tuple[View, ...] = ()
    recipe: dict[str, Any] | None = None
    descriptions: dict[Label, str] = field(default_factory=dict)
    name_vectors: dict[Label, Tensor] = field(default_factory=dict)
    trained_classes: tuple[str, ...] | None = None

    @classmethod
    def from_arrays(cls, features: Any, labels: Any, text: Any = None, **optional: Any) -> Self:
        """Check arrays as a user gives them. `labels` holds (N,) strings or integers."""
        features = finite_floats("features", features)
        if features.ndim != 2 or 0 in features.shape:
            raise InputError(f"features must have the shape (rows, width), not {tuple(features.shape)}.")
        rows = len(features)
        if text is not None:
            text = finite_floats("text_features", text)
            text = text[:, None] if text.ndim == 2 else text
            if text.ndim != 3 or len(text) != rows or 0 in text.shape:
                raise InputError(
                    f"text_features must have the shape ({rows}, captions, width), not {tuple(text.shape)}."
                )
        for key in ("ids", "groups", "novel", "validation", "test", "digests"):
            if optional.get(key) is not None:
                optional[key] = checked_column(key, optional[key], rows)
        for key in ("novel", "validation", "test"):
            if optional.get(key) is not None:
                if not np.isin(optional[key], (0, 1)).all():
                    raise InputError(f"{key} must hold true or false for each row.")
                optional[key] = optional[key].astype(bool)
        widths = [view.width for view in optional.get("known_views", ())]
        if widths and not (min(widths) > 0 and sum(widths) == features.shape[1]):
            raise InputError(f"blocks must hold widths that add up to {features.shape[1]}.")
        classes, indices = np.unique(checked_column("labels", labels, rows), return_inverse=True)
        return cls(features, torch.from_numpy(indices), classes.tolist(), text=text, **optional)

    @classmethod
    def load(cls, path: Path) -> "FeatureSet":
        from fewforge.utils.feature_files import read_feature_file

        return read_feature_file(path)

    def save(self, path: Path) -> None:
        from fewforge.utils.feature_files import write_feature_file

        write_feature_file(path, self)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @property
    def views(self) -> tuple[View, ...]:
        return self.known_views or (View(self.width),)

    @property
    def row_labels(self) -> list[Label]:
        """(N,) each row's label as the user gave it."""
        return [self.classes[index] for index in self.labels.tolist()]

    @cached_property
    def counts(self) -> Tensor:
        """(C,) rows per class."""
        return torch.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def rows_by_class(self) -> tuple[Tensor, ...]:
        return self.labels.argsort(stable=True).split(self.counts.tolist())

    @cached_property
    def group_numbers(self) -> Tensor:
        """(N,) a number for each group, from 0. Without groups, each row is its own."""
        if self.groups is None:
            return torch.arange(len(self))
        return torch.from_numpy(np.unique(self.groups, return_inverse=True)[1])

    @cached_property
    def sources(self) -> Tensor:
        """(N,) a number for each pair of class and group."""
        if self.groups is None:
            return torch.arange(len(self))
        return (self.labels * len(self) + self.group_numbers).unique(return_inverse=True)[1]

    @cached_property
    def fingerprint(self) -> str:
        """A key that changes with any feature, label or caption vector."""
        key = hashlib.sha256(repr((self.classes, self.features.shape)).encode())
        for tensor in (self.features, self.labels, self.text):
            if tensor is not None:
                key.update(tensor.contiguous().numpy().data)
        return key.hexdigest()[:24]

    def class_means(self, values: Tensor | None = None) -> Tensor:
        """(C, D) class means of the features, or of other (N, D) values."""
        values = self.features if values is None else values
        sums = values.new_zeros(len(self.classes), values.shape[1]).index_add_(0, self.labels, values)
        return sums / self.counts[:, None]

    def take(self, rows: Tensor) -> Self:
        """Copy the rows at the given indices. Classes left without a row go, and the rest keep their order."""
        kept, labels = self.labels[rows].unique(return_inverse=True)
        columns = {key: column[rows] for key in TENSOR_COLUMNS if (column := getattr(self, key)) is not None}
        columns |= {key: column[rows.numpy()] for key in ARRAY_COLUMNS if (column := getattr(self, key)) is not None}
        return replace(self, labels=labels, classes=[self.classes[index] for index in kept.tolist()], **columns)

    def rows_of(self, classes: Tensor) -> Tensor:
        """The indices of all rows of the classes at the given indices."""
        return torch.isin(self.labels, classes).nonzero()[:, 0]

    def thinned_rows(self, most: int) -> Tensor:
        """The indices of about `most` rows, taken evenly from large classes. Small classes stay whole."""
        if len(self) <= most:
            return torch.arange(len(self))
        caps = torch.arange(1, most + 1)
        totals = sum(caps.clamp(max=count) for count in self.counts.tolist())
        cap = max(1, int(torch.as_tensor(totals <= most).sum()))
        return torch.cat(
            [own[torch.linspace(0, len(own) - 1, min(cap, len(own))).long()] for own in self.rows_by_class]
        )

    def thinned(self, most: int) -> Self:
        return self if len(self) <= most else self.take(self.thinned_rows(most))

    def with_features(self, features: Tensor) -> Self:
        """The same rows with other (N, d) features, of which nothing more is known."""
        return replace(self, features=features, text=None, copies=None, known_views=(), recipe=None)

    def outputs(self) -> Self:
        """The networks' outputs alone, without the statistics of their inner layers."""
        parts = zip(self.views, self.features.split(widths_of(self.views), 1), strict=True)
        kept = [(view, part) for view, part in parts if view.part == "output"]
        return replace(
            self,
            features=torch.cat([part for _, part in kept], 1),
            copies=None,
            known_views=tuple(view for view, _ in kept),
            recipe=self.recipe and self.recipe | {"inner_layers": False},
        )


def widths_of(views: Sequence[View]) -> list[int]:
    return [view.width for view in views]


def text_view(views: Sequence[View]) -> tuple[int, View] | None:
    """The first column of the view that shares its space with text, and that view, if there is one."""
    starts = accumulate(widths_of(views), initial=0)
    return next(((start, view) for start, view in zip(starts, views, strict=False) if view.text_encoder), None)


def joined(first: FeatureSet, second: FeatureSet) -> FeatureSet:
    """The classes of `first` followed by those of `second`, with the columns that a fit on both can use."""
    hashes = None if first.hashes is None or second.hashes is None else np.concatenate([first.hashes, second.hashes])
    return FeatureSet(
        torch.cat([first.features, second.features]),
        torch.cat([first.labels, second.labels + len(first.classes)]),
        [*first.classes, *second.classes],
        groups=torch.cat([first.group_numbers, second.group_numbers + len(first)]).numpy(),
        hashes=hashes,
        known_views=second.known_views,
        name_vectors=first.name_vectors | second.name_vectors,
    )


def check_same_encoder(models: str | None, files: str) -> None:
    """Refuse vectors of another network. Only hub names and trained encoders' names tell; others are free text."""
    if (
        models
        and models != files
        and all(HUB_NAME.fullmatch(name) or name.startswith(TRAINED_NAME) for name in (models, files))
    ):
        raise InputError(f"The model uses {models}, but the file's vectors come from {files}. Extract them again.")


def caption_mean(vectors: Tensor, text: Tensor | None = None) -> Tensor:
    """Average (..., K, W) vectors over the captions present in `text`, by default themselves. None gives zeros."""
    present = (vectors if text is None else text).any(-1, keepdim=True)
    return (vectors * present).sum(-2) / present.sum(-2).clamp(min=1)


def finite_floats(name: str, values: Any) -> Tensor:
    array = values.detach().float().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype == np.float16 and array.flags.writeable and array.flags.c_contiguous:
        array = torch.from_numpy(array).float().numpy()  # NumPy takes ten times as long.
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise InputError(f"{name} must be an array of numbers.")
    if array.size and not -LARGEST_VALUE <= float(array.min()) <= float(array.max()) <= LARGEST_VALUE:
        if not (finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
            raise InputError(
                f"{name} has NaN or infinite values in rows {name_some(np.flatnonzero(~finite))}. Remove them."
            )
        raise InputError(
            f"{name} has values as large as {np.abs(array).max():.0e}, and the limit is {LARGEST_VALUE:.0e}. "
            "Scale them down."
        )
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))


def checked_column(name: str, values: Any, rows: int) -> np.ndarray:
    """(rows,) strings or integers."""
    column = np.asarray(values)
    if column.shape not in ((rows,), (rows, 1), (1, rows)):
        raise InputError(f"{name} must have one value for each of the {rows} rows, not the shape {column.shape}.")
    if column.dtype.kind == "f" and np.isfinite(column).all() and (column == column.round()).all():
        column = column.astype(np.int64)
    if column.dtype.kind == "S":
        column = np.char.decode(column, "utf-8", "replace")
    if column.dtype.kind not in "Uiub":
        raise InputError(f"{name} must hold strings or integers, not {column.dtype}.")
    return column.reshape(rows)
