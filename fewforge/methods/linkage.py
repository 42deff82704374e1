"""Two ways of joining rows into groups. SciPy has both, but takes longer to import than a small model takes to fit."""

import numpy as np
import torch
from torch import Tensor


def average_linkage(distances: np.ndarray, limit: float) -> np.ndarray:
    """(N,) the first row of each row's cluster, where clusters join up to a mean (N, N) distance of `limit`.

    It follows a chain of nearest neighbours until two clusters are each other's nearest.
    """
    distances = np.triu(distances, 1).astype(np.float64)
    distances += distances.T
    np.fill_diagonal(distances, np.inf)
    firsts, sizes = np.arange(len(distances)), np.ones(len(distances))
    for start in np.flatnonzero(distances.min(1) <= limit):
        chain: list[int] = []
        while chain or distances[start].min() <= limit:
            chain = chain or [int(start)]
            row = distances[chain[-1]]
            if len(chain) == 1 or row.min() < row[chain[-2]]:
                chain = [*chain, int(row.argmin())] if row.min() <= limit else []
                continue
            pair = kept, gone = sorted((chain.pop(), chain.pop()))
            distances[kept] = distances[:, kept] = sizes[pair] @ distances[pair] / sizes[pair].sum()
            distances[gone] = distances[:, gone] = np.inf
            sizes[kept] += sizes[gone]
            firsts[firsts == gone] = kept
    return firsts


def joined_groups(first: Tensor, second: Tensor) -> Tensor:
    """Rows that share a number in either (..., N) grouping, even through others, get their lowest number in `first`."""
    joined, size = first, 1 + int(torch.maximum(first, second).max())
    while True:
        earlier = joined
        for numbers in (second, first):
            lowest = joined.new_zeros(*joined.shape[:-1], size)
            joined = lowest.scatter_reduce_(-1, numbers, joined, "amin", include_self=False).gather(-1, numbers)
        if torch.equal(joined, earlier):
            return joined
