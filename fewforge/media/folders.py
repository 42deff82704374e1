"""Finding the images and videos in folders, and the class and source video of each."""

import logging
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewforge.errors import InputError, name_some
from fewforge.media.captions import TABLES, Annotations, is_box_file, read_annotations
from fewforge.media.digests import media_digest, video_digest
from fewforge.media.frame_folders import frame_files, holds_frames
from fewforge.media.images import Box
from fewforge.media.kinds import is_media, is_video
from fewforge.media.split_folders import find_splits
from fewforge.media.timeline import Span
from fewforge.media.walking import ModelFolder, entries, survey
from fewforge.utils.files import digest

log = logging.getLogger(__name__)

SOURCE_PATTERNS = (
    re.compile(r"(v_.+_g\d\d)_c\d\d"),  # UCF101
    re.compile(r"(.+)_[fuhl]_(?:cm|nm)_np\d+_(?:fr|ba|le|ri)_(?:goo|med|bad)_\d+"),  # HMDB51
    re.compile(r"([\w-]{11})_\d{5}_\d{5}(?:_converted)?"),  # Olympic Sports
)


@dataclass(frozen=True)
class Item:
    """One labelled image or video.

    Attributes:
        group: The user's name for all files that show the same thing.
        span: The time range of the video that is meant, if not all of it is.
        frame_folder: Whether `path` is a folder of numbered frames.
    """

    path: Path
    label: str
    captions: tuple[str, ...] = ()
    box: Box | None = None
    group: str | None = None
    span: Span | None = None
    frame_folder: bool = False

    @property
    def id(self) -> str:
        # Media fragment URIs write a time range in this way.
        return f"{self.label}/{self.path.name}" + (f"#t={str(self.span).replace('-', ',')}" if self.span else "")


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


def as_item(file: Path | Item) -> Item:
    return file if isinstance(file, Item) else Item(file, "")


def clip(path: str | os.PathLike[str], start: float | None = None, end: float | None = None) -> Item:
    """A folder of numbered frames as one clip, or the seconds from `start` to `end` of a video or such a folder."""
    path = Path(path)
    if not (holds_frames(path, entries(path)) if path.is_dir() else is_video(path)):
        raise InputError(f"{path} is no video, and no folder of numbered frames. Give one of those.")
    if start is None and end is None:
        return Item(path, "", frame_folder=path.is_dir())
    if start is None or end is None or not 0 <= start < end < math.inf:
        raise InputError(f"A range needs a start and a later end, in seconds from 0, not {start} and {end}.")
    return Item(path, "", span=Span(float(start), float(end)), frame_folder=path.is_dir())


def is_clip(source: object) -> bool:
    """Whether it is a video, a time range of one, or an item that is a folder of frames."""
    return (source.frame_folder or is_video(source.path)) if isinstance(source, Item) else is_video(source)


def media_below(root: Path, frame_folders: bool = False) -> list[Path]:
    """The images, videos and folders of frames that can be reached below a folder."""
    found = (path for path in survey(root, frame_folders) if isinstance(path, Path))
    return [path for path in found if path.is_dir() or is_media(path)]


def has_frame_folders(root: Path) -> bool:
    """Whether `read_class_folders` would find any."""
    clips = [path for path in media_below(root, frame_folders=True) if path.is_dir() and path != root]
    return any(path.parent != root or any((root / table).is_file() for table in TABLES) for path in clips)


def source_video(path: Path) -> str | None:
    """The video that a clip was cut from, if its name follows UCF101, HMDB51 or Olympic Sports."""
    matches = (pattern.fullmatch(path.name if path.is_dir() else path.stem) for pattern in SOURCE_PATTERNS)
    return next((match[1] for match in matches if match), None)


def read_class_folders(root: Path, frame_folders: bool = False) -> ClassFolders:
    """Read `root/<class>/**/<file>`, with the captions, descriptions and labels found beside the files.

    With `frame_folders`, each folder of numbered frames inside a class folder is one clip.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder that holds one sub-folder per class.")
    files, folders = _files_and_folders(root, frame_folders)
    clips = {path for path in files if frame_folders and path.is_dir()}
    found = {path: path in clips or is_media(path) for path in files}
    media = [path for path in files if found[path]]
    notes = read_annotations(root, files, media)
    depth = len(root.parts)
    members: dict[str, list[Path]] = {folder: [] for folder in folders}
    for path in media:
        if len(path.parts) > depth + 1:
            members[path.parts[depth]].append(path)
    _check_no_splits(root, members, notes.labels)

    labels = {} if _only_number_the_folders(members, notes.labels) else notes.labels
    classes = {folder: class_name(folder) for folder in _class_folders(root, members, labels, notes)}
    # A label `Cat` means the folder `cat`, unless the table has both, as a set of letters does.
    used = set(labels.values())
    spelling = {name.casefold(): name for name in classes.values() if name not in used}
    items, loose = [], []
    for path in media:
        if (label := labels.get(path)) is not None:
            label = label if label in classes else spelling.get(label.casefold(), label)
        elif (label := classes.get(path.parts[depth])) is None:
            loose.append(path)
            continue
        captions = tuple(notes.captions.get(path, ()))
        items.append(Item(path, label, captions, group=notes.groups.get(path), frame_folder=path in clips))
    if loose and items:
        reason = "have no label and are" if labels else "are"
        log.warning("Left out, as they %s in no class folder: %s", reason, name_some(loose))
    if others := [path for path in files if not found[path] and path not in notes.files and path.parent != root]:
        log.warning("Left out, as they are no image, video or caption of one: %s", name_some(others))
    if not classes and not items:
        raise InputError(f"{root} has no class folders. Put each class's images or videos in a sub-folder of its own.")
    filled = {item.label for item in items}
    descriptions = {class_name(folder): text for folder, text in notes.descriptions.items() if folder in classes}
    empty = [name for folder, name in classes.items() if not members[folder] and name not in filled]
    return ClassFolders(items, descriptions, empty)


def _files_and_folders(root: Path, frame_folders: bool) -> tuple[list[Path], list[str]]:
    """All files, and the folders at the top but for those that hold nothing but models or a detector's boxes."""
    files, models = [], []
    for found in _with_frame_folders(root) if frame_folders else survey(root):
        if isinstance(found, OSError):
            raise InputError(f"{found.filename} cannot be read: {found.strerror}. Allow reading it, or move it away.")
        if isinstance(found, ModelFolder):
            models.append(found.path)
        else:
            files.append(found)
    depth = len(root.parts)
    only_clutter = {path.parts[depth]: True for path in models}
    for path in files:
        if only_clutter.get(top := path.parts[depth], True):
            only_clutter[top] = is_box_file(path) or path.parent == root  # A clip at the top is no class.
    return files, [name for name, is_folder in entries(root) if is_folder and not only_clutter.get(name)]


