"""Records without local paths, for the files that people pass on."""

import re
from pathlib import PureWindowsPath
from typing import Any

# A path starts at a root, a drive, `~` or a dot, or has two separators. A hub name or a metric's name has one.
PATH = re.compile(r"[/\\].*|[A-Za-z]:[/\\].*|(~[^/\\\s]*|\.\.?)[/\\].*|(.*[/\\]){2}.*", re.DOTALL)
NOT_LOCAL = re.compile(r"\{out\}|\w+://")
ARCHITECTURE = re.compile(r"(\w{2,}:)?(.*)", re.DOTALL)
# Settings that hold words for the reader.
FREE_TEXT = ("note", "variant", "method")


def network_name(name: str) -> str:
    """A backbone's or text encoder's name, with each path in it cut to its last part."""
    parts = (ARCHITECTURE.findall(part)[0] for part in name.split("+"))
    return "+".join(architecture + _last_part(rest) for architecture, rest in parts)


def without_paths(settings: Any) -> Any:
    """Nested settings, with each path cut to its last part."""
    if isinstance(settings, dict):
        return {key: value if key in FREE_TEXT else without_paths(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return [without_paths(value) for value in settings]
    return _last_part(settings) if isinstance(settings, str) else settings


def shareable_provenance(provenance: dict[str, Any]) -> dict[str, Any]:
    """Class names stay whole, even where they look like paths."""
    cleaners = {"backbone": network_name, "text_encoder": network_name, "recipe": without_paths}
    return provenance | {key: clean(provenance[key]) for key, clean in cleaners.items() if provenance.get(key)}


def _last_part(text: str) -> str:
    is_local = PATH.fullmatch(text) and not NOT_LOCAL.match(text)
    return PureWindowsPath(text).name if is_local else text  # It takes both kinds of separator.
