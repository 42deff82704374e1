"""A key for the code behind a stage, so that an edited loss or network makes its results stale."""

import ast
import site
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from fewforge.utils.files import digest

OWN_PACKAGES = ("datamodules", "fewforge", "lightning_modules")
# This only stores files, so it shapes no result.
BOOKKEEPING = ("lightning_modules.checkpoints",)
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def source_digest(modules: Iterable[str]) -> str:
    """A digest of these modules and of all that they import, but for installed libraries."""
    digests: dict[str, str] = {}
    waiting = [find_spec(name) for name in modules]
    while waiting:
        spec = waiting.pop()
        if spec and spec.name not in digests and spec.origin and spec.origin.endswith(".py"):
            digests[spec.name], imported = _read(Path(spec.origin).read_bytes(), spec.parent)
            waiting += [_own_module(name) for name in imported if name not in BOOKKEEPING]
    return digest(digests)


@cache
def _read(source: bytes, package: str | None) -> tuple[str, tuple[str, ...]]:
    """A digest that ignores comments, docstrings and layout, and the names that the source imports."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return digest(ast.unparse(tree)), tuple(_imports(nodes, package))


def _imports(nodes: Iterable[ast.AST], package: str | None) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _own_module(name: str) -> ModuleSpec | None:
    """Find one of our modules or the user's, without importing it. A library or a name in a module gives None."""
    package, *parts = name.split(".")
    spec = find_spec(package) if package != "__main__" else None
    if spec is None or (package not in OWN_PACKAGES and _is_installed(spec)):
        return None
    for part in parts:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(f"{spec.name}.{part}", list(spec.submodule_search_locations))
    return spec


def _is_installed(spec: ModuleSpec) -> bool:
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).is_relative_to(folder) for place in places for folder in LIBRARY_FOLDERS)
