"""The migration of checkpoints of format version 1, whose layers held several runs or members in one tensor."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fewforge.errors import InputError
from fewforge.utils.networks_version_1 import Weights, by_member, of_one_run
from fewforge.utils.storage import load_network, network_path, stored_provenance

CRITIC_NAMES = {
    "critic.on_features": "critic.on_features.weight",
    "critic.on_conditions": "critic.on_conditions.weight",
    "critic.bias": "critic.on_conditions.bias",
    "critic.output": "critic.output.weight",
}
MOMENTS = ("exp_avg", "exp_avg_sq")


def upgraded(checkpoint: dict[str, Any], position: int) -> dict[str, Any]:
    """The run at `position`. The encoder's layers have not changed."""
    weights = checkpoint["state_dict"]
    convert: Callable[[Weights], Weights]
    optimized: list[tuple[str, ...]]
    if "cptn.scale" in weights:
        convert, optimized = partial(_one_run, position=position), [("cptn.layers.",)]
    elif "gan.scale" in weights:
        convert, optimized = partial(_one_run, position=position), [("gan.generator.", "gan.decoder."), ("critic.",)]
    elif "generator.unwhitening" in weights:
        convert, optimized = _members, [("generator.first.", "generator.last.")]
    elif "exported.text_mean" in weights:
        convert, optimized = _contiguous, [("generator.",), ("discriminator.",)]
    else:
        return dict(checkpoint)
    optimizers = [
        _optimizer(state, [name for name in weights if name.startswith(prefixes)], convert)
        for state, prefixes in zip(checkpoint["optimizer_states"], optimized, strict=True)
    ]
    return checkpoint | {"state_dict": convert(weights), "optimizer_states": optimizers}


def arguments(checkpoint: dict[str, Any], path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The first run's settings, and the sizes that its data gave. Some are known only to the network beside it."""
    run, weights = checkpoint["fewforge"]["runs"][0], checkpoint["state_dict"]
    beside = network_path(path.parent, run["run"])
    known = load_network(beside).settings if stored_provenance(beside).get("key") == run["key"] else {}
    found = run["recipe"]["model"].get("init_args", {}) | {"cptn": None}
    if "class_head.1.weight" in weights:
        text_width = len(weights.get("caption_head.weight", ()))
        return found | {"classes": len(run["classes"]), "text_width": text_width, "centre_crop": True}
    found |= {"width": run["width"], "text_width": run["text_width"], "classes": len(run["classes"])}
    if "generator.unwhitening" in weights:
        folds = known.get("held_out") or [run["classes"]] * (len(weights["generator.first.weight"]) - 1)
        return found | {"class_names": run["classes"], "held_out": folds}
    if "exported.text_mean" in weights:
        return found
    if (signed := given.get("signed", known.get("signed"))) is None:
        raise InputError(
            f"{path} does not say whether its features can be negative, and {beside.name} is not beside it. "
            "Give signed=True or signed=False."
        )
    if (first_layer := weights.get("gan.cptn.layers.0.weight")) is not None:
        found["cptn"] = {
            "width": run["width"],
            "signed": signed,
            "pooling": found["pooling"],
            "hidden": first_layer.shape[1],
        }
    return found | {"signed": signed}


def _one_run(weights: Weights, position: int) -> Weights:
    return {CRITIC_NAMES.get(name, name): tensor.clone() for name, tensor in of_one_run(weights, position).items()}


def _contiguous(weights: Weights) -> Weights:
    """The tcGAN's convolutions had another memory layout, and a fused Adam needs its moments in that of the weights."""
    return {name: tensor.contiguous() for name, tensor in weights.items()}


def _members(weights: Weights) -> Weights:
    inner = by_member({name.removeprefix("generator."): tensor for name, tensor in weights.items()})
    return {f"generator.{name}": tensor for name, tensor in inner.items()}


def _optimizer(optimizer: dict[str, Any], names: list[str], convert: Callable[[Weights], Weights]) -> dict[str, Any]:
    """Adam's moments have the shapes of the weights with these names, so they change as those do."""
    old = optimizer["state"]
    moments = {kind: convert({names[index]: old[index][kind] for index in sorted(old)}) for kind in MOMENTS}
    state = {
        index: {"step": old[0]["step"].clone()} | {kind: moments[kind][name] for kind in MOMENTS}
        for index, name in enumerate(moments["exp_avg"])
    }
    return {"state": state, "param_groups": [optimizer["param_groups"][0] | {"params": list(state)}]}
