"""Finding files by their content, for models and feature files, which hold no paths."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from fewforge.errors import InputError
from fewforge.media.digests import media_digest
from fewforge.media.folders import media_below
from fewforge.media.kinds import is_media
from fewforge.media.walking import survey
from fewforge.utils.files import file_digest


class Finder:
    """The images and videos below a folder, and with `frame_folders` its folders of frames too."""

    def __init__(self, folder: Path, frame_folders: bool = False) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the folder that holds the images or videos.")
        self.folder, self.frame_folders = folder, frame_folders

    def find(self, digest: str | None, name: str = "") -> Path | None:
        """The file with that digest. `name` is where it used to lie, and is taken on trust if there is no digest."""
        if name and is_below(name):
            with suppress(OSError, ValueError):
                file = self.folder / name
                if (file.is_file() or (self.frame_folders and file.is_dir())) and digest in (None, media_digest(file)):
                    return file
        return (self._clips_by_digest.get(digest) or self._by_digest.get(digest)) if digest else None

    @cached_property
    def _clips_by_digest(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for folder in media_below(self.folder, True) if self.frame_folders else ():
            with suppress(OSError):
                if folder.is_dir():
                    found.setdefault(media_digest(folder), folder)
        return found

    @cached_property
    def _by_digest(self) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for file in survey(self.folder):
            with suppress(OSError):
                if isinstance(file, Path) and file.is_file() and is_media(file):
                    found.setdefault(file_digest(file), file)
        return found


def is_below(name: str) -> bool:
    """Whether a path from a feature file stays inside the folder that it is joined to, on any system."""
    return not any(path.anchor or ".." in path.parts for path in (PurePosixPath(name), PureWindowsPath(name)))
