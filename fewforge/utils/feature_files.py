"""The `.npz` file of a `FeatureSet`."""

import difflib
import json
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath
from tokenize import TokenError
from typing import Any

import numpy as np

from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, View, checked_column, widths_of
from fewforge.utils.files import digest, written_whole
from fewforge.utils.locations import RELATIVE, found_name, name_parts, stored_name

FORMAT_VERSION = 2
MAX_FILE_BYTES = 32 * 2**30
LONGEST_FILE_NAME = 255
COLUMNS = ("ids", "groups", "novel", "validation", "test", "digests")
NAMES = ("backbone", "text_encoder")
KEYS = ("features", "labels", "text_features", "blocks", "hashes", "trained_classes", "record", *COLUMNS, *NAMES)
# What people call a key that would silently go unused under that name.
OTHER_NAMES = {
    "novel": ("is_novel", "novel_mask", "novel_classes", "unseen", "is_unseen"),
    "validation": ("is_validation", "validation_mask", "val", "is_val", "valid"),
    "groups": ("group_ids", "sources", "source", "videos", "video_ids"),
    "text_features": ("text", "text_feats", "text_embeddings", "caption_features"),
}
# Version 1 recorded only the names of the networks. These were its default pair.
VERSION_1_FAMILIES = {"facebook/dinov2-small": "dinov2", "google/siglip-base-patch16-224": "siglip"}


def write_feature_file(path: Path, rows: FeatureSet) -> None:
    stamp = digest(rows.backbone, rows.text_encoder)

    def without_path(name: str) -> str:
        is_path = (place := name_parts(name)[1]).startswith(RELATIVE) or Path(place).is_absolute()
        return stored_name(name, path.parent, stamp, via_root=False) if is_path else name

    rows = _renamed(rows, without_path)
    record = {
        "stamp": stamp,
        "views": [asdict(view) for view in rows.known_views],
        "recipe": rows.recipe,
        "descriptions": list(rows.descriptions.items()),
        "captions": None if rows.captions is None else rows.captions.tolist(),
    }
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "features": rows.features.numpy(),
        "labels": np.asarray(rows.classes)[rows.labels.numpy()],
        "text_features": None if rows.text is None else rows.text.numpy(),
        "blocks": widths_of(rows.views) if len(rows.views) > 1 else None,
        "trained_classes": None if rows.trained_classes is None else np.array(rows.trained_classes, str),
        "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
        **{key: getattr(rows, key) for key in (*COLUMNS, *NAMES, "hashes")},
    }
    with written_whole(path) as partial, partial.open("wb") as file:
        np.savez(file, **{key: value for key, value in arrays.items() if value is not None})


def read_feature_file(path: Path) -> FeatureSet:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a feature file, such as one from `fewforge extract`.")
    try:
        arrays = _read_arrays(path)
        _check_keys(arrays)
        names = {key: " ".join(map(str, arrays[key].flat)) for key in NAMES if key in arrays}
        trained = arrays.get("trained_classes")
        recorded = _recorded(arrays, names.get("backbone", ""))
        stamp = recorded.pop("stamp", None)
        rows = FeatureSet.from_arrays(
            arrays["features"],
            _composed(arrays["labels"]),
            arrays.get("text_features"),
            trained_classes=None if trained is None else tuple(map(str, _composed(trained).flat)),
            **{key: arrays.get(key) for key in COLUMNS},
            **names,
            **recorded,
        )
        return _renamed(rows, lambda name: found_name(name, path.parent, stamp)) if stamp else rows
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_views(entries: Any) -> tuple[View, ...]:
    """Views as JSON holds them. Raises TypeError, ValueError or KeyError for anything else."""
    views = []
    for entry in entries:
        name, revision = entry["text_encoder"] or (None, None)
        reader = None if name is None else (_network_name(name), revision and str(revision))
        views.append(View(int(entry["width"]), str(entry["family"]), str(entry["part"]), reader))
    return tuple(views)


def read_recipe(recipe: Any) -> dict[str, Any]:
    """A backbone's recipe as JSON holds it. Raises TypeError, ValueError or KeyError if a part is missing."""
    keys = ("name", "revision", "preprocess", "mean", "std", "embedded")
    encoders = [
        {key: entry[key] for key in keys} | ({"variant": dict(entry["variant"])} if "variant" in entry else {})
        for entry in recipe["encoders"]
    ]
    for entry in encoders:
        _network_name(entry["name"])
        if not isinstance(entry["revision"], str | None):
            raise TypeError("a revision is not text")
    json.dumps(encoders, allow_nan=False)  # A model must be able to store it.
    return {"encoders": encoders, "frames": int(recipe["frames"]), "inner_layers": bool(recipe["inner_layers"])}


