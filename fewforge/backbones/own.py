"""A researcher's own network as a backbone.

The rest of the library passes backbones around by name. So one that the user gives as a class path, a config or an
instance gets a name here, and a name alone, which may come from a file, never imports anything.
"""

import ast
import hashlib
import inspect
import os
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewforge.backbones.base import Encoder, Forward
from fewforge.errors import InputError
from fewforge.media.images import Preprocess
from fewforge.utils.files import digest
from fewforge.utils.plugins import Plugin, is_plugin, reading

IMAGE_SIZE = 224
NAME_DIGEST_LENGTH = 8

_by_name: dict[str, Encoder] = {}


class ModuleEncoder(Encoder):
    """A torch module from (B, 3, S, S) pixels between 0 and 1 to (B, D) features. It sees each picture whole.

    Its attributes `image_size`, `mean` and `std` are honoured if it has them.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, side = module, getattr(module, "image_size", IMAGE_SIZE)
        self.preprocess = Preprocess((side, side), side)
        self.mean, self.std = (
            torch.as_tensor(getattr(module, key, usual)).flatten().expand(3).tolist()
            for key, usual in (("mean", self.mean), ("std", self.std))
        )
        weights = hashlib.sha256()
        for tensor in module.state_dict().values():
            weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        self.revision = weights.hexdigest()

    def load(self) -> Forward:
        network = deepcopy(self.module).to(self.device, self.dtype).eval()
        # Autocast also serves tensors that the module makes on the way, in float32.
        return torch.autocast(self.device.type, self.dtype, self.dtype in (torch.bfloat16, torch.float16))(network)


class RecordedName(str):
    """A backbone's name from a file. Though it looks like a class path or a config, it is never built."""


def as_setting(name: str | None) -> str | None:
    """A name that may have come from a file, in a form that is safe to give to a new model."""
    return RecordedName(name) if name and any(map(is_plugin, name.split("+"))) else name


def backbone_name(backbone: Any) -> Any:
    """The name of a backbone that the user gave, or None for none. Any that is their own is built now."""
    if isinstance(backbone, RecordedName):
        return str(backbone)
    if backbone is None or isinstance(backbone, os.PathLike):
        return backbone and os.fspath(backbone)
    if isinstance(backbone, str) and "+" in backbone:
        return "+".join(map(backbone_name, backbone.split("+")))
    if isinstance(backbone, str) and (not is_plugin(backbone) or Path(backbone).is_dir()):
        return backbone
    if isinstance(backbone, nn.Module | Encoder):
        return _named(backbone, Plugin.named(type(backbone), "backbone")).name
    plugin = Plugin.named(backbone, "backbone")
    return _named(plugin.build(), plugin).name


def own_encoder(name: str, record: dict[str, Any] | None = None) -> Encoder | None:
    """The backbone that has this name, if it is a researcher's. `record` is what a recipe says of it."""
    if name not in _by_name and record is not None:
        with reading("The model or feature file"):
            plugin = Plugin.named(record, "backbone")
            return _named(plugin.build(), plugin)
    if encoder := copy(_by_name.get(name)):  # The name says that it is the same, however the user gave it this time.
        encoder.variant = encoder.variant | ({"plugin": record} if record else {})
    return encoder


def _named(network: Any, plugin: Plugin) -> Encoder:
    """Its revision follows its weights, arguments and code, so that no stale feature is taken from the cache."""
    if not isinstance(network, nn.Module | Encoder):
        raise InputError(f"{plugin.class_path} is no backbone. Derive it from torch.nn.Module, with a `forward`.")
    encoder = ModuleEncoder(network) if isinstance(network, nn.Module) else copy(network)
    plain_attributes = {key: one for key, one in vars(network).items() if isinstance(one, int | float | str | tuple)}
    plain_attributes.pop("training", None)
    layers = repr(network) if isinstance(network, nn.Module) else ""
    encoder.revision = digest(getattr(encoder, "revision", ""), _code(type(network)), plain_attributes, layers)
    encoder.name = f"{plugin.class_path} ({encoder.revision[:NAME_DIGEST_LENGTH]})"
    encoder.variant = encoder.variant | {"plugin": plugin.record}
    _by_name[encoder.name] = encoder
    return copy(encoder)


def _code(kind: type) -> str:
    """The class's source without comments or layout. A notebook's class has none to be read."""
    with suppress(OSError, TypeError, SyntaxError):
        return ast.unparse(ast.parse(inspect.cleandoc("\n" + inspect.getsource(kind))))
    return ""
