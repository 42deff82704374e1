"""The distances between the rows of a pool in each of its V views, for E episodes at once."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, widths_of
from fewforge.methods.auto.space import mean_distances, squared_distances, unit_views
from fewforge.methods.products import look_up, pick_columns

# A table's rounding errors grow with the rows' distance from the pool's mean, and with their length. It serves
# episodes whose mean squared distance is above these shares of the two squares.
LEAST_SHARE_OF_OFFSET, LEAST_SHARE_OF_LENGTH = 1e-2, 1e-8
# Adding up this many cells of whole rows costs as much as looking up one.
SUMS_PER_LOOK_UP = 16


class ViewDistances:
    """Squared distances, worked out from the features when they are asked for."""

    def __init__(self, pool: FeatureSet) -> None:
        self.features, self.widths = pool.features, widths_of(pool.views)

    def spreads(self, rows: Tensor) -> Tensor:
        """(E, S) rows to their (E, V) `mean_distances`."""
        return mean_distances(self._views(rows))

    def among(self, rows: Tensor) -> Tensor:
        """(E, S) rows to (E, V, S, S)."""
        centred = (view - view.mean(1, keepdim=True) for view in self._views(rows))
        return torch.stack([squared_distances(view, view) for view in centred], 1)

    def mixed(self, rows: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
        """(E, S) and (E, Q) rows to the (E, S, Q) sum of their views' distances under (E, V) weights."""
        gains = weights.sqrt().repeat_interleave(torch.tensor(self.widths), 1)[:, None]
        left, right = (torch.cat(self._views(side), 2) for side in (rows, columns))
        centre = left.mean(1, keepdim=True)
        return squared_distances(left.sub_(centre).mul_(gains), right.sub_(centre).mul_(gains))

    def _views(self, rows: Tensor) -> list[Tensor]:
        return unit_views(F.embedding(rows, self.features), self.widths)


class DistanceTable(ViewDistances):
    """The same from a table of all pairs of rows. The pool's mean only keeps the rounding errors small."""

    def __init__(self, pool: FeatureSet) -> None:
        super().__init__(pool)
        views = unit_views(pool.features, self.widths)
        self.centred = [view - view.mean(0) for view in views]
        self.lengths, self.offsets = (
            torch.stack([view.square().sum(1) for view in own], 1) for own in (views, self.centred)
        )
        self.table = torch.empty(len(views), len(pool), len(pool))
        for table, view in zip(self.table, self.centred, strict=True):
            table.copy_(squared_distances(view, view)).fill_diagonal_(0)

    def resolves(self, rows: Tensor, spreads: Tensor) -> Tensor:
        """(E,) whether (E, S) rows with these (E, V) spreads lie far enough apart for the table's precision."""
        least = LEAST_SHARE_OF_OFFSET * self.offsets[rows] + LEAST_SHARE_OF_LENGTH * self.lengths[rows]
        return (spreads > least.mean(1)).all(1)

    def spreads(self, rows: Tensor) -> Tensor:
        count = rows.shape[1]
        sums = torch.stack([F.embedding_bag(rows, view, mode="sum").square_().sum(1) for view in self.centred], 1)
        return 2 * (self.offsets[rows].sum(1) - sums / count) / (count - 1)

    def among(self, rows: Tensor) -> Tensor:
        return torch.stack([look_up(table, rows, rows) for table in self.table], 1)

    def mixed(self, rows: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
        views, size, _ = self.table.shape
        if columns.shape[1] * SUMS_PER_LOOK_UP < size:
            cells = torch.stack([look_up(table, rows, columns) for table in self.table], 1)
            return (weights[:, None] @ cells.flatten(2)).view(*rows.shape, -1)
        bags = (rows[..., None] + size * torch.arange(views)).flatten(0, 1)
        shares = weights.repeat_interleave(rows.shape[1], 0)
        whole = F.embedding_bag(bags, self.table.flatten(0, 1), mode="sum", per_sample_weights=shares)
        return pick_columns(whole.unflatten(0, rows.shape), columns)
