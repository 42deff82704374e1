"""The migration of networks of format version 1, whose layers held several runs or members in one tensor."""

from typing import Any

from torch import Tensor

Weights = dict[str, Tensor]


def upgraded(kind: str, settings: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    if kind == "ContrastiveGenerator":
        settings["fold_members"] = settings.pop("understudies")
        return settings, by_member(weights)
    if kind in ("PrototypeNetwork", "ProtoGenerator"):
        del settings["runs"]
        if settings.get("cptn"):
            del settings["cptn"]["runs"]
        return settings, of_one_run(weights, 0)
    return settings, weights


def of_one_run(weights: Weights, position: int) -> Weights:
    """(R, outputs, inputs) weights and (R, 1, outputs) biases to those of plain layers."""
    return {
        name: tensor[position, 0] if name.endswith("bias") else tensor[position] for name, tensor in weights.items()
    }


def by_member(weights: Weights) -> Weights:
    """The contrastive generator's two stacked layers to one plain network per member."""
    layers = {name: tensor for name, tensor in weights.items() if name.startswith(("first.", "last."))}
    members = {
        f"members.{member}.{name}": tensor.clone()
        for member in range(len(weights["first.weight"]))
        for name, tensor in of_one_run(layers, member).items()
    }
    return {name: tensor for name, tensor in weights.items() if name not in layers} | members
