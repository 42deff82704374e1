"""Files, folders and feature files as a stream of encoded entries, in constant memory and through the cache."""

import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.encoding import Window, batched, encode
from fewforge.backbones.extraction import extract
from fewforge.backbones.windows import cached_windows
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.finding import Finder, is_below
from fewforge.media.folders import Item, as_item, is_clip
from fewforge.media.kinds import is_media
from fewforge.media.timeline import Span
from fewforge.media.videos import is_video
from fewforge.media.walking import ModelFolder, survey
from fewforge.model.encoders import Encoders
from fewforge.model.examples import row_digests
from fewforge.utils.files import bytes_digest

FILES_PER_PASS = 128
# Captions, tables and sidecars, for which nobody expects an answer. Any other file may be a picture of some kind.
DOCUMENT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".html", ".log"}
DOCUMENT_SUFFIXES |= {".xmp", ".aae", ".srt", ".vtt"}


class LeftOut(InputError):
    """Names a text file or a model among the files to label. It is no failure."""


@dataclass(frozen=True)
class Place:
    """Where a picture, a clip or a row of features is.

    Attributes:
        path: As it is printed. That of a feature file's row is `FILE.npz:ID`.
        name: The part below the folder that the user gave, which can be shared.
        digest: Of its content. A window of a video has none.
        file: None for a row whose file is not at hand.
        span: The seconds at which a piece of a video starts and ends.
    """

    path: str
    name: str
    digest: str = ""
    file: Path | None = None
    span: Span | None = None

    @classmethod
    def of_file(cls, file: Path, root: Path, digest: str = "", span: Span | None = None) -> "Place":
        """A table or a data set may name a file outside the root, whose `name` is then its last part."""
        below = file.relative_to(root) if root in file.parents else Path(file.name)
        return cls(_shown(file), _shown(Path(file.name) if ".." in below.parts else below), digest, file, span)

    @property
    def is_clip(self) -> bool:
        return self.file is not None and (self.file.is_dir() or is_video(self.file))

    @property
    def shown(self) -> str:
        """For a table."""
        return self.path + (shown_span(*self.span) if self.span else "")

    def record(self) -> dict[str, Any]:
        """For JSON."""
        return {"path": self.path} | ({"start": self.span[0], "end": self.span[1]} if self.span else {})


def shown_span(start: float, end: float) -> str:
    return f" [{start:.10g} to {end:.10g} s]"


@dataclass(frozen=True)
class Entry:
    """(D,) features and where they came from. `from_file` says whether the digest is that of a file.

    `cuts` are those of a `Window`.
    """

    place: Place
    features: Tensor
    from_file: bool = True
    cuts: tuple[float, ...] = ()


@dataclass(frozen=True)
class Reading:
    """
    Attributes:
        window: The seconds per piece of a video, or None to take videos whole.
        cache: Whether features are looked up in the feature cache, and kept there.
        skipped: A folder that is not looked into, as the results go there.
        finder: Finds the files of a feature file's rows.
        step: The seconds from the start of one window to that of the next, by default a whole window.
        with_cuts: Whether windows come with their cuts, which only a timeline needs.
        frame_folders: Whether a folder of numbered frames is one clip.
    """

    window: float | None = None
    cache: bool = False
    skipped: Path | None = None
    finder: Finder | None = None
    step: float | None = None
    with_cuts: bool = False
    frame_folders: bool = False


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read_entries(encoders: Encoders, paths: Iterable[Path], reading: Reading) -> Iterator[Entry | InputError]:
    """Yield an entry for each file, row or window, or the error that names a file."""

    def kind(found: Any) -> str:
        if isinstance(found, InputError):
            return "error"
        item = found[0]
        if is_feature_file(item.path):
            return "features"
        if not (item.frame_folder or item.path.is_file()):
            return "pipe"
        return "windows" if reading.window and is_clip(item) else "whole"

    stream: Iterator[Any] = _files(paths, reading)
    for name, found in groupby(stream, kind):
        if name == "error":
            yield from found
        elif name == "whole":
            yield from file_entries(encoders.network, found, reading.cache)
        else:
            for item, root in found:
                file = item.path
                try:
                    if name == "features":
                        yield from row_entries(
                            encoders.fitting(FeatureSet.load(file)), reading.finder, f"{_shown(file)}:"
                        )
                    elif name == "pipe":
                        yield _piped(encoders.network, file)
                    else:
                        windows = cached_windows(
                            encoders.network, item, reading.window or 0, reading.step, reading.with_cuts, reading.cache
                        )
                        yield from window_entries(file, root, windows)
                except (InputError, OSError) as error:
                    yield InputError(str(error) if str(file) in str(error) else f"{file}: {error}")


