"""Whatever a user passes to a `Classifier`, as feature rows or as pictures and clips to encode."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewforge.backbones.encoding import Source
from fewforge.errors import InputError
from fewforge.features import finite_floats
from fewforge.media.folders import Item
from fewforge.media.pixels import is_one_image
from fewforge.utils.feature_files import caption_column


@contextmanager
def opened_inputs(x: Any) -> Iterator[tuple[Tensor | list[Source], bool]]:
    """`read_inputs`, and whether the files among them outlast the block.

    Bytes and open files become temporary files, so that they are decoded exactly as files are.
    """
    inputs = read_inputs(x)
    if isinstance(inputs, Tensor) or not any(map(_is_content, inputs)):
        yield inputs, True
        return
    with tempfile.TemporaryDirectory() as folder:
        numbered = enumerate(inputs)
        yield [_written(one, Path(folder, f"x[{row}]")) if _is_content(one) else one for row, one in numbered], False


def read_inputs(x: Any) -> Tensor | list[Any]:
    """(N, D) feature rows, or the paths, contents and images to encode. A lone path, image or row counts as one."""
    if isinstance(x, str | os.PathLike | Image.Image | Item) or _is_content(x):
        x = [x]
    if isinstance(x, Tensor):
        x = _as_array(x)
    if hasattr(x, "toarray"):
        raise InputError("A sparse matrix is not supported. Give x.toarray().")
    if hasattr(x, "__array__"):
        x = _as_numbers(np.asarray(x))
        if x.dtype.kind in "fiub" and x.ndim in (1, 2):
            return finite_floats("features", np.atleast_2d(x))
        if x.dtype.kind in "fiub" and x.ndim == 3 and is_one_image(x.shape):
            x = [x]
    if not isinstance(x, Iterable):
        raise InputError(f"Expected paths, images or feature rows, not {type(x).__name__}.")
    sources: list[Any] = list(map(_as_source, x))
    if not sources:
        raise InputError("There is nothing in `x`. Give at least one path, image or feature row.")
    if all(isinstance(one, np.ndarray) and one.ndim < 2 for one in sources):
        if len({np.shape(one) for one in sources}) > 1:
            raise InputError("The feature rows differ in width. Make them all with one backbone.")
        return finite_floats("features", np.atleast_2d(np.stack(sources)))
    return sources


def read_captions(captions: Any, rows: int) -> dict[str, Any]:
    """A `FeatureSet`'s `captions` from a caption, a list of them or None for each row, or its `text` from vectors."""
    if captions is None:
        return {}
    captions = [captions] if isinstance(captions, str) else captions
    if len(captions) != rows:
        raise InputError(
            f"There are {rows} examples but {len(captions)} entries in captions. Use None where one has none."
        )
    if isinstance(captions, Tensor) or (isinstance(captions, np.ndarray) and captions.dtype.kind == "f"):
        vectors = finite_floats("captions", captions)
        return {"text": vectors[:, None] if vectors.ndim == 2 else vectors}
    lists = [[own] if isinstance(own, str) else own if isinstance(own, Iterable) else [] for own in captions]
    return {"captions": caption_column([str(text).strip() for text in own if str(text).strip()] for own in lists)}


def _as_numbers(array: np.ndarray) -> np.ndarray:
    """A table with mixed columns holds its numbers as objects. The messages use the words that scikit-learn expects."""
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Give the real and imaginary parts as features of their own.")
    if array.ndim == 2 and not array.shape[1]:
        raise InputError(f"x has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array.astype(float) if array.dtype.kind == "O" and array.ndim == 2 and _has_numbers(array) else array


def _has_numbers(array: np.ndarray) -> bool:
    return any(isinstance(value, Real) for value in array.flat)


def _is_content(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "read")


def _written(content: Any, path: Path) -> Path:
    """An open file is read from its start and left where it was, so that it can be given again."""
    with path.open("wb") as file:
        if not hasattr(content, "read"):
            file.write(content)
        elif isinstance(content, io.TextIOBase):
            raise InputError('An open file must be opened for bytes, as with open(path, "rb").')
        elif getattr(content, "seekable", bool)():
            position = content.tell()
            content.seek(0)
            shutil.copyfileobj(content, file)
            content.seek(position)
        else:
            shutil.copyfileobj(content, file)
    return path


def _as_source(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    return value if isinstance(value, Image.Image | Item) or _is_content(value) else _as_array(value)


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    return np.asarray(value)
