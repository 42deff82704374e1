"""The one door for methods, generators, networks, backbones and data sets, whether built in or a researcher's own.

A part is named in one of four ways: by a built-in name, by a class path, by a mapping of `class_path` and
`init_args` as in LightningCLI, or by a YAML file that holds such a mapping. A model, network or checkpoint may record
a class path too, but that is followed only if the user has named the class as well.
"""

import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from fewforge.errors import InputError

Spec = str | dict[str, Any]

CLASS_PATH = re.compile(r"([^\W\d]\w*\.)+[A-Z]\w*")
CONFIG_SUFFIXES = (".yaml", ".yml")
# YAML 1.1 reads these as text, and LightningCLI as numbers.
BARE_EXPONENT = re.compile(r"[-+]?\d++\.?\d*[eE][-+]?\d+")

_named_by_user: dict[str, Any] = {}
_file: ContextVar[str | None] = ContextVar("file", default=None)


class Recorded(dict[str, Any]):
    """A part's config as a model holds it. Whenever it is used, its class must be one that the user has named."""


@dataclass(frozen=True)
class Plugin:
    """A class, and the arguments that its config gives it."""

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, spec: Spec | type, kind: str, built_in: Mapping[str, Self] | None = None) -> Self:
        """`kind` says in messages what was asked for, such as "method"."""
        if isinstance(spec, Recorded):
            with reading("The model"):
                return cls.named(dict(spec), kind)
        if isinstance(spec, type):
            _named_by_user[path := class_path_of(spec)] = spec
            return cls(path)
        if isinstance(spec, str) and built_in and spec in built_in:
            return built_in[spec]
        if not is_plugin(spec):
            names = f"Choose from {', '.join(built_in)}, or give" if built_in else "Give"
            raise InputError(f"There is no {kind} {spec!r}. {names} a class path or a YAML file.")
        if isinstance(spec, str):
            is_config = spec.endswith(CONFIG_SUFFIXES) and not _file.get()
            spec = _read_config(Path(spec)) if is_config else {"class_path": spec}
        if not (
            isinstance(spec, dict)
            and isinstance(spec.get("class_path"), str)
            and isinstance(spec.get("init_args") or {}, dict)
            and spec.keys() <= {"class_path", "init_args"}
        ):
            raise InputError(f"The config of a {kind} holds `class_path: MODULE.CLASS`, and may hold `init_args`.")
        plugin = cls(spec["class_path"], spec.get("init_args") or {})
        plugin._admit(kind)
        return plugin

    @property
    def record(self) -> dict[str, Any]:
        """The plain values that `named` takes again."""
        return {"class_path": self.class_path, "init_args": self.init_args}

    def imported(self) -> Any:
        return _named_by_user.get(self.class_path) or resolve_name(self.class_path)

    def build(self, **offered: Any) -> Any:
        """An instance. It also gets those of the `offered` arguments that it takes and that its config leaves open."""
        self.check(offered)
        parameters = inspect.signature(kind := self.imported()).parameters
        arguments = {name: value for name, value in offered.items() if name in parameters}
        return kind(**arguments | {name: _argument(name, value) for name, value in self.init_args.items()})

    def check(self, offered: Collection[str] = ()) -> None:
        """Refuse arguments that the constructor does not take, and name any that it lacks."""
        signature = inspect.signature(self.imported())
        try:
            signature.bind(**dict.fromkeys(name for name in offered if name in signature.parameters) | self.init_args)
        except TypeError as error:
            given = f" It is offered {', '.join(offered)}." if offered else ""
            raise InputError(f"{self.class_path}: {error}. Correct its init_args.{given}") from error

    def _admit(self, kind: str) -> None:
        if file := _file.get():
            if self.class_path not in _named_by_user:
                raise InputError(
                    f"{file} was made with the {kind} {self.class_path}, and a file never starts code by itself. "
                    f"If that class is yours, add --plugin {self.class_path}, or call `fewforge.allow` on it."
                )
        else:
            _make_importable(Path.cwd())
            try:
                _named_by_user[self.class_path] = resolve_name(self.class_path)
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(
                    f"{self.class_path} cannot be imported: {error}. "
                    "Put its file in the working folder, or its folder on PYTHONPATH."
                ) from error
        for name, value in self.init_args.items():
            if isinstance(value, dict) and "class_path" in value:
                Plugin.named(value, name)


def allow(part: Spec | type) -> None:
    """Let models, networks and checkpoints use this class of yours when they are loaded."""
    Plugin.named(part, "plugin")


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Within the block, class paths come from `file`, and may name only what the user has named."""
    token = _file.set(str(file))
    try:
        yield
    finally:
        _file.reset(token)


def class_path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_plugin(spec: Spec) -> bool:
    """Whether this is a config or a class path, rather than a plain name."""
    return not isinstance(spec, str) or spec.endswith(CONFIG_SUFFIXES) or bool(CLASS_PATH.fullmatch(spec))


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, dict) and "class_path" in value:
        return Plugin.named(value, name).build()
    return float(value) if isinstance(value, str) and BARE_EXPONENT.fullmatch(value) else value


def _read_config(path: Path) -> Any:
    from fewforge.utils.yaml_files import read_yaml

    _make_importable(path.resolve().parent)
    return read_yaml(path)


def _make_importable(folder: Path) -> None:
    """The folder comes last, so that its files shadow no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
