"""Config files: how they are read, and how one builds on another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any
from unittest.mock import patch

from commands.runner.saved_config import config_text
from fewforge.errors import InputError, name_some
from fewforge.utils.files import read_text
from fewforge.utils.yaml_files import read_yaml

CONFIGS = Path(__file__).parents[2] / "configs"
CONFIG_FLAGS = ("--config", "-c")
MAX_PARENTS = 20
# Text names a class, or a file that holds the section.
SECTIONS: dict[str, Any] = {
    **dict.fromkeys(("model", "data", "evaluation"), dict | str),
    "init_args": dict,
    "quick": dict,
}


def read_config(path: Path) -> dict[str, Any]:
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long.
        raise InputError(f"The config {path} is not a file. Correct its name.")
    if not isinstance(config := read_yaml(path), dict):
        raise InputError(f"{path} must hold keys and values, such as `trainer: {{devices: 2}}`.")
    parts = [part for part in (config.get("model"), config.get("data")) if isinstance(part, dict)]
    for key, value in [*config.items(), *(("init_args", part.get("init_args")) for part in parts)]:
        if not isinstance(value or {}, SECTIONS.get(key, object)):
            raise InputError(f"In {path}, `{key}` must hold keys and values. Indent them below it.")
    return config


def lineage(path: Path) -> list[Path]:
    """The configs that `path` extends, the most general first, and then itself."""
    configs = [path]
    while path.is_file() and (parent := read_config(path).get("extends")) is not None:
        found = list(filter(os.path.isfile, (path.parent / str(parent), CONFIGS / "stages" / f"{parent}.yaml")))
        if not found or any(map(found[0].samefile, configs)):
            known = ", ".join(sorted(one.stem for one in (CONFIGS / "stages").glob("*.yaml")))
            raise InputError(f"{path} cannot extend {parent}. Name another config beside it, or one of {known}.")
        if len(configs) > MAX_PARENTS:
            raise InputError(f"{configs[-1]} builds on more than {MAX_PARENTS} configs. Merge some of them.")
        configs.insert(0, path := found[0])
    return configs


def expanded(arguments: list[str]) -> list[str]:
    """A command line with each config after those that it extends, and with `evaluation_key` applied."""
    words, rest = [], iter(arguments)
    for word in rest:
        flag, equals, attached = word.partition("=")
        if flag in CONFIG_FLAGS and (value := attached if equals else next(rest, None)):
            words += [f"--config={path}" for path in lineage(Path(value))] if Path(value).is_file() else [flag, value]
        else:
            words.append(f"--{evaluation_key(flag[2:])}{equals}{attached}" if flag.startswith("--model.") else word)
    return words


def evaluation_key(key: str) -> str:
    """The keys of `evaluation` may also be given under `model`."""
    from commands.runner.evaluation_settings import Evaluation

    inner = key.removeprefix("model.").removeprefix("init_args.")
    is_evaluation = inner.split(".")[0].rstrip("+") in {field.name for field in fields(Evaluation)}
    return f"evaluation.{inner}" if key.startswith("model.") and is_evaluation else key


@contextmanager
def configs_read_as_saved() -> Iterator[None]:
    """jsonargparse opens a config, and those that it names, in the locale's encoding, and has no setting for that."""
    from jsonargparse.typing import Path as ConfigPath

    own_reader = ConfigPath.read_text

    def read(config: ConfigPath) -> str:
        path = Path(config.absolute)
        return _with_evaluation_apart(path) if path.is_file() else own_reader(config)

    with patch.object(ConfigPath, "read_text", read):
        yield


def _with_evaluation_apart(path: Path) -> str:
    """A config's text, with `evaluation_key` applied to its model."""
    config = read_config(path)
    model = config.get("model")
    arguments = model.get("init_args", model) if isinstance(model, dict) else None
    moved = [key for key in arguments or () if evaluation_key(f"model.{key}").startswith("evaluation.")]
    if not isinstance(arguments, dict) or not moved:
        return read_text(path)
    if isinstance(config.get("evaluation"), str):
        raise InputError(f"In {path}, `evaluation` names a file. Move {name_some(moved)} from `model` into that file.")
    config["evaluation"] = {key: arguments.pop(key) for key in moved} | (config.get("evaluation") or {})
    return config_text(config)
