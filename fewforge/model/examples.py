"""A model's growing stock of labelled rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet, Label
from fewforge.utils.seeding import derive_seed


def plain_labels(labels: Any) -> list[Label]:
    values = [labels] if isinstance(labels, str | int | np.generic) else list(labels)
    plain = [value.item() if hasattr(value, "item") else value for value in values]
    plain = [int(value) if isinstance(value, float) and value.is_integer() else value for value in plain]
    if not (all(isinstance(value, str) for value in plain) or all(isinstance(value, int) for value in plain)):
        raise InputError("A model's labels must be all strings or all integers.")
    return plain


def anonymous(rows: FeatureSet) -> FeatureSet:
    """Drop file names, and turn source names into numbers, so that a saved model gives neither away."""
    groups = None if rows.groups is None else np.array([derive_seed(group) for group in rows.groups.tolist()])
    return replace(rows, ids=None, novel=None, groups=groups)


def merged(parts: Sequence[FeatureSet | None]) -> FeatureSet | None:
    """All rows in an order that does not depend on how they arrived. Of a repeated row, the latest counts."""
    sets = [part for part in parts if part is not None]
    if not sets:
        return None
    labels = plain_labels([name for part in sets for name in np.asarray(part.classes)[part.labels.numpy()].tolist()])
    classes, indices = np.unique(labels, return_inverse=True)
    features = torch.cat([part.features for part in sets]) if len(sets) > 1 else sets[0].features
    whole = FeatureSet(
        features,
        torch.from_numpy(indices),
        classes.tolist(),
        blocks=sets[-1].blocks or sets[0].blocks,
        **_columns(sets),
    )
    keys = features[:, :8].numpy().T[::-1]
    order = torch.from_numpy(np.lexsort((*keys, features.sum(1).numpy(), indices)))
    alike = (whole.labels[order[:-1]] == whole.labels[order[1:]]) & (
        features[order[:-1], :8] == features[order[1:], :8]
    ).all(1)
    keep = torch.ones(len(order), dtype=torch.bool)
    for position in alike.nonzero()[:, 0].tolist():
        earlier, later = order[position : position + 2]
        if torch.equal(features[earlier], features[later]):
            keep[position] = False
            if whole.text is not None and not whole.text[later].any():
                whole.text[later] = whole.text[earlier]
    return whole.take(order[keep])


def without(rows: FeatureSet | None, labels: Collection[Label]) -> FeatureSet | None:
    if rows is None:
        return None
    kept = [position for position, name in enumerate(rows.classes) if name not in labels]
    if len(kept) == len(rows.classes):
        return rows
    return rows.take(rows.rows_of(torch.tensor(kept))) if kept else None


def _columns(sets: Sequence[FeatureSet]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if texts := [part.text for part in sets if part.text is not None]:
        if len(widths := {text.shape[2] for text in texts}) > 1:
            raise InputError(f"The caption vectors differ in width: {sorted(widths)}. Use one text encoder.")
        most = max(text.shape[1] for text in texts)
        filled = (torch.zeros(len(part), 0, *widths) if part.text is None else part.text for part in sets)
        columns["text"] = torch.cat([F.pad(text, (0, 0, 0, most - text.shape[1])) for text in filled])
    if any(part.groups is not None for part in sets):
        columns["groups"] = np.concatenate([_own_groups(part) if part.groups is None else part.groups for part in sets])
    if any(part.validation is not None for part in sets):
        columns["validation"] = np.concatenate(
            [np.zeros(len(part), bool) if part.validation is None else part.validation for part in sets]
        )
    return columns


def _own_groups(rows: FeatureSet) -> np.ndarray:
    return np.array([derive_seed(row) for row in rows.features[:, :8].tolist()])
