"""The format of checkpoints: Lightning's own, with a record under `fewforge`."""

import pickle
from pathlib import Path
from typing import Any

import torch

from fewforge.errors import InputError
from fewforge.fast.stacked import unstack
from lightning_modules import checkpoints_version_1

FORMAT_VERSION = 2

Checkpoint = dict[str, Any]


def mark(checkpoint: Checkpoint, **record: Any) -> None:
    checkpoint["fewforge"] = checkpoint.get("fewforge", {}) | {"format_version": FORMAT_VERSION} | record


def read_checkpoint(path: Path) -> Checkpoint:
    """Load tensors and plain values only."""
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        if checkpoint["fewforge"]["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{path} has a later checkpoint format. Upgrade fewforge to read it.")
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not a fewforge checkpoint, or is damaged. Remove it, or give another.") from error
    return checkpoint


def runs_of(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """What each of the checkpoint's runs was trained on. Only the command line records that."""
    return checkpoint["fewforge"].get("runs", [])


def of_run(checkpoint: Checkpoint, position: int) -> Checkpoint:
    """One of `runs_of` in today's format. A stack of today's format is left whole, since a stack loads it."""
    if checkpoint.get("fewforge", {}).get("format_version") != 1:
        return checkpoint
    upgraded = checkpoints_version_1.upgraded(checkpoint, position)
    mark(upgraded, runs=[runs_of(checkpoint)[position]])
    return upgraded


def split_stack(checkpoint: Checkpoint) -> list[Checkpoint]:
    """A stack's checkpoint as those that its runs would have saved alone."""
    singles = []
    for position, run in enumerate(runs_of(checkpoint)):
        optimizers = [
            optimizer | {"state": {index: unstack(state, position) for index, state in optimizer["state"].items()}}
            for optimizer in checkpoint["optimizer_states"]
        ]
        single = checkpoint | {
            "state_dict": unstack(checkpoint["state_dict"], position),
            "optimizer_states": optimizers,
        }
        mark(single, runs=[run])
        singles.append(single)
    return singles


def missing_arguments(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The module's arguments for a checkpoint of format version 1, which saved no hyperparameters."""
    try:
        checkpoint = read_checkpoint(path)
    except InputError:
        return {}  # Lightning says what is wrong with it, unless the caller trusts it.
    is_old = checkpoint["fewforge"]["format_version"] == 1
    return checkpoints_version_1.arguments(checkpoint, path, given) if is_old else {}
