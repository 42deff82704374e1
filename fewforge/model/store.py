"""The model folder: `model.json` and the safetensors files that it names.

A save writes new files under a fresh stamp, then switches `model.json` to them in one step. So a reader finds the
old model or the new one, whenever the writer is stopped.
"""

import logging
import re
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fewforge.backbones import Backbone, needs_trained_network
from fewforge.errors import InputError
from fewforge.fast.linear_fits import Schedule
from fewforge.media.walking import is_clutter
from fewforge.methods import METHODS, check_method, method_record
from fewforge.model import version_1
from fewforge.model.bundles import bundled, holds_only_copies, with_recipe
from fewforge.model.contents import Contents
from fewforge.model.encoders import Encoders
from fewforge.model.labels import plain_labels
from fewforge.model.parts import check_predictor, read_predictor, read_rows, write_predictor, write_rows
from fewforge.utils.feature_files import read_recipe, read_views
from fewforge.utils.files import file_digest, locked, read_json, write_json
from fewforge.utils.locations import found_name, stored_name
from fewforge.utils.plugins import Recorded
from fewforge.utils.storage import load_network, save_network
from fewforge.utils.versions import writer_versions

log = logging.getLogger(__name__)

FORMAT = "fewforge-model"
FORMAT_VERSION = 2
MANIFEST = "model.json"
OWN_FILE = re.compile(r"[a-z0-9-]+\.[0-9a-f]{12}\.safetensors|\.[0-9a-f]{32}\.partial.*")
DAMAGE = (
    SafetensorError,
    FileNotFoundError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
    AttributeError,
    OverflowError,
)