def file_entries(backbone: Backbone, found: Iterable[tuple[Item, Path]], cache: bool) -> Iterator[Entry | InputError]:
    """An entry or an error for each item, which comes with the path that led to it."""
    for part in batched(found, FILES_PER_PASS):
        for (item, root), result in zip(part, extract(backbone, [item for item, _ in part], cache=cache), strict=True):
            if isinstance(result, InputError):
                yield result
            else:
                yield Entry(Place.of_file(item.path, root, result.digest, item.span), result.features)


def window_entries(video: Path, root: Path, windows: Iterable[Window]) -> Iterator[Entry]:
    for window in windows:
        yield Entry(Place.of_file(video, root, span=window.span.rounded()), window.features, cuts=window.cuts)


def row_entries(rows: FeatureSet, finder: Finder | None, prefix: str = "") -> Iterator[Entry]:
    for number, place in enumerate(row_places(rows, finder, prefix)):
        yield Entry(place, rows.features[number], from_file=rows.digests is not None)


def row_places(rows: FeatureSet, finder: Finder | None, prefix: str = "") -> Iterator[Place]:
    """The places of a feature file's rows. Their paths are their ids or numbers, after the prefix."""
    for number, digest in enumerate(row_digests(rows).tolist()):
        row_id = str(number if rows.ids is None else rows.ids[number])
        file = finder.find(None if rows.digests is None else digest, row_id) if finder else None
        yield Place(prefix + row_id, row_id if is_below(row_id) else PureWindowsPath(row_id).name, digest, file)


def _files(paths: Iterable[Path], reading: Reading) -> Iterator[tuple[Item, Path] | InputError]:
    """Every file that may get an answer with the path that led to it, and the error that names each of the others."""
    for path in paths:
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
        except OSError as error:
            yield _unreadable(path, error)
            continue
        if not is_folder:
            yield as_item(path), path
            continue
        has_media, skipped = False, frozenset([reading.skipped.resolve()] if reading.skipped else [])
        for found in map(_media_or_error, survey(path, reading.frame_folders, skipped)):
            has_media |= isinstance(found, Item)
            yield (found, path) if isinstance(found, Item) else found
        if not has_media:
            yield InputError(f"{path} has no images or videos.")


def _media_or_error(found: Path | ModelFolder | OSError) -> Item | InputError:
    if isinstance(found, OSError):
        return _unreadable(found.filename, found)
    if isinstance(found, ModelFolder):
        return LeftOut(f"{found.path} is left out, as it is a model.")
    try:
        if stat.S_ISDIR(mode := found.stat().st_mode):
            return Item(found, "", frame_folder=True)
        if not stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
            return InputError(f"{found} is no regular file.")
    except OSError as error:
        return _unreadable(found, error)
    if is_media(found):
        return as_item(found)
    if found.suffix.lower() in DOCUMENT_SUFFIXES:
        return LeftOut(f"{found} is left out, as it is text.")
    if found.suffix.lower() == ".npz":
        return InputError(f"{found} is no image or video. To label a feature file, give its own path.")
    return InputError(f"{found} is no image or video in a format that fewforge reads. Convert it, or move it away.")


def _unreadable(path: Path, error: OSError) -> InputError:
    missing = isinstance(error, FileNotFoundError)
    return InputError(f"{path} does not exist." if missing else f"{path} cannot be read: {error.strerror}.")


def _piped(backbone: Backbone, pipe: Path) -> Entry:
    """A pipe can be read only once, so it has no digest of a file, and no picture later."""
    if isinstance(features := next(encode(backbone, [pipe])), InputError):
        raise features
    place = Place(_shown(pipe), _shown(Path(pipe.name)), bytes_digest(features.numpy().tobytes()))
    return Entry(place, features, from_file=False)


def _shown(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")
