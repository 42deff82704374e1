"""The one device policy: where to compute, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from fewforge.errors import InputError

DEVICE_TYPES = ("cuda", "mps", "cpu")  # The fastest first.
PRECISION_VARIABLE = "FEWFORGE_PRECISION"
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}

_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


def best_device() -> torch.device:
    """The device that `using_device` chose, or else the fastest one of this machine."""
    return _chosen.get() or torch.device(next(kind for kind in DEVICE_TYPES if _device_count(kind)))


def chosen_device() -> torch.device | None:
    return _chosen.get()


@contextmanager
def using_device(name: str | torch.device | None) -> Iterator[None]:
    """Compute on this device within the block. None changes nothing."""
    token = _chosen.set(_chosen.get() if name is None else named_device(name))
    try:
        yield
    finally:
        _chosen.reset(token)


def named_device(name: str | torch.device) -> torch.device:
    kind, _, index = str(name).partition(":")
    if kind not in DEVICE_TYPES or not (index or "0").isdecimal():
        raise InputError(f"There is no device {str(name)!r}. Choose cpu, mps, cuda or cuda:N.")
    if int(index or 0) >= _device_count(kind):
        raise InputError(f"PyTorch finds no device {name} on this machine. Leave the device out, or choose cpu.")
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


@cache
def has_fast_bf16(device_type: str) -> bool:
    """Whether bfloat16 products run in hardware. Emulated ones are slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def fast_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bf16(device.type) else torch.float32


def asked_precision() -> torch.dtype | None:
    """The precision that the user wants of pretrained networks, or None for the fastest, which may be int8."""
    name = os.environ.get(PRECISION_VARIABLE, "").strip().lower()
    if name and name not in PRECISIONS:
        raise InputError(f"{PRECISION_VARIABLE} is {name!r}. Set it to {' or '.join(PRECISIONS)}, or unset it.")
    return PRECISIONS.get(name)


def network_dtype(device: torch.device) -> torch.dtype:
    return asked_precision() or fast_dtype(device)


def _device_count(kind: str) -> int:
    if kind == "cuda":
        return torch.cuda.device_count() if torch.cuda.is_available() else 0
    return int(kind == "cpu" or torch.backends.mps.is_available())
