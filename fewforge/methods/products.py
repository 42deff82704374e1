"""Inner products between class means and queries, for many episodes at once."""

from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.methods.base import Task

MAX_TABLE_ROWS = 8192
# Copying this many cells of a row in one piece costs as much as looking up one.
CELLS_PER_LOOK_UP = 4


class MeanProducts:
    """Products of (N, D) `queries` with episode means of (N, D) `shots`, two views of the same N rows.

    A mean's product is the mean of its rows' products. So when episodes are many and rows few, one table of all
    row pairs turns each product into look-ups.
    """

    def __init__(self, shots: Tensor, queries: Tensor, task: Task) -> None:
        self.shots, self.queries = shots, queries
        rows = len(shots)
        query_rows = task.episodes * task.way * (task.queries or 50)
        pays = rows <= MAX_TABLE_ROWS and query_rows * (task.way + 30) > rows**2
        self.table = fast_linear(shots, queries) if pays else None

    def means(self, support: Tensor) -> Tensor:
        """(E, way, shot) rows to (E, way, D) means."""
        return _mean_rows(self.shots, support)

    def __call__(self, support: Tensor, queries: Tensor) -> Tensor:
        """(E, way, shot) and (E, Q) rows to (E, way, Q) products."""
        if self.table is None:
            return self.means(support) @ F.embedding(queries, self.queries).mT
        if support.shape[2] == 1:
            return look_up(self.table, support[..., 0], queries)
        if queries.shape[1] * support.shape[2] * CELLS_PER_LOOK_UP < len(self.table):
            return look_up(self.table, support, queries[:, None]).mean(2)
        return pick_columns(_mean_rows(self.table, support), queries)


def pick_columns(matrices: Tensor, columns: Tensor) -> Tensor:
    """(E, A, N) matrices at each episode's own (E, Q) columns, as (E, A, Q)."""
    return matrices.gather(2, columns[:, None].expand(-1, matrices.shape[1], -1))


def look_up(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """An (M, N) table of fewer than 2 ** 31 cells at (..., A) rows and (..., B) columns, as (..., A, B)."""
    if rows.ndim == 2 and columns.shape[1] * CELLS_PER_LOOK_UP >= table.shape[1]:
        return pick_columns(F.embedding(rows, table), columns)
    # With 32-bit indices along one dimension, this is twice as fast as `take` or `gather`.
    cells = rows.int()[..., :, None] * table.shape[1] + columns.int()[..., None, :]
    return table.flatten().index_select(0, cells.flatten()).view(cells.shape)


def _mean_rows(matrix: Tensor, support: Tensor) -> Tensor:
    bags = support.flatten(0, 1)
    weights = matrix.new_full(bags.shape, 1 / bags.shape[1])
    return F.embedding_bag(bags, matrix, mode="sum", per_sample_weights=weights).unflatten(0, support.shape[:2])
