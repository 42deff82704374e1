"""The one error that users see as a message instead of a traceback."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A mistake in a user's files or settings. The message names the cause and the next step."""


class UnreadableError(InputError):
    """One image or video cannot be decoded. Work on the others can go on."""


def name_some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names for a message, and count the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{module} is not installed. In the fewforge checkout, run: pip install ".[{extra}]"'
        ) from error