def write_model(folder: Path, contents: Contents, method: Any, seed: int) -> None:
    """A model that came from a bundle, or that takes the place of one, is written as a bundle."""
    check_replaceable(folder)
    contents.encoders.record_probe()
    earlier = read_json(folder / MANIFEST) if is_model(folder) else {}
    is_bundle = contents.encoders.is_bundled or earlier.get("bundle")
    encoders = with_recipe(contents.encoders) if is_bundle else contents.encoders
    stamp, trained = uuid.uuid4().hex[:12], encoders.trained_networks
    with locked(folder):
        try:
            if is_bundle:
                encoders = bundled(replace(encoders, origins=_origins(earlier) | encoders.origins), folder)
            encoders = encoders.renamed(lambda name: stored_name(name, folder, stamp))
            for name, network in (
                contents.generators | {f"backbone-{key}": one for key, one in trained.items()}
            ).items():
                save_network(network, _file(folder, stamp, name))
            manifest = {
                "format": FORMAT,
                "format_version": FORMAT_VERSION,
                "versions": writer_versions(),
                "stamp": stamp,
                "classes": sorted(contents.classes),
                "method": method_record(method),
                "method_settings": contents.method_settings,
                "seed": seed,
                "backbone": encoders.backbone,
                "undecided": encoders.is_undecided and not is_bundle,
                "networks": encoders.recipe,
                "probe": encoders.probe,
                "bundle": encoders.is_bundled,
                "origins": encoders.origins,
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
            parts = sorted(folder.glob(f"[!.]*.{stamp}.safetensors"))
            manifest["digests"] = {path.name.partition(".")[0]: file_digest(path) for path in parts}
            write_json(folder / MANIFEST, manifest)
        finally:
            _remove_unused(folder)


def _remove_unused(folder: Path) -> None:
    """The files of the earlier model, or of a save that failed."""
    current = read_json(folder / MANIFEST).get("stamp") if is_model(folder) else None
    for path in folder.iterdir():
        if OWN_FILE.fullmatch(path.name) and f".{current}." not in path.name:
            try:
                path.unlink()
            except PermissionError:  # On Windows, a reader holds it. The save itself is whole.
                log.warning("%s is no longer needed, but is in use. Delete it, or the next save will.", path)


def read_model(folder: Path) -> tuple[Contents, Any, int]:
    """A model's contents, method and seed."""
    contents, manifest = read_stored(folder)
    return contents, manifest["method"], manifest["seed"]


def read_stored(folder: Path, with_networks: bool = True) -> tuple[Contents, dict[str, Any]]:
    """A model's contents and manifest. Without networks, the contents can be looked at but take no files."""
    if not is_model(folder):
        raise InputError(f"{folder} is not a fewforge model. Give the folder that `teach` or `pipeline` wrote.")
    while True:
        manifest = read_json(folder / MANIFEST)
        if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{folder} has format version {version}. Upgrade fewforge to read it.")
        try:
            contents = _read_contents(folder, manifest, with_networks)
            contents.method_settings = _method_settings(manifest)
            manifest["method"] = _method(manifest["method"], contents)
            return contents, manifest | {"seed": int(manifest["seed"]), "versions": dict(manifest.get("versions", ()))}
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
    if not folder.is_dir() or not all(
        path.name == ".lock" or is_clutter(path.name) or OWN_FILE.fullmatch(path.name) or holds_only_copies(path)
        for path in folder.iterdir()
    ):
        raise InputError(f"{folder} exists and is not a fewforge model, so it is left alone. Choose another place.")


def _file(folder: Path, stamp: str, part: str) -> Path:
    if not OWN_FILE.fullmatch(name := f"{part}.{stamp}.safetensors"):
        raise ValueError(f"{name!r} is not a file name that fewforge writes")
    return folder / name


def _method(record: Any, contents: Contents) -> Any:
    """A built-in name, or the record of a researcher's method, which is not imported before it is needed."""
    if isinstance(record, dict):
        return Recorded(record, class_path=str(record["class_path"]))
    if record not in METHODS:
        raise InputError(f"The model's method {record!r} is unknown. Upgrade fewforge to read it.")
    check_method(record, contents.generators)
    return record


def _method_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    given = manifest.get("method_settings") or {}
    readers = {"text_weight": float, "pruned": bool, "schedule": lambda values: asdict(Schedule(**values))}
    return {name: read(given[name]) for name, read in readers.items() if name in given}


def _origins(manifest: dict[str, Any]) -> dict[str, tuple[str, str]]:
    return {copy: (str(name), str(revision)) for copy, (name, revision) in manifest.get("origins", {}).items()}


def _read_contents(folder: Path, manifest: dict[str, Any], with_networks: bool) -> Contents:
    def file(part: str) -> Path:
        return _file(folder, manifest["stamp"], part)

    # safetensors does not notice damage within a tensor, which would change the answers. Version 1 has no digests.
    for part, expected in manifest.get("digests", {}).items():
        if file_digest(file(part)) != expected:
            raise ValueError(f"{file(part).name} has changed since it was saved")
    is_version_1 = manifest["format_version"] == 1
    if is_version_1 and with_networks:
        manifest = version_1.upgraded_manifest(manifest)
    elif is_version_1:  # The migration would open the networks of a recipe, to name their views.
        recipe = manifest["networks"] and manifest["networks"] | {"inner_layers": False}
        manifest = version_1.upgraded_manifest(manifest | {"networks": None}) | {"networks": recipe}
    name, recipe, text_encoder = (manifest[key] for key in ("backbone", "networks", "text_encoder"))
    encoders = Encoders(name and str(name), recipe and read_recipe(recipe), read_views(manifest["views"]))
    encoders.text_encoder = text_encoder and (str(text_encoder[0]), text_encoder[1])
    encoders.probe = manifest["probe"] and [float(value) for value in manifest["probe"]]
    encoders.is_bundled = bool(manifest.get("bundle"))
    encoders.is_undecided = bool(manifest.get("undecided"))
    encoders.origins = _origins(manifest)
    encoders = encoders.renamed(lambda name: found_name(name, folder, manifest["stamp"]))
    if with_networks and name and (recipe := encoders.recipe) and needs_trained_network(recipe):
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
