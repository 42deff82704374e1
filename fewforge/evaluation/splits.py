"""Which classes are base, validation and novel, and a record of the split that a network saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fewforge.errors import InputError, name_some
from fewforge.evaluation.leaks import check_novel, encoder_classes, plain_name
from fewforge.evaluation.split_files import PARTS, read_split
from fewforge.features import FeatureSet, Label
from fewforge.utils.seeding import random_stream


@dataclass(frozen=True)
class ClassSplit:
    """Three (C,) masks over a data set's classes. No network trains on validation classes."""

    base: Tensor
    validation: Tensor
    novel: Tensor

    def names(self, data: FeatureSet) -> dict[str, list[Label]]:
        return {part: [data.classes[index] for index in getattr(self, part).nonzero()[:, 0]] for part in PARTS}


def choose_split(
    data: FeatureSet,
    file: Path | None = None,
    novel_classes: int | None = None,
    validation_classes: int = 0,
    seed: int = 0,
    run: int = 0,
) -> ClassSplit:
    """Take the split from files, or from the data's `novel` column, or else draw it, by default half and half.

    A class that the encoder was trained on is never drawn as novel, and is refused where it is named so.
    """
    count = len(data.classes)
    nothing = torch.zeros(count, dtype=torch.bool)
    validation = nothing if data.validation is None else _class_mask(data, "validation")
    if file is not None:
        lists = read_split(file)
        masks = {part: named_classes(data, names, str(file)) for part, names in lists.items()}
        if twice := [data.classes[index] for index in (torch.stack([*masks.values()]).sum(0) > 1).nonzero()[:, 0]]:
            raise InputError(f"{file} puts {name_some(twice)} in two parts of the split. Keep each in one.")
        novel = masks["novel"]
        validation = masks.get("validation", validation & ~novel)
        base = masks.get("base", ~novel) & ~validation
    else:
        if data.novel is not None:
            novel = _class_mask(data, "novel")
        else:
            novel = _draw_novel(encoder_classes(data), novel_classes, random_stream(seed, "novel classes", run))
        validation = validation & ~novel
        base = ~novel & ~validation
    if validation_classes and not validation.any():
        order = torch.randperm(int(base.sum()), generator=random_stream(seed, "validation classes", run))
        validation = nothing.index_fill(0, base.nonzero()[:, 0][order[:validation_classes]], True)
        base = base & ~validation
    if novel.sum() < 2:
        raise InputError(f"The split leaves {int(novel.sum())} of {count} classes novel, but needs two. Add classes.")
    check_novel(data, novel)
    return ClassSplit(base, validation, novel)


def _draw_novel(trained: Tensor, wanted: int | None, rng: torch.Generator) -> Tensor:
    """The (C,) mask of `wanted` classes outside the mask `trained`. By default half of all, or all that are left."""
    count, left = len(trained), int((~trained).sum())
    if trained.any() and left < (needed := max(2, wanted or 0)):
        raise InputError(
            f"The encoder was trained on {count - left} of the {count} classes, which leaves {left} to score as novel, "
            f"but {needed} are needed. Add classes that it never saw, or use another encoder."
        )
    order = torch.randperm(count, generator=rng).argsort()
    drawn = order[~trained[order]][: count // 2 if wanted is None else max(0, wanted)]
    return torch.zeros_like(trained).index_fill(0, drawn, True)


def named_classes(data: FeatureSet, names: Sequence[Any], origin: str) -> Tensor:
    """The (C,) mask of the classes with these names."""
    index = {plain_name(name): position for position, name in enumerate(data.classes)}
    if unknown := [name for name in names if plain_name(name) not in index]:
        raise InputError(
            f"{origin} lists classes that the data lacks: {name_some(unknown)}. "
            f"The data's classes are named like {name_some(data.classes, 3)}."
        )
    mask = torch.zeros(len(data.classes), dtype=torch.bool)
    mask[[index[plain_name(name)] for name in names]] = True
    return mask


def check_provenance(name: str, recorded: dict[str, Any], current: dict[str, Any]) -> None:
    """Refuse a network that was trained on another class split or on other features."""
    theirs, ours = (set(map(str, record.get("classes", ()))) for record in (recorded, current))
    again = "Train it again, or use the data and seed that it was trained with."
    if theirs != ours:
        raise InputError(
            f"{name} comes from another class split. Only it trained on: {name_some(sorted(theirs - ours)) or 'none'}. "
            f"Only this split trains on: {name_some(sorted(ours - theirs)) or 'none'}. {again}"
        )
    # Machines and precisions round features differently, so the same files, encoded in the same way, count as the same.
    same_files = recorded.get("encoding") and all(
        recorded.get(key) == current.get(key) for key in ("files", "encoding")
    )
    for key, meaning in (("width", "feature width"), ("text_width", "text width"), ("features", "training data")):
        if key in current and recorded.get(key) != current[key] and not (key == "features" and same_files):
            raise InputError(f"{name} has another {meaning}: {recorded.get(key)} there, {current[key]} here. {again}")


def _class_mask(data: FeatureSet, column: str) -> Tensor:
    share = data.class_means(torch.from_numpy(getattr(data, column)).float()[:, None])[:, 0]
    if mixed := [data.classes[index] for index in ((share > 0) & (share < 1)).nonzero()[:, 0]]:
        raise InputError(f"`{column}` differs between rows of {name_some(mixed)}. Give a class's rows one value.")
    return share > 0
