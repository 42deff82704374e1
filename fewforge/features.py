"""Labelled features in memory, and their `.npz` file."""

import hashlib
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError, name_some
from fewforge.utils.files import written_whole

FORMAT_VERSION = 1
MAX_FILE_BYTES = 32 * 2**30

HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+(\+[\w.-]+/[\w.-]+)*")
TRAINED_NAME = "half-width ResNet-18, trained from scratch"

Label = str | int


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """N labelled rows of features.

    Attributes:
        features: (N, D) float32.
        labels: (N,) indices into `classes`. Every class has a row.
        classes: The user's own labels.
        ids: (N,) a name for each row, such as its file.
        groups: (N,) the source video of each row.
        novel: (N,) true for rows of novel classes.
        validation: (N,) true for rows of base classes that the encoder never trained on.
        text: (N, K, T) float32 caption vectors. A vector of zeros stands for no caption.
        blocks: The widths of the features' parts, if several backbones made them.
    """

    features: Tensor
    labels: Tensor
    classes: list[Label]
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    novel: np.ndarray | None = None
    validation: np.ndarray | None = None
    text: Tensor | None = None
    backbone: str = ""
    text_encoder: str = ""
    blocks: tuple[int, ...] = ()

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
        for key in ("ids", "groups", "novel", "validation"):
            if optional.get(key) is not None:
                optional[key] = _column(key, optional[key], rows)
        for key in ("novel", "validation"):
            if optional.get(key) is not None:
                if not np.isin(optional[key], (0, 1)).all():
                    raise InputError(f"{key} must hold true or false for each row.")
                optional[key] = optional[key].astype(bool)
        blocks = np.asarray(optional.pop("blocks", ())).ravel()
        if len(blocks) and not (blocks.dtype.kind in "iu" and blocks.min() > 0 and blocks.sum() == features.shape[1]):
            raise InputError(f"blocks must hold widths that add up to {features.shape[1]}.")
        classes, indices = np.unique(_column("labels", labels, rows), return_inverse=True)
        return cls(
            features, torch.from_numpy(indices), classes.tolist(), text=text, blocks=tuple(blocks.tolist()), **optional
        )

    def __len__(self) -> int:
        return len(self.features)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @cached_property
    def counts(self) -> Tensor:
        """(C,) rows a class."""
        return torch.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def rows_by_class(self) -> tuple[Tensor, ...]:
        return self.labels.argsort(stable=True).split(self.counts.tolist())

    @cached_property
    def sources(self) -> Tensor:
        """(N,) a number for each pair of class and source video. Without groups, each row is its own source."""
        if self.groups is None:
            return torch.arange(len(self))
        groups = torch.from_numpy(np.unique(self.groups, return_inverse=True)[1])
        return (self.labels * len(self) + groups).unique(return_inverse=True)[1]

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
        columns = {key: getattr(self, key) for key in ("ids", "groups", "novel", "validation")}
        return replace(
            self,
            features=self.features[rows],
            labels=labels,
            classes=[self.classes[index] for index in kept.tolist()],
            text=None if self.text is None else self.text[rows],
            **{key: column[rows.numpy()] for key, column in columns.items() if column is not None},
        )

    def rows_of(self, classes: Tensor) -> Tensor:
        """The indices of all rows of the classes at the given indices."""
        return torch.isin(self.labels, classes).nonzero()[:, 0]

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "features": self.features.numpy(),
            "labels": np.asarray(self.classes)[self.labels.numpy()],
            "blocks": self.blocks or None,
            "text_features": None if self.text is None else self.text.numpy(),
            **{key: getattr(self, key) for key in ("ids", "groups", "novel", "validation", "backbone", "text_encoder")},
        }
        with written_whole(path) as partial, partial.open("wb") as file:
            np.savez(file, **{key: value for key, value in arrays.items() if value is not None})

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give a feature file, such as one from `fewforge extract`.")
        try:
            arrays = _read_arrays(path)
            return cls.from_arrays(
                arrays["features"],
                arrays["labels"],
                arrays.get("text_features"),
                blocks=arrays.get("blocks", ()),
                **{key: arrays.get(key) for key in ("ids", "groups", "novel", "validation")},
                **{key: " ".join(map(str, arrays[key].flat)) for key in ("backbone", "text_encoder") if key in arrays},
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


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


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as file:
            arrays = {key: np.asarray(file[key]) for key in file}
    except (
        *(ValueError, OSError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError),
        *(TokenError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(
            f"not a readable feature file ({error}). Write it with numpy.savez, with no objects."
        ) from error
    if missing := {"features", "labels"} - arrays.keys():
        raise InputError(f"it has no {' or '.join(sorted(missing))} array, only {name_some(arrays)}.")
    if not np.array_equal(arrays.get("format_version", FORMAT_VERSION), FORMAT_VERSION):
        raise InputError(f"it has format version {arrays['format_version']}. Upgrade fewforge to read it.")
    return arrays


def finite_floats(name: str, values: Any) -> Tensor:
    array = values.detach().float().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype == np.float16 and array.flags.writeable and array.flags.c_contiguous:
        array = torch.from_numpy(array).float().numpy()  # NumPy takes ten times as long.
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise InputError(f"{name} must be an array of numbers.")
    with np.errstate(over="ignore"):
        array = np.require(array, np.float32, ["C", "W"])
    finite = np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    if not finite.all():
        raise InputError(
            f"{name} has NaN or infinite values in rows {name_some(np.flatnonzero(~finite))}. Remove them."
        )
    return torch.from_numpy(array)


def _column(name: str, values: Any, rows: int) -> np.ndarray:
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
