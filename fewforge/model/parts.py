"""A model's rows and its predictor as safetensors files. Reading them starts no thread, so a process may fork later."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.near_copies import HASH_BYTES
from fewforge.methods.auto.names import NameScores
from fewforge.methods.auto.scores import KernelHead
from fewforge.methods.auto.space import Space
from fewforge.methods.base import CosineHead, LinearHead
from fewforge.model.clip_familiarity import ClipFamiliarity
from fewforge.model.detector import Detector
from fewforge.model.estimate import HeldOut
from fewforge.model.familiarity import Familiarity
from fewforge.model.predictor import Predictor
from fewforge.utils.files import DIGEST_LENGTH, written_whole
from fewforge.utils.plugins import Plugin, Recorded
from fewforge.utils.storage import UNMAPPED

# A file can name only these and classes that the user has named, so loading it runs no code from it.
KINDS = {
    kind.__name__: kind
    for kind in (CosineHead, LinearHead, KernelHead, Space, NameScores, Familiarity, ClipFamiliarity, Detector, HeldOut)
}


def write_rows(path: Path, rows: FeatureSet | None) -> dict[str, Any] | None:
    """Store rows, and return their entry in the manifest."""
    if rows is None:
        return None
    assert rows.digests is not None
    tensors = {
        key: column for key in ("features", "labels", "text", "copies") if (column := getattr(rows, key)) is not None
    }
    arrays = {key: column for key in ("groups", "validation", "hashes") if (column := getattr(rows, key)) is not None}
    arrays["digests"] = np.frombuffer(bytes.fromhex("".join(rows.digests.tolist())), np.uint8).reshape(len(rows), -1)
    _write(path, tensors | {key: torch.from_numpy(np.array(column)) for key, column in arrays.items()})
    return {"classes": rows.classes}


def read_rows(path: Path, entry: dict[str, Any] | None, width: int) -> FeatureSet | None:
    if entry is None:
        return None
    tensors, classes = load_file(path, backend=UNMAPPED), entry["classes"]
    count = len(tensors["labels"])
    shapes = {"features": (count, width), "hashes": (count, HASH_BYTES), "digests": (count, DIGEST_LENGTH // 2)}
    if (
        np.unique(tensors["labels"].numpy()).tolist() != list(range(len(classes)))
        or any(len(column) != count for column in tensors.values())
        or any(tensors[key].shape != shape for key, shape in shapes.items() if key in tensors)
    ):
        raise ValueError(f"{path.name} does not match model.json")
    columns: dict[str, Any] = {
        key: tensors[key].numpy() for key in ("groups", "validation", "hashes") if key in tensors
    }
    if "digests" in tensors:
        columns["digests"] = np.frombuffer(
            tensors["digests"].numpy().tobytes().hex().encode(), f"S{DIGEST_LENGTH}"
        ).astype(str)
    return FeatureSet(
        tensors["features"],
        tensors["labels"],
        classes,
        text=tensors.get("text"),
        copies=tensors.get("copies"),
        **columns,
    )


def write_predictor(path: Path, predictor: Predictor) -> None:
    _write(path, _flattened(predictor))


def read_predictor(path: Path) -> Predictor:
    optional: dict[str, Any] = dict.fromkeys(("head", "familiarity", "held_out"))
    return Predictor(**optional | _nested(load_file(path, backend=UNMAPPED)))


def check_predictor(predictor: Predictor, width: int, classes: int) -> None:
    """Raise ValueError unless it suits a model with so many classes and features of `width`."""
    if not all(np.isfinite(tensor.numpy()).all() for tensor in _flattened(predictor).values()):
        raise ValueError("its weights are not finite")
    widths = {predictor.familiarity.width} if predictor.familiarity else set()
    lengths = {len(column) for column in vars(predictor.held_out).values()} if predictor.held_out else set()
    if sorted(predictor.order.tolist()) != list(range(classes)) or widths - {width} or len(lengths) > 1:
        raise ValueError("its classes and weights disagree")


def _write(path: Path, tensors: dict[str, Tensor]) -> None:
    with written_whole(path) as partial:
        partial.write_bytes(save({name: tensor.contiguous().clone() for name, tensor in tensors.items()}))


def _flattened(part: Any) -> dict[str, Tensor]:
    """A dataclass's tensors under names such as `head:KernelHead/space:Space/centre`."""
    tensors: dict[str, Tensor] = {}
    for name, value in ((field.name, getattr(part, field.name)) for field in fields(part)):
        if is_dataclass(value):
            kind = type(value)
            kind_name = kind.__name__ if kind in KINDS.values() else Plugin.named(kind, "head").class_path
            tensors |= {f"{name}:{kind_name}/{key}": inner for key, inner in _flattened(value).items()}
        elif isinstance(value, Tensor):
            tensors[name] = value.detach().cpu()
        elif value is not None:
            raise InputError(
                f"A model cannot store the {type(value).__name__} in {type(part).__name__}.{name}. "
                "Make a head a dataclass of tensors."
            )
    return tensors


def _own_head(class_path: str) -> Any:
    kind = Plugin.named(Recorded(class_path=class_path), "head").imported()
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise ValueError(f"{class_path} is no head")
    return kind


def _nested(tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The arguments of the dataclass that `_flattened` took apart."""
    arguments: dict[str, Any] = {key: tensor for key, tensor in tensors.items() if "/" not in key}
    for prefix in {key.partition("/")[0] for key in tensors if "/" in key}:
        name, kind = prefix.split(":")
        inner = {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{prefix}/")}
        arguments[name] = (KINDS.get(kind) or _own_head(kind))(**_nested(inner))
    return arguments
