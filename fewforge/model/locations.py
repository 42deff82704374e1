"""Where a backbone from a local folder is. A saved model knows it only relative to itself, so it can be shared."""

import os
from contextlib import suppress
from pathlib import Path

from fewforge.utils.files import cache_folder, digest, read_json, write_json

RELATIVE = "./"


def stored_name(name: str, model: Path, stamp: str) -> str:
    """A network's name as `model` stores it. This machine remembers the path, should the model move."""
    architecture, path = _parts(name)
    if not (Path(path).is_absolute() or is_local(name)):
        return name
    path = str(Path(path).expanduser().resolve())
    relative = Path(path).name
    with suppress(ValueError):  # On Windows, no path leads to another drive.
        relative = Path(os.path.relpath(path, model.resolve())).as_posix()
    with suppress(OSError):
        write_json(_reminder(RELATIVE + relative, stamp), {"path": path})
    return architecture + RELATIVE + relative


def found_name(name: str, model: Path, stamp: str) -> str:
    """The reverse of `stored_name`."""
    architecture, path = _parts(name)
    if not path.startswith(RELATIVE):
        return name
    beside = (model.resolve() / path).resolve()
    if not beside.exists() and _reminder(path, stamp).is_file():
        return architecture + str(read_json(_reminder(path, stamp))["path"])
    return architecture + str(beside)


def is_local(name: str) -> bool:
    """Whether any network of a backbone's name is a file or folder on this machine."""
    return any(Path(_parts(part.strip())[1]).expanduser().exists() for part in (name, *name.split("+")))


def _parts(name: str) -> tuple[str, str]:
    """`c3d:/a/b` to `c3d:` and `/a/b`."""
    architecture, colon, path = name.partition(":")
    return (
        (architecture + colon, path) if colon and architecture.isidentifier() and not Path(name).drive else ("", name)
    )


def _reminder(relative: str, stamp: str) -> Path:
    return cache_folder() / "locations" / f"{digest(relative, stamp)}.json"
