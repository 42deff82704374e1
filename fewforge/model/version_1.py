"""The migration of models of format version 1."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from fewforge.backbones import Backbone, needs_trained_network
from fewforge.errors import InputError
from fewforge.features import widths_of
from fewforge.methods.auto.names import NameScores
from fewforge.methods.base import CosineHead, LinearHead
from fewforge.model.contents import Contents
from fewforge.model.examples import anonymous, with_groups_per_class
from fewforge.model.familiarity import Familiarity
from fewforge.model.predictor import Predictor
from fewforge.utils.feature_files import views_by_name
from fewforge.utils.storage import UNMAPPED


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no inner layers, and recorded only the widths of its views."""
    recipe = manifest["networks"] and manifest["networks"] | {"inner_layers": False}
    blocks = (manifest["examples"] or manifest["base"] or {"blocks": []})["blocks"] or [manifest["width"]]
    views = views_by_name(manifest["backbone"] or "", blocks)
    if not recipe:  # It was taught with features alone. It read no names, and must not need a network now.
        views = tuple(replace(view, text_encoder=None) for view in views)
    elif not needs_trained_network(recipe):
        with suppress(InputError):  # The networks may have moved, and the caller may be about to say where.
            own = Backbone.from_recipe(recipe).views
            views = own if sum(widths_of(own)) == manifest["width"] else views
    return manifest | {"networks": recipe, "probe": None, "views": [asdict(view) for view in views]}


def upgrade_contents(contents: Contents, predictor_file: Path) -> None:
    """Give the rows their digests, and keep the predictor of a paper's method. Any other is fitted on first use."""
    contents.examples, contents.base = (
        rows and anonymous(with_groups_per_class(rows)) for rows in (contents.examples, contents.base)
    )
    stored = load_file(predictor_file, backend=UNMAPPED)
    for kind in (CosineHead, LinearHead):
        prefix = f"{kind.__name__}."
        head = {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
        if head and not stored["texts"].numpy().any():
            familiarity = Familiarity(
                torch.ones(contents.encoders.width, dtype=torch.bool), stored["means"], stored["threshold"]
            )
            no_names = NameScores.of((), {}, contents.classes)
            contents.predictor = Predictor(
                kind(**head), stored["weights"][0], no_names, familiarity, None, stored["order"]
            )
