"""Config files: how they are read, and how one builds on another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from commands.runner.saved_config import config_text
from fewforge.errors import InputError
from fewforge.utils.files import read_text

CONFIGS = Path(__file__).parents[2] / "configs"
CONFIG_FLAGS = ("--config", "-c")


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold keys and values, such as `trainer: {{devices: 2}}`.")
    return config


def lineage(path: Path, descendants: tuple[Path, ...] = ()) -> list[Path]:
    """The configs that `path` extends, the most general first, and then itself."""
    if not path.is_file() or (parent := read_config(path).get("extends")) is None:
        return [path]
    found = [one for one in (path.parent / str(parent), CONFIGS / "stages" / f"{parent}.yaml") if one.is_file()]
    if not found or found[0].resolve() in descendants:
        known = ", ".join(sorted(one.stem for one in (CONFIGS / "stages").glob("*.yaml")))
        raise InputError(f"{path} cannot extend {parent}. Name another config beside it, or one of {known}.")
    return [*lineage(found[0], (*descendants, path.resolve())), path]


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
    config["evaluation"] = {key: arguments.pop(key) for key in moved} | (config.get("evaluation") or {})
    return config_text(config)
