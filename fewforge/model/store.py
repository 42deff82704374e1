"""The model folder: `model.json` and the safetensors files that it names.

A save writes new files under a fresh stamp, then switches `model.json` to them in one step. So a reader finds the
old model or the new one, whenever the writer is stopped.
"""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.utils.files import locked, read_json, write_json, written_whole
from fewforge.utils.storage import load_network

FORMAT = "fewforge-model"
FORMAT_VERSION = 1
MANIFEST = "model.json"
OWN_FILE = re.compile(r"[a-z0-9-]+\.[0-9a-f]{12}\.safetensors|\.[0-9a-f]{32}\.partial.*")

Locate = Callable[[str], Path]
"""From a part's name to its file."""


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    manifest: dict[str, Any]

    def file(self, part: str) -> Path:
        name = f"{part}.{self.manifest['stamp']}.safetensors"
        if not OWN_FILE.fullmatch(name):
            raise ValueError(f"{name!r} is not a file name that fewforge writes")
        return self.folder / name

    def generators(self) -> dict[str, Any]:
        return {name: load_network(self.file(name)) for name in self.manifest["generators"]}

    def feature_set(self, part: str) -> FeatureSet | None:
        if (entry := self.manifest[part]) is None:
            return None
        tensors = load_file(self.file(part))
        labels, classes = tensors["labels"], entry["classes"]
        if labels.unique().tolist() != list(range(len(classes))) or tensors["features"].shape != (
            len(labels),
            self.manifest["width"],
        ):
            raise ValueError(f"its {part} do not match model.json")
        columns: dict[str, Any] = {key: tensors[key].numpy() for key in ("groups", "validation") if key in tensors}
        return FeatureSet(
            tensors["features"], labels, classes, text=tensors.get("text"), blocks=tuple(entry["blocks"]), **columns
        )


@contextmanager
def read_model(folder: Path) -> Iterator[StoredModel]:
    """Open a model. Whatever fails inside the block is reported as damage to it."""
    if not is_model(folder):
        raise InputError(f"{folder} is not a fewforge model. Give the folder that `teach` or `pipeline` wrote.")
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{folder} has format version {manifest.get('format_version')}. Upgrade fewforge to read it.")
    try:
        yield StoredModel(folder, manifest)
    except InputError:
        raise
    except (
        SafetensorError,
        FileNotFoundError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"The model {folder} is damaged or incomplete ({error!r}). Copy it again, or teach it again."
        ) from error


def read_generators(folder: Path) -> dict[str, Any]:
    with read_model(folder) as stored:
        return stored.generators()


def is_model(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and read_json(folder / MANIFEST).get("format") == FORMAT


def check_replaceable(folder: Path) -> None:
    """Allow a new or empty folder, a model, or what a stopped save left."""
    if not folder.exists() or is_model(folder):
        return
    if not folder.is_dir() or any(
        path.name not in (".lock", ".DS_Store") and not OWN_FILE.fullmatch(path.name) for path in folder.iterdir()
    ):
        raise InputError(f"{folder} exists and is not a fewforge model, so it is left alone. Choose another place.")


def write_model(folder: Path, write_parts: Callable[[Locate], dict[str, Any]]) -> None:
    """`write_parts` writes the tensors and returns the manifest's entries."""
    check_replaceable(folder)
    stamp = uuid.uuid4().hex[:12]
    with locked(folder):
        try:
            entries = write_parts(StoredModel(folder, {"stamp": stamp}).file)
            write_json(
                folder / MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION, "stamp": stamp, **entries}
            )
        finally:
            current = read_json(folder / MANIFEST).get("stamp") if is_model(folder) else None
            for path in folder.iterdir():
                if OWN_FILE.fullmatch(path.name) and f".{current}." not in path.name:
                    path.unlink()


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    with written_whole(path) as partial:
        partial.write_bytes(save({name: tensor.contiguous().clone() for name, tensor in tensors.items()}))


def write_feature_set(path: Path, rows: FeatureSet | None) -> dict[str, Any] | None:
    """Store rows without their file names, and return their entry in the manifest."""
    if rows is None:
        return None
    tensors = {"features": rows.features, "labels": rows.labels}
    if rows.text is not None:
        tensors["text"] = rows.text
    for key in ("groups", "validation"):
        if (column := getattr(rows, key)) is not None:
            tensors[key] = torch.from_numpy(np.array(column))
    write_tensors(path, tensors)
    return {"classes": rows.classes, "blocks": rows.blocks}
