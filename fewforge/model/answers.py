"""A model's answers for any number of files, in constant memory."""

import stat
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewforge.backbones.encoding import batched, encode, encode_frames
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.kinds import is_media
from fewforge.media.timeline import windows
from fewforge.media.videos import is_video, read_frames
from fewforge.media.walking import ModelFolder, survey
from fewforge.model.classifier import Classifier

Encoded = tuple[dict[str, Any], Tensor | InputError]
ANSWERS_PER_PASS = 32
# Captions, tables and sidecars, for which nobody expects an answer. Any other file may be a picture of some kind.
DOCUMENT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".html", ".log"}
DOCUMENT_SUFFIXES |= {".xmp", ".aae", ".srt", ".vtt"}


class LeftOut(InputError):
    """Names a text file or a model among the files to label. It is no failure."""


def answers(
    model: Classifier, paths: Iterable[Path], top: int = 1, reject: bool = False, window: float | None = None
) -> Iterator[dict[str, Any] | InputError]:
    """Yield each answer, or the error that names a file. A rejected answer keeps the best class's probability."""
    classes = model.classes_.tolist()
    for batch in batched(_encoded(model, paths, window), ANSWERS_PER_PASS):
        yield from (features for _, features in batch if isinstance(features, InputError))
        if readable := [(where, features) for where, features in batch if isinstance(features, Tensor)]:
            rows = torch.stack([features for _, features in readable])
            shares, columns = torch.from_numpy(model.predict_proba(rows)).topk(top)
            familiar = model.is_familiar(rows) if reject else [True] * len(rows)
            for (where, _), own_shares, own_columns, known in zip(
                readable, shares.tolist(), columns.tolist(), familiar, strict=True
            ):
                ranked = [
                    {"label": classes[column], "probability": round(share, 6)}
                    for column, share in zip(own_columns, own_shares, strict=True)
                ]
                yield where | ranked[0] | ({} if known else {"label": None}) | ({"top": ranked} if top > 1 else {})


def _encoded(model: Classifier, paths: Iterable[Path], window: float | None) -> Iterator[Encoded]:
    def kind(file: Any) -> str:
        if isinstance(file, InputError):
            return "error"
        return "features" if file.suffix.lower() == ".npz" else "windows" if window and is_video(file) else "whole"

    found: Iterator[Any] = _files(paths)
    for name, files in groupby(found, kind):
        if name == "whole":
            for part in batched(files, 256):
                yield from zip(({"path": _shown(file)} for file in part), encode(model.network, part), strict=True)
            continue
        for file in files:
            if name == "error":
                yield {}, file
                continue
            try:
                yield from _rows(model, file) if name == "features" else _windows(model, file, window or 0)
            except (InputError, OSError) as error:
                yield {}, InputError(str(error) if str(file) in str(error) else f"{file}: {error}")


def _files(paths: Iterable[Path]) -> Iterator[Path | InputError]:
    """Every file that may get an answer, and the error that names each of the others."""
    for path in paths:
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
        except OSError as error:
            yield _unreadable(path, error)
            continue
        if not is_folder:
            yield path
            continue
        has_media = False
        for found in map(_media_or_error, survey(path)):
            has_media |= isinstance(found, Path)
            yield found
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


def _rows(model: Classifier, file: Path) -> Iterator[Encoded]:
    rows = model.contents.encoders.fitting(FeatureSet.load(file))
    for number, features in enumerate(rows.features):
        yield {"path": f"{_shown(file)}:{number if rows.ids is None else rows.ids[number]}"}, features


def _windows(model: Classifier, video: Path, seconds: float) -> Iterator[Encoded]:
    for window in windows(read_frames(video), seconds):
        features = encode_frames(model.network, window)
        yield {"path": _shown(video), "start": round(window.start, 3), "end": round(window.end, 3)}, features


def _shown(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")
