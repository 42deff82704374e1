"""Networks as safetensors files. A file names a kind from a fixed list, so loading it runs no code from it."""

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from fewforge.errors import InputError
from fewforge.utils import networks_version_1
from fewforge.utils.files import written_whole
from fewforge.utils.plugins import Plugin, Spec, reading
from fewforge.utils.sharing import shareable_provenance

FORMAT_VERSION = 2
# Mapped tensors hold on to their file, which Windows then refuses to replace or remove.
UNMAPPED = "pread"
KINDS = {
    "HalfResNet": "fewforge.backbones.resnet",
    "OwnEncoder": "fewforge.backbones.own_trained",
    "TextGenerator": "fewforge.generators.tcgan",
    "PrototypeNetwork": "fewforge.networks.cptn",
    "ProtoGenerator": "fewforge.generators.protogan",
    "ContrastiveGenerator": "fewforge.generators.contrastive",
    "FinalClassifier": "fewforge.networks.classifier",
}

Part = Spec | type[nn.Module] | nn.Module | None
"""A network in place of the usual one: a class path or config, a class, or an instance. None keeps the usual one."""


class Network(nn.Module):
    """A module that can be rebuilt from its constructor's plain arguments and its weights.

    Attributes:
        settings: The constructor's arguments.
        provenance: The class split and the features that the network was trained on.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.provenance: dict[str, Any] = {}


def build_part(part: Part, usual: Callable[..., nn.Module], **sizes: Any) -> nn.Module:
    """The `usual` network with these sizes, or a researcher's own with those that its constructor takes."""
    if part is None:
        return usual(**sizes)
    if isinstance(part, nn.Module):
        return part
    with torch.device("cpu"):  # Even while a file loads, since it may hold tensors that no file stores.
        network = Plugin.named(part, "network").build(**sizes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{type(network).__name__} is to replace a network, so it must be a torch.nn.Module.")
    return network


def part_record(part: Part) -> dict[str, Any] | None:
    """The plain values that stand for a part in a file. Of an instance, only its class is known."""
    if part is None:
        return None
    return Plugin.named(type(part) if isinstance(part, nn.Module) else part, "network").record


def save_network(network: Network, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "kind": type(network).__name__,
        "settings": network.settings,
        "provenance": shareable_provenance(network.provenance),
    }
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    with written_whole(path) as partial:
        partial.write_bytes(save(weights, metadata={"fewforge": json.dumps(header)}))


def load_network(path: Path) -> Any:
    """Load a `Network` on the CPU, in evaluation mode."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Run the stage that writes it first.")
    try:
        with safe_open(path, "pt", backend=UNMAPPED) as file:
            header = json.loads(file.metadata()["fewforge"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"format version {header['format_version']} needs a newer fewforge")
        settings = header["settings"]
        if header["format_version"] == 1:
            settings, weights = networks_version_1.upgraded(header["kind"], settings, weights)
        kind = getattr(importlib.import_module(KINDS[header["kind"]]), header["kind"])
        # Sizes in the header allocate nothing until the weights agree with them.
        with torch.device("meta"), reading(path):
            network = kind(**settings)
        network.load_state_dict(weights, assign=True)
        network.provenance = dict(header["provenance"])
    except InputError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is not a network that fewforge saved, or is damaged: {error}. Copy it again, or train it again."
        ) from error
    return network.requires_grad_(False).eval()


def network_path(stage_folder: Path, run: int) -> Path:
    return stage_folder / f"network-{run}.safetensors"


def stored_provenance(path: Path) -> dict[str, Any]:
    """A stored network's provenance without its weights, or nothing if there is no such network."""
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads(file.metadata()["fewforge"])["provenance"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return {}
