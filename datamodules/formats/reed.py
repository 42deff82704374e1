"""Reed et al.'s captions and class lists, and StackGAN's vectors of them. Birds and flowers share these files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.formats.finding import find
from datamodules.formats.pickles import read_pickle
from datamodules.listing import Listing
from fewforge.errors import InputError, name_some
from fewforge.evaluation.split_files import read_class_list
from fewforge.media.captions import read_caption_file
from fewforge.media.folders import Item

EMBEDDINGS = "char-CNN-RNN-embeddings.pickle"
CAPTIONS_FOLDER = "text_c10"


def captions_by_hand(drive_id: str) -> str:
    return (
        f"Reed et al.'s captions are on Google Drive, under the id {drive_id}. Download that archive in a browser, "
        f"and add it with --archive, or unpack its {CAPTIONS_FOLDER} folder into {{folder}}."
    )


def with_text(root: Path, items: Sequence[Item], usual_novel: list[str]) -> Listing:
    """Add the text and the novel classes found under `root`. Stored vectors come before raw captions."""
    if missing := [item.path for item in items if not item.path.is_file()]:
        raise InputError(f"These images are missing: {name_some(missing)}. Unpack the data set again.")
    novel = usual_novel
    if names := find(root, "test/filenames.pickle"):
        stems = {Path(str(name)).name for name in read_pickle(names)}
        novel = sorted({item.label for item in items if item.path.stem in stems})
    if class_list := find(root, "testclasses.txt"):
        novel = read_class_list(class_list)

    if folder := find(root, CAPTIONS_FOLDER, "text"):
        files = [folder / item.label / f"{item.path.stem}.txt" for item in items]
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(
                f"These caption files are missing: {name_some(missing)}. "
                "Every image needs one, so unpack the captions again."
            )
        items = [replace(item, captions=read_caption_file(file)) for item, file in zip(items, files, strict=True)]
    if vectors := find(root, f"train/{EMBEDDINGS}"):
        return Listing(list(items), novel, _stored_vectors(vectors.parents[1], items), "char-CNN-RNN")
    return Listing(list(items), novel)


def _stored_vectors(folder: Path, items: Sequence[Item]) -> Tensor:
    by_stem: dict[str, np.ndarray] = {}
    for part in (folder / "train", folder / "test"):
        names, vectors = read_pickle(part / "filenames.pickle"), np.asarray(read_pickle(part / EMBEDDINGS))
        if vectors.ndim != 3 or len(vectors) != len(names) or not np.isfinite(vectors).all():
            raise InputError(
                f"{part / EMBEDDINGS} must hold finite ({len(names)}, captions, width) values, not {vectors.shape}. "
                "Get it again."
            )
        if by_stem and (other := next(iter(by_stem.values())).shape) != vectors.shape[1:]:
            raise InputError(
                f"{part / EMBEDDINGS} has {vectors.shape[1:]} values an image, but its twin has {other}. "
                "Take both from one download."
            )
        by_stem |= {Path(str(name)).name: row for name, row in zip(names, vectors, strict=True)}
    if missing := [item.id for item in items if item.path.stem not in by_stem]:
        raise InputError(f"The pickles in {folder} lack these images: {name_some(missing)}. Get them again.")
    return torch.from_numpy(np.stack([by_stem[item.path.stem] for item in items], dtype=np.float32))
