"""A data set's files and labels, before any is opened."""

from dataclasses import dataclass, field

from torch import Tensor

from fewforge.media.folders import Item


@dataclass(frozen=True)
class Listing:
    """A data set's files, with its novel classes and (N, K, T) caption vectors if it brings them."""

    items: list[Item]
    novel: list[str] | None = None
    text: Tensor | None = None
    text_encoder: str = ""
    descriptions: dict[str, str] = field(default_factory=dict)
