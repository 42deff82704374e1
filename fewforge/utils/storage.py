"""Networks as safetensors files. A file names a kind from a fixed list, so loading it runs no code from it."""

import importlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from fewforge.errors import InputError
from fewforge.utils.files import written_whole
from fewforge.utils.sharing import shareable_provenance

FORMAT_VERSION = 2
KINDS = {
    "HalfResNet": "fewforge.backbones.resnet",
    "TextGenerator": "fewforge.generators.tcgan",
    "PrototypeNetwork": "fewforge.networks.cptn",
    "ProtoGenerator": "fewforge.generators.protogan",
    "ContrastiveGenerator": "fewforge.generators.contrastive",
}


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
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["fewforge"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"format version {header['format_version']} needs a newer fewforge")
        if header["format_version"] == 1 and header["kind"] == "ContrastiveGenerator":
            header["settings"]["fold_members"] = header["settings"].pop("understudies")
        kind = getattr(importlib.import_module(KINDS[header["kind"]]), header["kind"])
        with torch.device("meta"):  # Sizes in the header allocate nothing until the weights agree with them.
            network = kind(**header["settings"])
        network.load_state_dict(weights, assign=True)
        network.provenance = dict(header["provenance"])
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a network that fewforge saved, or is damaged: {error}") from error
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
