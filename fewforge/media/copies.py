"""Mirrored and turned copies of a picture, which stand in for the examples that a class lacks."""

from collections.abc import Callable

import numpy as np

# Stored models keep the copies' features in this order.
COPIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": np.fliplr,
    "turned left": lambda pixels: np.rot90(pixels, 1),
    "turned right": lambda pixels: np.rot90(pixels, -1),
}
