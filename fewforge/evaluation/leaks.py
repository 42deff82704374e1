"""Classes that an encoder was trained on, which must never be scored as novel."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from fewforge.errors import InputError, name_some
from fewforge.features import HUB_NAME, FeatureSet

WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt")


def encoder_classes(data: FeatureSet) -> Tensor:
    """The (C,) mask of the classes that the features' encoder was trained on.

    Without a record, the encoder is taken to have trained on all rows that are marked as neither novel nor held out.
    """
    if data.trained_classes is not None:
        return classes_among(data, data.trained_classes)
    mask = torch.zeros(len(data.classes), dtype=torch.bool)
    if data.novel is not None and not _is_public(data.backbone):
        unseen = data.novel if data.validation is None else data.novel | data.validation
        mask[data.labels[torch.from_numpy(~unseen)]] = True
    return mask


def check_novel(data: FeatureSet, novel: Tensor) -> None:
    """Refuse a (C,) mask of novel classes if the encoder was trained on any of them."""
    if not (leaked := [data.classes[index] for index in (novel & encoder_classes(data)).nonzero()[:, 0]]):
        return
    if data.trained_classes is None:
        raise InputError(
            f"The file marks {name_some(leaked)} as not novel, so its encoder counts as trained on them, and they "
            "cannot be scored as novel. Choose among the file's novel classes. If the encoder never saw these, "
            "list the classes that it did see, or none, in the file's `trained_classes` array."
        )
    raise InputError(
        f"The encoder was trained on {name_some(leaked)}, so they cannot be scored as novel. "
        "Give a split whose novel classes it never saw, or use another encoder."
    )


def also_trained_on(data: FeatureSet, classes: Iterable[Any]) -> tuple[str, ...]:
    """The `trained_classes` of what a network, trained on `classes`, makes of the data's features."""
    earlier = data.trained_classes or [data.classes[index] for index in encoder_classes(data).nonzero()[:, 0]]
    return tuple(dict.fromkeys(map(str, [*earlier, *classes])))


def classes_among(data: FeatureSet, names: Iterable[Any]) -> Tensor:
    """The (C,) mask of the classes that have one of these names."""
    wanted = set(map(plain_name, names))
    return torch.tensor([plain_name(name) in wanted for name in data.classes])


def plain_name(name: Any) -> str:
    return unicodedata.normalize("NFC", str(name)).strip()


def _is_public(backbone: str) -> bool:
    """In a file without the record, the backbone's name is all that there is to go by."""
    from fewforge.backbones.clips import TORCHVISION_MODELS

    return all(
        part.partition(":")[0] in ("c3d", *TORCHVISION_MODELS)
        or (HUB_NAME.fullmatch(part) and not part.startswith(".") and not part.endswith(WEIGHT_SUFFIXES))
        for part in backbone.split("+")
    )
