"""Whether a model already has a file among its examples, and which of them lie nearest to a file."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, Label
from fewforge.methods.auto.defaults import defaults_for
from fewforge.methods.auto.space import squared_distances
from fewforge.model.contents import Contents
from fewforge.model.examples import ROWS_PER_PASS, SAME_FILE
from fewforge.model.plain_space import plain_space


class Taught:
    """A model's examples and base rows. Each is known by its digest, or by its features where there is no file's."""

    def __init__(self, contents: Contents) -> None:
        self._digests = contents.digests
        # Among a user's own features, rows that point the same way need not be the same.
        self._parts = [rows for rows in (contents.examples, contents.base) if rows and contents.encoders.backbone]

    def find(self, features: Tensor, digests: Sequence[str], from_files: bool) -> list[str | None]:
        """For each of (N, D) rows and their digests, the digest under which the model has it, or None."""
        found = [digest if digest in self._digests else None for digest in digests]
        for rows in self._parts:
            assert rows.digests is not None and rows.hashes is not None
            compared = torch.from_numpy(~rows.hashes.any(1) | (not from_files)).nonzero()[:, 0]
            for part in compared.split(ROWS_PER_PASS) if len(compared) else ():
                cosines, nearest = (F.normalize(features, dim=1) @ F.normalize(rows.features[part], dim=1).T).max(1)
                for row in (cosines > 1 - SAME_FILE).nonzero()[:, 0].tolist():
                    found[row] = found[row] or str(rows.digests[part[nearest[row]]])
        return found


class Neighbours:
    """Looks up the nearest of some rows within one class."""

    def __init__(self, rows: FeatureSet) -> None:
        self._space = plain_space(rows, defaults_for(rows.views))
        points = self._space(rows.features)
        self._classes = {label: (own, points[own]) for label, own in zip(rows.classes, rows.rows_by_class, strict=True)}

    def nearest(self, features: Tensor, label: Label, count: int) -> list[int]:
        """The rows of that class that lie nearest to (D,) features, the nearest first."""
        if label not in self._classes:
            return []
        own, points = self._classes[label]
        return own[squared_distances(self._space(features[None]), points)[0].argsort()[:count]].tolist()
