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
    signs_of_byte = torch.from_numpy(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1)).float() * 2 - 1
    signs = signs_of_byte.index_select(0, torch.frombuffer(bytearray(stream), dtype=torch.uint8).int())
    return signs.flatten()[: rows * columns].view(rows, columns).to(device)
