"""The model folder: `model.json` and the safetensors files that it names.

A save writes new files under a fresh stamp, then switches `model.json` to them in one step. So a reader finds the
old model or the new one, whenever the writer is stopped.
"""

import re
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fewforge.backbones import Backbone, needs_trained_network
from fewforge.errors import InputError
from fewforge.methods import check_method
from fewforge.model import version_1
from fewforge.model.contents import Contents
from fewforge.model.encoders import Encoders
from fewforge.model.labels import plain_labels
from fewforge.model.locations import found_name, stored_name
from fewforge.model.parts import check_predictor, read_predictor, read_rows, write_predictor, write_rows
from fewforge.utils.feature_files import read_recipe, read_views
from fewforge.utils.files import locked, read_json, write_json
from fewforge.utils.storage import load_network, save_network

FORMAT = "fewforge-model"
FORMAT_VERSION = 2
MANIFEST = "model.json"
OWN_FILE = re.compile(r"[a-z0-9-]+\.[0-9a-f]{12}\.safetensors|\.[0-9a-f]{32}\.partial.*")
DAMAGE = (SafetensorError, FileNotFoundError, LookupError, TypeError, ValueError, RuntimeError, AttributeError)


def write_model(folder: Path, contents: Contents, method: str, seed: int) -> None:
    check_replaceable(folder)
    stamp, trained = uuid.uuid4().hex[:12], contents.encoders.trained_networks
    contents.encoders.record_probe()
    encoders = contents.encoders.renamed(lambda name: stored_name(name, folder, stamp))
    with locked(folder):
        try:
            for name, network in (
                contents.generators | {f"backbone-{key}": one for key, one in trained.items()}
            ).items():
                save_network(network, _file(folder, stamp, name))
            manifest = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "stamp": stamp,
                "classes": sorted(contents.classes),
                "method": method,
                "seed": seed,
                "backbone": encoders.backbone,
                "networks": encoders.recipe,
                "probe": encoders.probe,
                "views": [asdict(view) for view in encoders.views],
                "text_encoder": encoders.text_encoder,
                "descriptions": list(contents.descriptions.items()),
                "generators": list(contents.generators),
                "examples": write_rows(_file(folder, stamp, "examples"), contents.examples),
                "base": write_rows(_file(folder, stamp, "base"), contents.base),
                "keep_base": contents.keep_base,
            }
            if contents.predictor:
                write_predictor(_file(folder, stamp, "predictor"), contents.predictor)
            write_json(folder / MANIFEST, manifest)
        finally:
            current = read_json(folder / MANIFEST).get("stamp") if is_model(folder) else None
            for path in folder.iterdir():
                if OWN_FILE.fullmatch(path.name) and f".{current}." not in path.name:
                    path.unlink()


def read_model(folder: Path) -> tuple[Contents, str, int]:
    """A model's contents, method and seed."""
    if not is_model(folder):
        raise InputError(f"{folder} is not a fewforge model. Give the folder that `teach` or `pipeline` wrote.")
    while True:
        manifest = read_json(folder / MANIFEST)
        if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{folder} has format version {version}. Upgrade fewforge to read it.")
        try:
            contents = _read_contents(folder, manifest)
            check_method(manifest["method"], contents.generators)
            return contents, manifest["method"], int(manifest["seed"])
        except DAMAGE as error:
            if read_json(folder / MANIFEST).get("stamp") != manifest.get("stamp"):
                continue  # Another command has just replaced the model, and removed the files of the old one.
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The model {folder} is damaged or incomplete ({error!r}). Copy it again, or teach it again."
            ) from error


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


def _file(folder: Path, stamp: str, part: str) -> Path:
    if not OWN_FILE.fullmatch(name := f"{part}.{stamp}.safetensors"):
        raise ValueError(f"{name!r} is not a file name that fewforge writes")
    return folder / name


def _read_contents(folder: Path, manifest: dict[str, Any]) -> Contents:
    def file(part: str) -> Path:
        return _file(folder, manifest["stamp"], part)

    is_version_1 = manifest["format_version"] == 1
    if is_version_1:
        manifest = version_1.upgraded_manifest(manifest)
    name, recipe, text_encoder = (manifest[key] for key in ("backbone", "networks", "text_encoder"))
    encoders = Encoders(name and str(name), recipe and read_recipe(recipe), read_views(manifest["views"]))
    encoders.text_encoder = text_encoder and (str(text_encoder[0]), text_encoder[1])
    encoders.probe = manifest["probe"] and [float(value) for value in manifest["probe"]]
    encoders = encoders.renamed(lambda name: found_name(name, folder, manifest["stamp"]))
    if name and (recipe := encoders.recipe) and needs_trained_network(recipe):
        positions = (position for position, entry in enumerate(recipe["encoders"]) if entry["embedded"])
        encoders.opened = Backbone.from_recipe(
            recipe, {position: file(f"backbone-{position}") for position in positions}
        )
    contents = Contents(
        encoders,
        read_rows(file("examples"), manifest["examples"], encoders.width),
        read_rows(file("base"), manifest["base"], encoders.width),
        bool(manifest["keep_base"]),
        {label: str(text) for label, text in manifest["descriptions"]},
        {name: load_network(file(name)) for name in manifest["generators"]},
    )
    if sorted(plain_labels(contents.classes)) != manifest["classes"]:
        raise ValueError("its classes disagree")
    if is_version_1:
        version_1.upgrade_contents(contents, file("predictor"))
    elif contents.classes:
        contents.predictor = read_predictor(file("predictor"))
    if contents.predictor:
        check_predictor(contents.predictor, encoders.width, len(contents.classes))
    return contents
