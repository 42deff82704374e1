"""A model's answers for any number of files, in constant memory."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewforge.backbones.extraction import batched, encode, encode_frames
from fewforge.errors import InputError, UnreadableError
from fewforge.features import FeatureSet
from fewforge.media.folders import is_media, walk
from fewforge.media.videos import is_video, read_frames
from fewforge.model.classifier import Classifier

Encoded = tuple[dict[str, Any], Tensor | InputError]
ANSWERS_PER_PASS = 32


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
            else:
                yield from _rows(model, file) if name == "features" else _windows(model, file, window or 0)


def _files(paths: Iterable[Path]) -> Iterator[Path | InputError]:
    for path in paths:
        found = 0
        try:
            for found, file in enumerate(filter(is_media, walk(path)) if path.is_dir() else [path] * path.exists(), 1):  # noqa: B007
                yield file
        except OSError as error:
            yield InputError(str(error))
        if not found:
            yield InputError(f"{path} has no images or videos." if path.is_dir() else f"{path} does not exist.")


def _rows(model: Classifier, file: Path) -> Iterator[Encoded]:
    rows = FeatureSet.load(file)
    model.check_backbone(rows)
    for number, features in enumerate(rows.features):
        yield {"path": f"{_shown(file)}:{number if rows.ids is None else rows.ids[number]}"}, features


def _windows(model: Classifier, video: Path, seconds: float) -> Iterator[Encoded]:
    try:
        for number, frames in groupby(read_frames(video), lambda frame: int(frame.seconds / seconds + 1e-6)):
            where = {
                "path": _shown(video),
                "start": round(number * seconds, 3),
                "end": round((number + 1) * seconds, 3),
            }
            yield where, encode_frames(model.network, frames)
    except UnreadableError as error:
        yield {}, error


def _shown(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")
