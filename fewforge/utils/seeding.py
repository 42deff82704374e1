"""Independent random streams, so that one run or episode never depends on another."""

import torch

from fewforge.utils.files import digest


def derive_seed(*key: object) -> int:
    return int(digest(*key)[:15], 16)


def random_stream(*key: object, device: torch.device | str = "cpu") -> torch.Generator:
    """The stream named by plain values, such as `(seed, "shots", run)`."""
    return torch.Generator(device).manual_seed(derive_seed(*key))
