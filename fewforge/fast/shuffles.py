"""Many shuffles at once, several times faster than `argsort` of random numbers."""

from typing import Any

import numpy as np

# Past this many positions, 32 bits would leave so few for the random part that ties would show.
MOST_NARROW_POSITIONS = 1024


def shuffled_positions(rng: np.random.Generator, counts: np.ndarray, most: int, drawn: int) -> np.ndarray:
    """For each of `counts`, the first `drawn` of a shuffle of `range(count)` that the rest of `range(most)` follows.

    Each position gets a key that is random in its high bits and holds the position in its low bits. Sorting the keys
    then shuffles the positions, and NumPy sorts far faster than it finds the order of a sort.
    """
    dtype: Any = np.uint32 if most <= MOST_NARROW_POSITIONS else np.uint64
    positions = np.arange(most, dtype=dtype)
    low_bits = dtype(2 ** (most - 1).bit_length() - 1)
    high_bits = ~low_bits

    key_count = counts.size * most
    random_words = rng.bit_generator.random_raw(-(-key_count * positions.itemsize // 8))
    keys = random_words.view(dtype)[:key_count].reshape(*counts.shape, most)
    keys &= high_bits

    # A position past its count gets all high bits, which sorts it last. Each count's pattern is made only once.
    possible_counts = np.arange(counts.min(), counts.max() + 1)
    patterns = np.where(positions < possible_counts[:, None], positions, positions | high_bits)
    keys |= patterns[counts - counts.min()]
    keys.sort()
    return (keys[..., :drawn] & low_bits).astype(np.int64)
