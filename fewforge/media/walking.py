"""Finding the files below a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fewforge.errors import InputError
from fewforge.media.frame_folders import holds_frames
from fewforge.utils.files import read_json

CLUTTER = {".ds_store", "__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "icon\r"}
# What `fewforge.model.store` writes. That package imports this one, so they are repeated here.
MODEL_MANIFEST, MODEL_FORMAT = "model.json", "fewforge-model"


@dataclass(frozen=True)
class ModelFolder:
    path: Path


def walk(folder: Path, frame_folders: bool = False) -> Iterator[Path]:
    """Yield the files below a folder in order, without hidden files, system clutter and models.

    With `frame_folders`, a folder of numbered frames stands in place of its files, even if it is `folder` itself.
    """
    for found in survey(folder, frame_folders):
        if isinstance(found, OSError):
            raise found
        if isinstance(found, Path):
            yield found


def survey(
    folder: Path, frame_folders: bool = False, above: frozenset[Path] = frozenset()
) -> Iterator[Path | ModelFolder | OSError]:
    """Like `walk`, but it also yields the models that it passes and the errors that it meets, and carries on."""
    try:
        if (real := folder.resolve()) in above:
            return
        found = entries(folder)
    except OSError as error:
        yield error
        return
    if frame_folders and holds_frames(folder, found):
        yield folder
        return
    for name, is_folder in found:
        if not is_folder:
            yield folder / name
        elif is_model_folder(folder / name):
            yield ModelFolder(folder / name)
        else:
            yield from survey(folder / name, frame_folders, above | {real})


def entries(folder: Path) -> list[tuple[str, bool]]:
    """The names in a folder in order, each with whether it is a folder."""
    with os.scandir(folder) as found:
        return sorted(
            (entry.name, _is_folder(entry)) for entry in found if entry.name[0] != "." and not is_clutter(entry.name)
        )


def is_clutter(name: str) -> bool:
    """Whether a system leaves it in folders unasked. On foreign disks, macOS puts `._NAME` beside every file."""
    return name.lower() in CLUTTER or name.startswith("._")


def is_model_folder(folder: Path) -> bool:
    """Whether it holds a model, or what a stopped save left of one."""
    try:
        if (folder / MODEL_MANIFEST).is_file():
            return read_json(folder / MODEL_MANIFEST).get("format") == MODEL_FORMAT
        return (folder / ".lock").exists() and all(name.endswith(".safetensors") for name, _ in entries(folder))
    except (InputError, OSError):
        return False


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself, or into a closed folder. Whoever reads it names it.
        return False
