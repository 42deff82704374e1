"""Independent random streams, so that one run or episode never depends on another."""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fewforge.utils.files import digest


def derive_seed(*key: object) -> int:
    return int(digest(*key)[:15], 16)


def random_stream(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    """The stream named by plain values, such as `(seed, "shots", run)`."""
    return torch.Generator(device).manual_seed(derive_seed(*key))


@cache
def random_signs(rows: int, columns: int, device: torch.device | str = "cpu") -> Tensor:
    """A (rows, columns) matrix of 1 and -1. It comes from a hash, so no release of any library can change it."""
    stream = hashlib.shake_128(f"{rows} x {columns}".encode()).digest(-(-rows * columns // 8))
    bits = np.unpackbits(np.frombuffer(stream, np.uint8), count=rows * columns).view(np.int8)
    return torch.from_numpy((2 * bits - 1).astype(np.float32).reshape(rows, columns)).to(device)
