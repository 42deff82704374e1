"""The one door for methods, generators, backbones and data sets, whether built in or a researcher's own.

A part is named in one of four ways: by a built-in name, by a class path, by a mapping of `class_path` and
`init_args` as in LightningCLI, or by a YAML file that holds such a mapping. This imports code, so only what a user
typed may come here, and never what a model or feature file holds.
"""

import inspect
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from fewforge.errors import InputError
from fewforge.utils.files import read_text

Spec = str | dict[str, Any]

CLASS_PATH = re.compile(r"([^\W\d]\w*\.)+[A-Z]\w*")
CONFIG_SUFFIXES = (".yaml", ".yml")
# YAML 1.1 reads these as text, and LightningCLI as numbers.
BARE_EXPONENT = re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+")


@dataclass(frozen=True)
class Plugin:
    """A class, and the arguments that its config gives it."""

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, spec: Spec, kind: str, built_in: Mapping[str, Self] | None = None) -> Self:
        """`kind` says in messages what was asked for, such as "method"."""
        if isinstance(spec, str) and built_in and spec in built_in:
            return built_in[spec]
        if not is_plugin(spec):
            names = f"Choose from {', '.join(built_in)}, or give" if built_in else "Give"
            raise InputError(f"There is no {kind} {spec!r}. {names} a class path or a YAML file.")
        if isinstance(spec, str):
            spec = _read_config(Path(spec)) if spec.endswith(CONFIG_SUFFIXES) else {"class_path": spec}
        if not (
            isinstance(spec, dict)
            and isinstance(spec.get("class_path"), str)
            and isinstance(spec.get("init_args") or {}, dict)
            and spec.keys() <= {"class_path", "init_args"}
        ):
            raise InputError(f"The config of a {kind} holds `class_path: MODULE.CLASS`, and may hold `init_args`.")
        return cls(spec["class_path"], spec.get("init_args") or {})

    def imported(self) -> Any:
        _make_importable(Path.cwd())
        try:
            return resolve_name(self.class_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.class_path} cannot be imported: {error}. "
                "Put its file in the working folder, or its folder on PYTHONPATH."
            ) from error

    def build(self, **offered: Any) -> Any:
        """An instance. It also gets those of the `offered` arguments that it takes and that its config leaves open."""
        kind = self.imported()
        signature = inspect.signature(kind)
        arguments = {name: value for name, value in offered.items() if name in signature.parameters}
        arguments |= {name: _argument(name, value) for name, value in self.init_args.items()}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(f"{self.class_path}: {error}. Correct its init_args.") from error
        return kind(**arguments)


def is_plugin(spec: Spec) -> bool:
    """Whether this is a config or a class path, rather than a plain name."""
    return not isinstance(spec, str) or spec.endswith(CONFIG_SUFFIXES) or bool(CLASS_PATH.fullmatch(spec))


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, dict) and "class_path" in value:
        return Plugin.named(value, name).build()
    return float(value) if isinstance(value, str) and BARE_EXPONENT.fullmatch(value) else value


def _read_config(path: Path) -> Any:
    import yaml

    _make_importable(path.resolve().parent)
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def _make_importable(folder: Path) -> None:
    """The folder comes last, so that its files shadow no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
