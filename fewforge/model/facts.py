"""What a model or a feature file holds and what made it, as plain values. No network is opened for this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fewforge.backbones.piles import NO_LABEL
from fewforge.features import FeatureSet, Label, View
from fewforge.model.classifier import Classifier
from fewforge.model.contents import Contents
from fewforge.model.encoders import Encoders
from fewforge.model.examples import row_digests
from fewforge.model.store import read_stored


def model_facts(folder: Path, with_digests: bool = False) -> dict[str, Any]:
    contents, manifest = read_stored(folder, with_networks=False)
    encoders, counts = contents.encoders, _counts(contents.examples)
    for label, count in _counts(contents.base if contents.keep_base else None).items():
        counts[label] = counts.get(label, 0) + count
    facts = {
        "kind": "model",
        "format_version": manifest["format_version"],
        "versions": manifest.get("versions"),
        "bundle": encoders.is_bundled,
        "method": method if isinstance(method := manifest["method"], str) else method["class_path"],
        "seed": manifest["seed"],
        "classes": sorted(contents.classes),
        "counts": {label: counts.get(label, 0) for label in sorted(contents.classes)},
        "descriptions": {label: text for label, text in contents.descriptions.items() if text},
        "base_classes": _counts(contents.base),
        "keep_base": contents.keep_base,
        **_origin(encoders),
        "generators": list(contents.generators),
        "estimate": _estimate(contents),
    }
    return facts | ({"digests": _digests(contents.examples) + _digests(contents.base)} if with_digests else {})


def feature_file_facts(path: Path, with_digests: bool = False) -> dict[str, Any]:
    rows = FeatureSet.load(path)
    with np.load(path) as file:
        version = file["format_version"].tolist() if "format_version" in file else None
    is_labelled = rows.classes != [NO_LABEL]
    text_encoder = (rows.text_encoder, None) if rows.text_encoder else None
    novel = [] if rows.novel is None else np.unique(rows.labels.numpy()[rows.novel]).tolist()
    facts = {
        "kind": "features",
        "format_version": version,
        "rows": len(rows),
        "groups": len(rows.group_numbers.unique()),
        "classes": rows.classes if is_labelled else [],
        "counts": _counts(rows) if is_labelled else {},
        "descriptions": {label: text for label, text in rows.descriptions.items() if text},
        "novel_classes": [rows.classes[index] for index in novel],
        "trained_classes": None if rows.trained_classes is None else list(rows.trained_classes),
        "captions": 0 if rows.text is None else int(rows.text.any(2).sum()),
        **_origin(Encoders(rows.backbone or None, rows.recipe, rows.views, text_encoder)),
    }
    return facts | ({"digests": _digests(rows)} if with_digests else {})


def _counts(rows: FeatureSet | None) -> dict[Label, int]:
    return dict(zip(rows.classes, rows.counts.tolist(), strict=True)) if rows else {}


def _digests(rows: FeatureSet | None) -> list[dict[str, Any]]:
    if rows is None:
        return []
    names = [{}] * len(rows) if rows.ids is None else [{"id": name} for name in rows.ids.tolist()]
    columns = zip(row_digests(rows).tolist(), rows.row_labels, names, strict=True)
    return [{"digest": digest, "label": label, **name} for digest, label, name in columns]


def _origin(encoders: Encoders) -> dict[str, Any]:
    """A bundle's networks go by the names and revisions of their originals."""
    original = encoders.original()
    recipe = original.recipe or {}
    text_encoder = original.text_encoder and dict(zip(("name", "revision"), original.text_encoder, strict=True))
    return {
        "backbone": original.backbone,
        "networks": [_network(entry) for entry in recipe.get("encoders", ())],
        "frames": recipe.get("frames"),
        "width": encoders.width,
        "views": [_view(view) for view in original.views],
        "text_encoder": text_encoder,
    }


def _network(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ("name", "revision", "preprocess")} | {"trained_here": entry["embedded"]}


def _view(view: View) -> dict[str, Any]:
    return {"name": view.name, "width": view.width, "reads_text": view.text_encoder is not None}


def _estimate(contents: Contents) -> dict[str, Any] | None:
    """As `teach --json` prints it. A model of format version 1 would have to be fitted again for that."""
    if not (contents.predictor and contents.predictor.held_out):
        return None
    model = Classifier(None)
    model.contents = contents
    return model.estimate().summary()
