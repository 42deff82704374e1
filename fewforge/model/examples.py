"""A model's growing stock of labelled rows. It knows each by its content, and holds no name of a file or a group."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, Label
from fewforge.media.near_copies import HASH_BYTES
from fewforge.utils.files import DIGEST_LENGTH, bytes_digest
from fewforge.utils.seeding import derive_seed

log = logging.getLogger(__name__)

# The features of one file move this little between batches and precisions, in one minus their cosine.
SAME_FILE = 2e-4
ROWS_PER_PASS = 1024
DIGEST = re.compile(f"[0-9a-f]{{{DIGEST_LENGTH}}}")


def anonymous(rows: FeatureSet) -> FeatureSet:
    """The rows as a model keeps them: each with a digest, a perceptual hash or zeros, and a group number."""
    digests = row_digests(rows)
    hashes = rows.hashes if rows.hashes is not None and rows.hashes.shape[1] == HASH_BYTES else None
    names = digests if rows.groups is None else rows.groups
    return replace(
        rows,
        ids=None,
        novel=None,
        test=None,
        captions=None,
        descriptions={},
        digests=digests,
        hashes=np.zeros((len(rows), HASH_BYTES), np.uint8) if hashes is None else hashes,
        groups=np.array([derive_seed(str(name)) for name in names.tolist()]),
    )


def row_digests(rows: FeatureSet) -> np.ndarray:
    """(N,) the digest of each row's file, or of its features where it came without one."""
    if rows.digests is None:
        return np.array([bytes_digest(row.tobytes()) for row in rows.features.numpy()])
    texts = map(str, rows.digests.tolist())  # A feature file may bring digests of another kind.
    return np.array([text if DIGEST.fullmatch(text) else bytes_digest(text.encode()) for text in texts])


def with_groups_per_class(rows: FeatureSet) -> FeatureSet:
    """In a feature file that `extract` did not write, each class may number its groups afresh."""
    if rows.groups is None or rows.digests is not None:
        return rows
    return replace(
        rows, groups=np.array([repr(pair) for pair in zip(rows.row_labels, rows.groups.tolist(), strict=True)])
    )


def merged(parts: Sequence[FeatureSet | None]) -> FeatureSet | None:
    """All rows of `anonymous` sets, in an order that does not depend on how they arrived. Repeated rows count once."""
    sets = [part for part in parts if part is not None]
    if not sets:
        return None
    classes, labels = np.unique([label for part in sets for label in part.row_labels], return_inverse=True)
    whole = replace(sets[-1], labels=torch.from_numpy(labels), classes=classes.tolist(), **_columns(sets))
    keys = list(zip(labels.tolist(), whole.digests.tolist(), strict=True))  # type: ignore[union-attr]
    latest = {key: row for row, key in enumerate(keys)}
    return whole.take(torch.tensor([latest[key] for key in sorted(latest)]))


def updated(old: FeatureSet | None, new: FeatureSet) -> FeatureSet | None:
    """`old` and `new` merged. An example that is taught again keeps only its new label."""
    if old is None:
        return merged([new])
    following = successors(old, new)
    again = (following >= 0).nonzero()[:, 0]
    if old.text is not None:  # Captions stay, unless new ones come.
        captions = old.text.new_zeros(len(new), *old.text.shape[1:]).index_copy_(0, following[again], old.text[again])
        if new.text is not None:
            captions, given = _padded([captions, new.text])
            captions = torch.where(given.flatten(1).any(1)[:, None, None], given, captions)
        new = replace(new, text=captions)
    before, after = old.row_labels, new.row_labels
    moves = [(before[row], after[following[row]]) for row in again.tolist()]
    if moved := [f"{source} to {target}" for source, target in moves if source != target]:
        log.warning("Examples that were taught before under another label have moved: %s.", name_some(moved))
    kept = (following < 0).nonzero()[:, 0]
    return merged([old.take(kept) if len(kept) else None, new])


def without(rows: FeatureSet | None, labels: Collection[Label]) -> FeatureSet | None:
    if rows is None:
        return None
    kept = [index for index, name in enumerate(rows.classes) if name not in labels]
    if len(kept) == len(rows.classes):
        return rows
    return rows.take(rows.rows_of(torch.tensor(kept))) if kept else None


def digests_of(*parts: FeatureSet | None) -> set[str]:
    return {
        digest for part in parts if part is not None and part.digests is not None for digest in part.digests.tolist()
    }


def successors(old: FeatureSet, new: FeatureSet) -> Tensor:
    """(N,) for each old row, the new row with the same content, or -1."""
    assert old.digests is not None and new.digests is not None and old.hashes is not None and new.hashes is not None
    row_of = {digest: row for row, digest in enumerate(new.digests.tolist())}
    following = torch.tensor([row_of.get(digest, -1) for digest in old.digests.tolist()])
    if new.hashes.any() and new.width == old.width:  # A row that came without its file is known only by its features.
        unknown = (torch.from_numpy(~old.hashes.any(1)) & (following < 0)).nonzero()[:, 0]
        units = F.normalize(new.features, dim=1)
        for rows in unknown.split(ROWS_PER_PASS):
            cosines, nearest = (F.normalize(old.features[rows], dim=1) @ units.T).max(1)
            following[rows] = torch.where(cosines > 1 - SAME_FILE, nearest, -1)
    return following


def _columns(sets: Sequence[FeatureSet]) -> dict[str, Any]:
    if len(sets) == 1:
        return {}
    columns: dict[str, Any] = {"features": torch.cat([part.features for part in sets]), "copies": None}
    for key in ("groups", "digests", "hashes"):
        columns[key] = np.concatenate([getattr(part, key) for part in sets])
    if all(part.copies is not None for part in sets):  # Copies of only some classes would favour those.
        columns["copies"] = torch.cat([part.copies for part in sets if part.copies is not None])
    if texts := [part.text for part in sets if part.text is not None]:
        filled = [torch.zeros(len(part), 0, texts[0].shape[2]) if part.text is None else part.text for part in sets]
        columns["text"] = torch.cat(_padded(filled))
    if any(part.validation is not None for part in sets):
        marks = [np.zeros(len(part), bool) if part.validation is None else part.validation for part in sets]
        columns["validation"] = np.concatenate(marks)
    return columns


def _padded(texts: Sequence[Tensor]) -> list[Tensor]:
    """(N, K, T) caption vectors with equally many captions."""
    if len(widths := {text.shape[2] for text in texts}) > 1:
        raise InputError(f"The caption vectors differ in width: {sorted(widths)}. Use one text encoder.")
    most = max(text.shape[1] for text in texts)
    return [F.pad(text, (0, 0, 0, most - text.shape[1])) for text in texts]