def views_by_name(backbone: str, widths: list[int]) -> tuple[View, ...]:
    """The views of features that record only their backbone's name and the widths of their parts."""
    names = backbone.split("+")
    if len(names) != len(widths):
        return tuple(map(View, widths))
    families = [VERSION_1_FAMILIES.get(name, "") for name in names]
    return tuple(
        View(width, family, text_encoder=(name, None) if family == "siglip" else None)
        for name, family, width in zip(names, families, widths, strict=True)
    )


def caption_column(captions: Any) -> np.ndarray:
    """(N,) objects, each a tuple of texts."""
    return np.fromiter((tuple(map(str, own)) for own in captions), object)


def _network_name(name: Any) -> str:
    """It will be tried as a path, so it must be one that the system can look up."""
    if "\0" in name or max(len(os.fsencode(part)) for part in PureWindowsPath(name).parts or [""]) > LONGEST_FILE_NAME:
        raise ValueError("a network has an impossible name")
    return name


def _renamed(rows: FeatureSet, new_name: Callable[[str], str]) -> FeatureSet:
    """The rows with another name for each network."""
    views = tuple(
        replace(view, text_encoder=view.text_encoder and (new_name(view.text_encoder[0]), view.text_encoder[1]))
        for view in rows.known_views
    )
    names, recipe = rows.backbone.split("+"), rows.recipe
    if recipe:
        own = [str(entry["name"]) for entry in recipe["encoders"]]
        names = own if "+".join(own) == rows.backbone else names  # A path may hold a plus.
        recipe = recipe | {"encoders": [entry | {"name": new_name(str(entry["name"]))} for entry in recipe["encoders"]]}
    backbone = "+".join(map(new_name, names))
    return replace(rows, backbone=backbone, text_encoder=new_name(rows.text_encoder), known_views=views, recipe=recipe)


def _recorded(arrays: dict[str, np.ndarray], backbone: str) -> dict[str, Any]:
    """The fields that `extract` records beside the arrays."""
    rows, width = (*arrays["features"].shape, 0, 0)[:2]
    blocks = arrays.get("blocks", np.array(width)).ravel()
    if blocks.dtype.kind not in "iu":
        raise InputError(f"blocks must hold widths that add up to {width}.")
    fields: dict[str, Any] = {"known_views": views_by_name(backbone, blocks.tolist())}
    if (hashes := arrays.get("hashes")) is not None:
        if hashes.dtype != np.uint8 or hashes.ndim != 2 or len(hashes) != rows:
            raise InputError("its hashes are damaged. Extract it again.")
        fields["hashes"] = hashes
    if "record" not in arrays:
        return fields
    try:
        record = json.loads(arrays["record"].tobytes())
        fields["known_views"] = read_views(record["views"]) or fields["known_views"]
        fields["recipe"] = record["recipe"] and read_recipe(record["recipe"])
        fields["stamp"] = record.get("stamp")
        fields["descriptions"] = {label: str(text) for label, text in record["descriptions"]}
        if record["captions"] is not None:
            fields["captions"] = caption_column(record["captions"]).reshape(rows)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(f"its record is damaged, or is for other rows ({error!r}). Extract it again.") from error
    return fields


def _composed(labels: np.ndarray) -> np.ndarray:
    """Text labels with accents joined to their letters and without spaces at the ends, as class folders give them."""
    if labels.dtype.kind not in "US" or not labels.size:
        return labels
    names, indices = np.unique(checked_column("labels", labels.ravel(), labels.size), return_inverse=True)
    return np.array([unicodedata.normalize("NFC", name).strip() for name in names])[indices].reshape(labels.shape)


def _check_keys(arrays: dict[str, np.ndarray]) -> None:
    if missing := {"features", "labels"} - arrays.keys():
        raise InputError(
            f"it has no {' or '.join(sorted(missing))} array, only {name_some(arrays)}. "
            "Save it with numpy.savez(path, features=..., labels=...)."
        )
    version = arrays.get("format_version", np.array(FORMAT_VERSION))
    if version.tolist() not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"it has format version {version}. Upgrade fewforge to read it.")
    spellings = {spelling: key for key, others in OTHER_NAMES.items() for spelling in (key, *others)}
    for key in arrays.keys() - set(KEYS):
        alike = difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=0.85)
        if alike and (meant := spellings[alike[0]]) not in arrays:
            raise InputError(f"its array `{key}` would go unused. Name it `{meant}`, or remove it.")


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as file:
            arrays = {key: np.asarray(file[key]) for key in file}
        # Texts and rows of no width take no room, so a small file could claim any number of them.
        if any(max((array.size, *array.shape)) > size for array in arrays.values()):
            raise ValueError("an array claims more values than the file has bytes")
        return arrays
    except (
        *(ValueError, OSError, EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError),
        *(TokenError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(
            f"not a readable feature file ({error}). Write it with numpy.savez, with no objects."
        ) from error
