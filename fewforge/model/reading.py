"""Files, folders and feature files as a stream of encoded entries, in constant memory and through the cache."""

import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.encoding import batched, encode, encode_frames
from fewforge.backbones.extraction import extract
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.finding import Finder, is_below
from fewforge.media.kinds import is_media
from fewforge.media.thumbnails import Span
from fewforge.media.timeline import windows
from fewforge.media.videos import is_video, read_frames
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
        digest: Of its content. A piece of a video has none.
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
        return cls(
            _shown(file), _shown(Path(file.name) if file == root else file.relative_to(root)), digest, file, span
        )


@dataclass(frozen=True)
class Entry:
    """(D,) features and where they came from. `from_file` says whether the digest is that of a file."""

    place: Place
    features: Tensor
    from_file: bool = True


@dataclass(frozen=True)
class Reading:
    """
    Attributes:
        window: The seconds per piece of a video, or None to take videos whole.
        cache: Whether features are looked up in the feature cache, and kept there.
        skipped: A folder that is not looked into, as the results go there.
        finder: Finds the files of a feature file's rows.
    """

    window: float | None = None
    cache: bool = False
    skipped: Path | None = None
    finder: Finder | None = None


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read_entries(encoders: Encoders, paths: Iterable[Path], reading: Reading) -> Iterator[Entry | InputError]:
    """Yield an entry for each file, row or window, or the error that names a file."""

    def kind(found: Any) -> str:
        if isinstance(found, InputError):
            return "error"
        file = found[0]
        if is_feature_file(file):
            return "features"
        return "pipe" if not file.is_file() else "windows" if reading.window and is_video(file) else "whole"

    stream: Iterator[Any] = _files(paths, reading.skipped)
    for name, found in groupby(stream, kind):
        if name == "error":
            yield from found
        elif name == "whole":
            yield from file_entries(encoders.network, found, reading.cache)
        else:
            for file, root in found:
                try:
                    if name == "features":
                        yield from row_entries(
                            encoders.fitting(FeatureSet.load(file)), reading.finder, f"{_shown(file)}:"
                        )
                    elif name == "pipe":
                        yield _piped(encoders.network, file)
                    else:
                        yield from _windows(encoders.network, file, root, reading.window or 0)
                except (InputError, OSError) as error:
                    yield InputError(str(error) if str(file) in str(error) else f"{file}: {error}")


def file_entries(backbone: Backbone, found: Iterable[tuple[Path, Path]], cache: bool) -> Iterator[Entry | InputError]:
    """An entry or an error for each file, which comes with the path that led to it."""
    for part in batched(found, FILES_PER_PASS):
        for (file, root), result in zip(part, extract(backbone, [file for file, _ in part], cache=cache), strict=True):
            if isinstance(result, InputError):
                yield result
            else:
                yield Entry(Place.of_file(file, root, result.digest), result.features)


def row_entries(rows: FeatureSet, finder: Finder | None, prefix: str = "") -> Iterator[Entry]:
    for number, place in enumerate(row_places(rows, finder, prefix)):
        yield Entry(place, rows.features[number], from_file=rows.digests is not None)


def row_places(rows: FeatureSet, finder: Finder | None, prefix: str = "") -> Iterator[Place]:
    """The places of a feature file's rows. Their paths are their ids or numbers, after the prefix."""
    for number, digest in enumerate(row_digests(rows).tolist()):
        row_id = str(number if rows.ids is None else rows.ids[number])
        file = finder.find(None if rows.digests is None else digest, row_id) if finder else None
        yield Place(prefix + row_id, row_id if is_below(row_id) else PureWindowsPath(row_id).name, digest, file)


def _files(paths: Iterable[Path], skipped: Path | None) -> Iterator[tuple[Path, Path] | InputError]:
    """Every file that may get an answer with the path that led to it, and the error that names each of the others."""
    for path in paths:
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
        except OSError as error:
            yield _unreadable(path, error)
            continue
        if not is_folder:
            yield path, path
            continue
        has_media = False
        for found in map(_media_or_error, survey(path, above=frozenset([skipped.resolve()] if skipped else []))):
            has_media |= isinstance(found, Path)
            yield (found, path) if isinstance(found, Path) else found
        if not has_media:
            yield InputError(f"{path} has no images or videos.")


def _media_or_error(found: Path | ModelFolder | OSError) -> Path | InputError:
    if isinstance(found, OSError):
        return _unreadable(found.filename, found)
    if isinstance(found, ModelFolder):
        return LeftOut(f"{found.path} is left out, as it is a model.")
    try:
        if not stat.S_ISREG(found.stat().st_mode):  # Opening a pipe would wait for ever.
            return InputError(f"{found} is no regular file.")
    except OSError as error:
        return _unreadable(found, error)
    if is_media(found):
        return found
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


def _windows(backbone: Backbone, video: Path, root: Path, seconds: float) -> Iterator[Entry]:
    for window in windows(read_frames(video), seconds):
        features = encode_frames(backbone, window)
        yield Entry(Place.of_file(video, root, span=(round(window.start, 3), round(window.end, 3))), features)


def _shown(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")