def _with_frame_folders(root: Path) -> Iterator[Path | ModelFolder | OSError]:
    """Numbered images straight in a class folder stay stills. Folders at the top are clips if a table labels them."""
    found = list(survey(root, frame_folders=True))
    clips = {path for path in found if isinstance(path, Path) and path.is_dir()}
    has_table = any(isinstance(path, Path) and path.parent == root and path.name.lower() in TABLES for path in found)
    at_top = {path for path in clips if path == root or path.parent == root}
    if clips == at_top and (root in clips or not clips or not has_table):
        raise InputError(
            f"No class folder in {root} holds a folder of numbered frames. "
            "Lay clips out as CLASS/CLIP/1.jpg, or leave out --frame-folders."
        )
    for path in found:
        yield from survey(path) if isinstance(path, Path) and path in at_top and clips != at_top else [path]


def _check_no_splits(root: Path, members: dict[str, list[Path]], labels: dict[Path, str]) -> None:
    depth = len(root.parts) + 1
    contents = {
        folder: {name for path in paths for name in (*path.parts[depth:-1], labels.get(path)) if name}
        for folder, paths in members.items()
        if paths
    }
    if splits := find_splits(contents):
        raise InputError(f"{root} holds {name_some(splits)}, which look like splits, not classes. Give one of them.")


def _only_number_the_folders(members: dict[str, list[Path]], labels: dict[Path, str]) -> bool:
    """Whether a table gives each class folder an index, as Hugging Face's exports do. The names say more."""
    indices = [own for paths in members.values() if (own := {labels[path] for path in paths if path in labels})]
    distinct = set(labels.values())
    one_each = len(indices) == len(distinct) == len(set().union(*indices)) and all(len(own) == 1 for own in indices)
    return one_each and len(distinct) > 1 and all(map(str.isdigit, distinct)) and not all(map(str.isdigit, members))


def _class_folders(
    root: Path, members: dict[str, list[Path]], labels: dict[Path, str], notes: Annotations
) -> list[str]:
    """The folders that are named for a class, and not for a batch of files that a table labels."""
    if not labels:
        return list(members)
    names = {label.casefold() for label in labels.values()}
    named = {folder for folder in members if class_name(folder).casefold() in names}
    # A table at the top that names no folder is the only source of classes.
    folders_count = bool(named) or root not in notes.labelled_folders

    def is_class(folder: str, paths: list[Path]) -> bool:
        labelled = sum(path in labels for path in paths)
        return folder in named or folder in notes.descriptions or (folders_count and 2 * labelled < max(1, len(paths)))

    return [folder for folder, paths in members.items() if is_class(folder, paths)]


def class_name(folder: str) -> str:
    """macOS stores accents apart from their letters, and old archives hold names that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(folder).decode(errors="backslashreplace"))


def check_no_shared_files(items: Sequence[Item]) -> None:
    by_size: dict[int, list[Item]] = defaultdict(list)
    for item in items:
        if item.span is None:  # `read_ranges` checks those against each other.
            files = frame_files(item.path) if item.frame_folder else [item.path]
            by_size[sum(file.stat().st_size for file in files)].append(item)
    by_content: dict[str, list[Item]] = defaultdict(list)
    for size, alike in by_size.items():
        for item in alike if size and len({item.label for item in alike}) > 1 else ():
            by_content[digest(media_digest(item.path), item.box)].append(item)
    shared = [copies for copies in by_content.values() if len({item.label for item in copies}) > 1]
    if shared:
        lines = "".join(f"\n  {' = '.join(str(item.path) for item in copies)}" for copies in shared)
        raise InputError(f"The same file is in two classes. Keep it in one:{lines}")


def known_group(file: object) -> str | None:
    """The group that the user gave a file, or else the source video in its name, or the video that it is a range of."""
    if not isinstance(file, Path | Item):
        return None
    if (item := as_item(file)).group:
        return item.group
    if (source := source_video(item.path)) and is_clip(item):
        return source
    return video_digest(item.path) if item.span else None


def source_groups(items: Sequence[Item]) -> list[str] | None:
    """Each file's group, or None if no file's is known. A file of unknown source is a group of its own."""
    known = [known_group(item) for item in items]
    return [group or digest(item.path) for item, group in zip(items, known, strict=True)] if any(known) else None
