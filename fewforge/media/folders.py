"""Finding the images and videos in folders, and the class and source video of each."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewforge.errors import InputError, name_some
from fewforge.media.captions import read_annotations
from fewforge.media.images import IMAGE_SUFFIXES, Box
from fewforge.media.videos import VIDEO_SUFFIXES, is_video
from fewforge.utils.files import digest, file_digest

log = logging.getLogger(__name__)

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "icon\r"}
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
SOURCE_PATTERNS = (
    re.compile(r"(v_.+_g\d\d)_c\d\d"),  # UCF101
    re.compile(r"(.+)_[fuhl]_(?:cm|nm)_np\d+_(?:fr|ba|le|ri)_(?:goo|med|bad)_\d+"),  # HMDB51
    re.compile(r"([\w-]{11})_\d{5}_\d{5}(?:_converted)?"),  # Olympic Sports
)


@dataclass(frozen=True)
class Item:
    """One labelled image or video. `group` is the user's name for all files that show the same thing."""

    path: Path
    label: str
    captions: tuple[str, ...] = ()
    box: Box | None = None
    group: str | None = None

    @property
    def id(self) -> str:
        return f"{self.label}/{self.path.name}"


@dataclass(frozen=True)
class ClassFolders:
    items: list[Item]
    descriptions: dict[str, str]
    empty: list[str]

    def check_filled(self) -> None:
        if self.empty:
            raise InputError(
                f"These class folders have no images or videos: {name_some(self.empty)}. Fill or remove them."
            )


def source_video(path: Path) -> str | None:
    """The video that a clip was cut from, if its name follows UCF101, HMDB51 or Olympic Sports."""
    matches = (pattern.fullmatch(path.stem) for pattern in SOURCE_PATTERNS)
    return next((match[1] for match in matches if match), None)


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below a folder in order, without hidden files and system clutter."""
    if (real := folder.resolve()) in above:
        return
    for name, is_folder in _entries(folder):
        if is_folder:
            yield from walk(folder / name, above | {real})
        else:
            yield folder / name


def is_media(path: Path) -> bool:
    return path.suffix.lower() in MEDIA_SUFFIXES


def read_class_folders(root: Path) -> ClassFolders:
    """Read `root/<class>/**/<file>`, with the captions, descriptions and labels found beside the files."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder that holds one sub-folder a class.")
    folders = [name for name, is_folder in _entries(root) if is_folder]
    files = list(walk(root))
    media = [path for path in files if is_media(path)]
    notes = read_annotations(root, files, media)
    depth = len(root.parts)
    nested = {path.parts[depth].lower() for path in media if len(path.parts) > depth + 2 or path in notes.labels}
    if nested and nested <= SPLIT_NAMES and {name.lower() for name in folders} <= SPLIT_NAMES:
        raise InputError(f"{root} holds {name_some(folders)}, which look like splits, not classes. Give one of them.")

    items, loose = [], []
    for path in media:
        # A table's labels stand in for class folders only where it has no use for them.
        label = notes.labels.get(path) if len(folders) < 2 else None
        if label is None and len(path.parts) > depth + 1:
            label = class_name(path.parts[depth])
        if label is None:
            loose.append(path)
        else:
            items.append(Item(path, label, tuple(notes.captions.get(path, ())), group=notes.groups.get(path)))
    if loose and items:
        log.warning("Left out, as they are in no class folder: %s", name_some(loose))
    if others := [path for path in files if not is_media(path) and path not in notes.files and path.parent != root]:
        log.warning("Left out, as they are no image, video or caption of one: %s", name_some(others))
    if not folders and not items:
        raise InputError(f"{root} has no class folders. Put each class's images or videos in a sub-folder of its own.")
    filled = {item.path.parts[depth] for item in items}
    descriptions = {class_name(folder): text for folder, text in notes.descriptions.items()}
    return ClassFolders(items, descriptions, [class_name(name) for name in folders if name not in filled])


def class_name(folder: str) -> str:
    """macOS stores accents apart from their letters, and old archives hold names that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))


def check_no_shared_files(items: Sequence[Item]) -> None:
    by_size: dict[int, list[Item]] = defaultdict(list)
    for item in items:
        by_size[item.path.stat().st_size].append(item)
    by_content: dict[str, list[Item]] = defaultdict(list)
    for size, alike in by_size.items():
        for item in alike if size and len({item.label for item in alike}) > 1 else ():
            by_content[file_digest(item.path)].append(item)
    shared = [copies for copies in by_content.values() if len({item.label for item in copies}) > 1]
    if shared:
        lines = "".join(f"\n  {' = '.join(str(item.path) for item in copies)}" for copies in shared)
        raise InputError(f"The same file is in two classes. Keep it in one:{lines}")


def known_group(file: object) -> str | None:
    """The group that the user gave a file, or else the source video in its name."""
    if isinstance(file, Item):
        return file.group or known_group(file.path)
    return source_video(file) if isinstance(file, Path) and is_video(file) else None


def source_groups(items: Sequence[Item]) -> list[str] | None:
    """Each file's group, or None if no file's is known. A file of unknown source is a group of its own."""
    known = [known_group(item) for item in items]
    return [group or digest(item.path) for item, group in zip(items, known, strict=True)] if any(known) else None


def _entries(folder: Path) -> list[tuple[str, bool]]:
    with os.scandir(folder) as entries:
        found = [
            (entry.name, entry.is_dir())
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in CLUTTER
        ]
    found.sort()
    return found
