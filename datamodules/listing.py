"""A data set's files and labels, and the one way from them to a FeatureSet."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from fewforge.errors import InputError, name_some
from fewforge.evaluation.splits import named_classes
from fewforge.features import FeatureSet
from fewforge.media.folders import Item, source_groups


@dataclass(frozen=True)
class Listing:
    """A data set's N files, before any is encoded.

    Attributes:
        novel: The novel classes, if the data set names them.
        text: (N, K, T) caption vectors, if it brings them. They come before the items' captions.
        text_encoder: What made `text`.
        descriptions: Words about classes.
        validation: The classes that no network may train on, if the data set names them.
    """

    items: list[Item]
    novel: list[str] | None = None
    text: Tensor | None = None
    text_encoder: str = ""
    descriptions: dict[str, str] = field(default_factory=dict)
    validation: list[str] | None = None

    @property
    def has_text(self) -> bool:
        return self.text is not None or any(item.captions for item in self.items)

    def check_captioned(self) -> None:
        """Refuse the listing unless every file has a caption or a caption vector."""
        if self.text is None and (bare := [item.path for item in self.items if not item.captions]):
            raise InputError(
                f"These images have no caption: {name_some(bare)}. Put a .txt file of the same name beside each."
            )

    def index(self) -> FeatureSet:
        """The labels, ids, groups and split, with blank (N, 1) features, on which no encoder has trained."""
        labels, ids = [item.label for item in self.items], [item.id for item in self.items]
        blank, groups = np.zeros((len(self.items), 1)), source_groups(self.items)
        return self._with_split(FeatureSet.from_arrays(blank, labels, ids=ids, groups=groups, trained_classes=()))

    def encoded(self, rows: FeatureSet, encode_text: Callable[[], tuple[Tensor, str]] | None = None) -> FeatureSet:
        """Add the descriptions, the text and the split to the items' extracted `rows`.

        `encode_text` returns the (N, K, T) vectors of the items' captions, and its encoder's name. It is called only
        if there are captions and no stored vectors.
        """
        rows = replace(self._with_split(rows), descriptions=dict(self.descriptions.items()))
        if self.text is not None:
            return replace(rows, text=self.text, text_encoder=self.text_encoder)
        if encode_text is not None and self.has_text:
            text, encoder = encode_text()
            return replace(rows, text=text, text_encoder=encoder)
        return rows

    def _with_split(self, rows: FeatureSet) -> FeatureSet:
        def marks(part: str, names: list[str] | None) -> np.ndarray | None:
            if names is None:
                return None
            return named_classes(rows, names, f"The data set's list of {part} classes")[rows.labels].numpy()

        return replace(rows, novel=marks("novel", self.novel), validation=marks("validation", self.validation))
