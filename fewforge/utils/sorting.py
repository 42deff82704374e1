"""Copying files into folders by their labels. Nothing is ever moved, overwritten or deleted."""

import errno
import filecmp
import os
import shutil
import stat
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from fewforge.errors import DISK_FULL, InputError
from fewforge.media.digests import media_digest
from fewforge.utils.folder_names import escaped, folder_name, shortened

MARK_LENGTH = 8


class Sorter:
    """Fills the folders of `target`. A file that already lies in one stays there, as the user may have moved it.

    Args:
        sources: The files and folders that are being sorted. They do not count as sorted, even inside `target`.
        link: Whether to make symbolic links in place of copies.

    Attributes:
        counts: How many files were `new`, were `there` already, or lie in a folder `elsewhere`.
    """

    def __init__(self, target: Path, classes: Iterable[object], sources: Sequence[Path], link: bool = False) -> None:
        self.target, self.link, self.counts = target, link, Counter[str]()
        given = {source.resolve() for source in sources}
        if target.resolve() in given:
            raise InputError(f"{target} is what is being sorted. Choose another folder, such as {target / 'sorted'}.")
        if os.path.lexists(target) and not target.is_dir():
            raise InputError(f"{target} is not a folder. Choose a folder, or a name that is still free.")
        target.mkdir(parents=True, exist_ok=True)
        self._names = {label: folder_name(label) for label in classes}
        if _ignores_case(target):  # There, the classes `a` and `A` would share a folder.
            uses = Counter(name.casefold() for name in self._names.values())
            self._names = {
                label: escaped(str(label)) if uses[name.casefold()] > 1 and name != name.casefold() else name
                for label, name in self._names.items()
            }
        self._earlier: dict[str, list[Path]] = defaultdict(list)
        for folder in target.iterdir():
            if folder.name[0] != "." and os.access(folder, os.R_OK) and folder.is_dir():
                real = folder.resolve()
                for name in () if real in given else os.listdir(folder):  # noqa: PTH208
                    if real / name not in given:
                        self._earlier[name].append(folder)

    def folder_of(self, label: object) -> str:
        return self._names[label]

    def make_folders(self) -> None:
        for name in self._names.values():
            (self.target / name).mkdir(exist_ok=True)

    def place(self, file: Path, name_of_folder: str) -> Path:
        """Put a file, or a folder of frames, into the folder of that name, and return where it lies."""
        folder, names = self.target / name_of_folder, _names_for(file)
        for name in names:
            for own in (folder, *self._earlier.get(name, ())):
                if _same_content(own / name, file):
                    self.counts["there" if own == folder else "elsewhere"] += 1
                    return own / name
        folder.mkdir(exist_ok=True)
        for name in names:
            if not os.path.lexists(folder / name) and self._written(file, folder / name):
                self.counts["new"] += 1
                return folder / name
            if _same_content(folder / name, file):  # Another command has just put it there.
                self.counts["there"] += 1
                return folder / name
        raise InputError("other files there have its names. Rename one of them.")

    def summary(self) -> str:
        words = f"{'Linked' if self.link else 'Copied'} {self.counts['new']} into {self.target}."
        if self.counts["there"]:
            words += f" Already there: {self.counts['there']}."
        if self.counts["elsewhere"]:
            words += (
                f" Already in another of its folders, and left there: {self.counts['elsewhere']}."
                " To sort these afresh, choose a new folder."
            )
        return words

    def _written(self, file: Path, place: Path) -> bool:
        """False if another program has just taken the name. A copy appears whole or not at all."""
        partial = place.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            if self.link:
                place.symlink_to(file.resolve(), target_is_directory=file.is_dir())
            elif file.is_dir():
                partial.mkdir()
                for own in filter(Path.is_file, file.iterdir()):
                    _copy(own, partial / own.name)
                partial.rename(place)  # It fails if anything has come to lie there.
            else:
                _copy(file, partial)
                _name_if_free(partial, place)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                return False
            if error.errno in DISK_FULL:
                raise OSError(error.errno, error.strerror, str(place)) from error
            if self.link:  # Windows allows links only in its developer mode.
                raise InputError(f"no link can be made there ({error.strerror}). Leave out --link.") from error
            raise
        finally:
            if partial.is_dir():
                shutil.rmtree(partial)
            partial.unlink(missing_ok=True)
        return True


def _copy(file: Path, copy: Path) -> None:
    """It keeps the dates and who may read it. `copy2` would also keep a lock, which forbids moving the copy."""
    status = file.stat()
    shutil.copyfile(file, copy)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    copy.chmod(stat.S_IMODE(status.st_mode) | stat.S_IWUSR)


def _name_if_free(partial: Path, place: Path) -> None:
    """Raises FileExistsError if the name is taken, where a rename would overwrite."""
    try:
        place.hardlink_to(partial)
    except OSError:  # FAT and some shares have no hard links. There, a kill in between leaves an empty file.
        place.touch(exist_ok=False)
        partial.replace(place)


def _names_for(file: Path) -> list[str]:
    """Its own name, and then names that hold its digest, so that a later run finds them again."""
    content, file = media_digest(file), file.resolve() if file.name in ("", "..") else file
    return [file.name, *(f"{shortened(file.stem)}.{mark}{file.suffix}" for mark in (content[:MARK_LENGTH], content))]


def _same_content(place: Path, file: Path) -> bool:
    if file.is_dir():
        return place.is_dir() and media_digest(place) == media_digest(file)
    return place.is_file() and (place.samefile(file) or filecmp.cmp(place, file, shallow=False))


def _ignores_case(folder: Path) -> bool:
    with tempfile.NamedTemporaryFile(prefix=".Case", dir=folder) as probe:
        return Path(probe.name).with_name(Path(probe.name).name.lower()).exists()
