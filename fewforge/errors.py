"""The one error that users see as a message instead of a traceback."""

import errno
import importlib
from collections.abc import Iterable
from types import ModuleType

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
NEXT_STEPS = {
    DISK_FULL: "Free some space or write to another disk, and run the command again.",
    # Windows gives these for a file that another program has open, too.
    (errno.EACCES, errno.EPERM): "Check its permissions, and close any program that has it open.",
    (errno.EROFS,): "Write to another place.",
    (errno.ENOENT,): "Check the path.",
    (errno.ENOTDIR, errno.EEXIST): "A file stands where a folder is needed. Move it, or choose another path.",
    (errno.EISDIR,): "Give the path of a file.",
    (errno.ENAMETOOLONG,): "Choose a shorter name.",
}


class InputError(ValueError):
    """A mistake in a user's files or settings. The message names the cause and the next step."""


class UnreadableError(InputError):
    """One image or video cannot be decoded. Work on the others can go on."""


def name_some(names: Iterable[object], most: int = 5) -> str:
    """List the first few names for a message, and count the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def explained(error: Exception) -> str:
    """An error's message. The system's own give only a cause, so they get a next step."""
    if not isinstance(error, OSError):
        return str(error)
    step = next((step for codes, step in NEXT_STEPS.items() if error_code(error) in codes), "Add --debug to see where.")
    path = error.filename2 or error.filename  # Of a copy or a rename, it is the target that fails.
    return f"{path}: {error.strerror}. {step}" if path else f"{error.strerror or error}. {step}"


def error_code(error: BaseException | None) -> int | None:
    """The system's code, which a library may have wrapped in errors of its own."""
    if error is None:
        return None
    return getattr(error, "errno", None) or error_code(error.__cause__ or error.__context__)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{module} is not installed. In a checkout, run: pip install ".[{extra}]". '
            f"Otherwise repeat your install command with fewforge[{extra}] in place of fewforge."
        ) from error
