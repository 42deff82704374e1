"""Experiments as folders of stage configs, and the keys and overlays that change them."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from commands.runner.config_files import CONFIGS, evaluation_key, lineage, read_config
from fewforge.errors import InputError, name_some

QUICK_RUNS = 2

Setting = tuple[str, str]


def experiment_names() -> list[str]:
    return sorted(path.parent.name for path in CONFIGS.glob("*/data.yaml"))


class Experiment:
    """The command line of each stage: its config, then its quick keys, then the user's settings."""

    def __init__(self, name: str, settings: list[Setting], quick: bool) -> None:
        self.folder = Path(name) if (Path(name) / "classifier.yaml").is_file() else CONFIGS / name
        if not (self.folder / "classifier.yaml").is_file():
            raise InputError(f"{name} is no folder with a classifier.yaml, nor one of {', '.join(experiment_names())}.")
        self.stages = {path.stem for path in self.folder.glob("*.yaml")} - {"data"}
        self.settings, self.quick = settings, quick
        self.unused = {key for key, _ in settings if key.startswith(("model.", "evaluation."))}

    def arguments(self, stage: str, needed_by: tuple[str, ...]) -> list[str]:
        if stage not in self.stages or stage in needed_by:
            raise InputError(
                f"{needed_by[-1]} needs the stage {stage}, which {self.folder} lacks or which needs it in turn. "
                f"Correct the {{out}}/NAME paths in its config."
            )
        path = self.folder / f"{stage}.yaml"
        configs, settings = [read_config(one) for one in lineage(path)], []
        if self.quick:
            settings = [setting for config in configs for setting in _flatten(config.get("quick") or {})]
            runs = str(_data_settings(configs, self.folder).get("runs", 1))  # It may be in quotes.
            if runs.isdigit() and int(runs) > QUICK_RUNS:
                settings.append(("data.runs", str(QUICK_RUNS)))
            if stage == "classifier":
                settings.append(("evaluation.quick", "true"))
        for key, value in self.settings:
            first, _, rest = key.partition(".")
            if first in self.stages:
                settings += [(rest, value)] if first == stage else []
            elif _reaches(key, stage, configs):
                self.unused.discard(key)
                settings.append((key, value))
        return ["fit", f"--config={path}", f"--name={stage}", *(f"--{key}={value}" for key, value in settings)]

    def check_all_used(self) -> None:
        if self.unused:
            raise InputError(f"No stage of this run has the key {name_some(sorted(self.unused))}. Check its spelling.")


def read_overlay(name: str) -> list[Setting]:
    path = next((path for path in (Path(name), CONFIGS / "overlays" / f"{name}.yaml") if path.is_file()), None)
    if path is None:
        known = sorted(path.stem for path in (CONFIGS / "overlays").glob("*.yaml"))
        raise InputError(f"The overlay {name} is no file, nor one of {', '.join(known)}.")
    return list(_flatten(read_config(path)))


def read_keys(words: list[str]) -> list[Setting]:
    """`--KEY VALUE` and `--KEY=VALUE`."""
    settings, rest = [], iter(words)
    for word in rest:
        key, equals, attached = word.partition("=")
        value = attached if equals else next(rest, None)
        if not key.startswith("--") or value is None:
            raise InputError(f"Cannot read {word!r}. Give further settings as --KEY VALUE.")
        settings.append((key[2:], value))
    return settings


def _flatten(config: dict[str, Any], prefix: str = "") -> Iterator[Setting]:
    for key, value in config.items():
        if isinstance(value, dict) and "class_path" not in value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, default=str)


def _data_settings(configs: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for data in (config.get("data") or {} for config in configs):
        settings |= (read_config(folder / data) if isinstance(data, str) else data).get("init_args") or {}
    return settings


def _reaches(key: str, stage: str, configs: list[dict[str, Any]]) -> bool:
    """Whether a key that is meant for every stage is one of this stage's."""
    section, _, rest = evaluation_key(key).partition(".")
    if section != "model":
        return section != "evaluation" or stage == "classifier"
    try:
        class_paths = [model["class_path"] for config in configs if "class_path" in (model := config.get("model", {}))]
        parameters = inspect.signature(resolve_name(class_paths[-1])).parameters
    except (LookupError, TypeError, ValueError, ImportError, AttributeError):
        return True  # LightningCLI names what is wrong with the config.
    return rest.removeprefix("init_args.").split(".")[0].rstrip("+") in parameters
