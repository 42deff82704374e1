"""Whatever a user passes to a `Classifier`, as features and caption vectors."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.extraction import Source, encode, encode_files, stack_or_name
from fewforge.errors import InputError
from fewforge.features import finite_floats
from fewforge.media.pixels import is_one_image


def read_inputs(x: Any) -> Tensor | list[Source]:
    """(N, D) feature rows, or the paths and images to encode. A lone path, image or row counts as one."""
    if isinstance(x, str | os.PathLike | Image.Image):
        x = [x]
    if isinstance(x, Tensor):
        x = _as_array(x)
    if hasattr(x, "__array__"):
        x = np.asarray(x)
        if x.dtype.kind in "fiub" and x.ndim in (1, 2):
            return finite_floats("features", np.atleast_2d(x))
        if x.dtype.kind in "fiub" and x.ndim == 3 and is_one_image(x.shape):
            x = [x]
    if not isinstance(x, Iterable):
        raise InputError(f"Expected paths, images or feature rows, not {type(x).__name__}.")
    sources: list[Any] = [
        Path(one) if isinstance(one, str | os.PathLike) else one if isinstance(one, Image.Image) else _as_array(one)
        for one in x
    ]
    if not sources:
        raise InputError("There is nothing in `x`. Give at least one path, image or feature row.")
    if all(isinstance(one, np.ndarray) and one.ndim < 2 for one in sources):
        if len({np.shape(one) for one in sources}) > 1:
            raise InputError("The feature rows differ in width.")
        return finite_floats("features", np.atleast_2d(np.stack(sources)))
    return sources


def to_features(sources: list[Source], backbone: Backbone) -> Tensor:
    """(N, D) features. Only files can be cached."""
    paths = [source for source in sources if isinstance(source, Path)]
    return stack_or_name(encode_files(backbone, paths) if len(paths) == len(sources) else encode(backbone, sources))


def read_captions(captions: Any, rows: int, encoder: Callable[[list[list[str]]], Tensor | None]) -> Tensor | None:
    """(N, K, T) vectors from a caption, a list of captions or None for each row, or from vectors already made."""
    if captions is None:
        return None
    captions = [captions] if isinstance(captions, str) else captions
    if len(captions) != rows:
        raise InputError(
            f"There are {rows} examples but {len(captions)} entries in captions. Use None where one has none."
        )
    if isinstance(captions, Tensor) or (isinstance(captions, np.ndarray) and captions.dtype.kind == "f"):
        vectors = finite_floats("captions", captions)
        return vectors[:, None] if vectors.ndim == 2 else vectors
    lists = [[own] if isinstance(own, str) else own if isinstance(own, Iterable) else [] for own in captions]
    texts = [[str(text).strip() for text in own if str(text).strip()] for own in lists]
    return encoder(texts) if any(texts) else None


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    return np.asarray(value)
