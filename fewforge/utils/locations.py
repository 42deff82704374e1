"""Where a local network is. A model or a feature file knows it only relative to itself, so it can be shared."""

import os
from contextlib import suppress
from pathlib import Path

from fewforge.utils.files import cache_folder, digest, read_json, write_json

RELATIVE = "./"


def stored_name(name: str, model: Path, stamp: str, via_root: bool = True) -> str:
    """A network's name as the folder `model` stores it. This machine remembers the path, should the model move.

    Args:
        via_root: Whether the way there may lead through the file system's root, and so spell out the whole path.
    """
    architecture, path = name_parts(name)
    if not (Path(path).is_absolute() or is_local(name)):
        return name
    path = str(Path(path).expanduser().resolve())
    relative = Path(path).name
    with suppress(ValueError):  # On Windows, no path leads to another drive.
        if via_root or Path(os.path.commonpath([path, model.resolve()])).name:
            relative = Path(os.path.relpath(path, model.resolve())).as_posix()
    if not (via_root and is_inside(path, model)):  # A model takes all that is inside it along.
        with suppress(OSError):
            write_json(_reminder(RELATIVE + relative, stamp), {"path": path})
    return architecture + RELATIVE + relative


def found_name(name: str, model: Path, stamp: str) -> str:
    """The reverse of `stored_name`."""
    architecture, path = name_parts(name)
    if not path.startswith(RELATIVE):
        return name
    beside = (model.resolve() / path).resolve()
    if not beside.exists() and _reminder(path, stamp).is_file():
        return architecture + str(read_json(_reminder(path, stamp))["path"])
    return architecture + str(beside)


def is_local(name: str) -> bool:
    """Whether any network of a backbone's name is a file or folder on this machine."""
    return any(Path(name_parts(part.strip())[1]).expanduser().exists() for part in (name, *name.split("+")))


def is_inside(path: str, folder: Path) -> bool:
    return Path(path).is_absolute() and Path(path).is_relative_to(folder.resolve())


def name_parts(name: str) -> tuple[str, str]:
    """`c3d:/a/b` to `c3d:` and `/a/b`."""
    architecture, colon, path = name.partition(":")
    return (
        (architecture + colon, path) if colon and architecture.isidentifier() and not Path(name).drive else ("", name)
    )


def _reminder(relative: str, stamp: str) -> Path:
    return cache_folder() / "locations" / f"{digest(relative, stamp)}.json"
