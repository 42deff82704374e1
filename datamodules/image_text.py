"""Images with captions."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from datamodules.datasets.cub import read_cub
from datamodules.datasets.flowers import read_flowers
from datamodules.datasets.folders import read_captioned_images
from datamodules.few_shot import FewShotData
from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.features import FeatureSet
from fewforge.media.augmentation import Pictures
from fewforge.media.folders import Item
from fewforge.media.images import read_image
from fewforge.utils.files import digest, file_digest
from fewforge.utils.progress import progress
from fewforge.utils.storage import stored_provenance

READERS = {"cub": read_cub, "flowers": read_flowers, "folders": read_captioned_images}
MAX_PICTURE_BYTES = 32 * 2**30


class ImageTextData(FewShotData):
    """CUB-200, Oxford-102, class folders with a caption file beside each image, or a feature file.

    All runs share one class split, and differ in the generator's seed and the episodes.
    """

    generalized = False

    def __init__(
        self,
        layout: Literal["cub", "flowers", "folders"] = "folders",
        text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        pictures: str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            layout: How a folder given as `path` is laid out.
            text_encoder: A sentence encoder for raw captions, or `hashed` for a bag of words.
            pictures: The data set's folder, for the report's retrieval figures when `path` is a feature file.
        """
        super().__init__(**kwargs)
        self.layout, self.text_encoder, self.picture_folder = layout, text_encoder, pictures

    def read_folder(self) -> Listing:
        listing = READERS[self.layout](self.path)
        if listing.text is None and not any(item.captions for item in listing.items):
            raise InputError(
                f"{self.path} has no captions. Add Reed et al.'s text_c10 folder, or StackGAN's train and test folders."
            )
        return listing

    @property
    def listing(self) -> Listing:
        if not isinstance(self.source, Listing):
            raise InputError(
                f"An encoder trains on images, but {self.path} is a feature file. Give the data set's folder."
            )
        return self.source

    @property
    def centre_crop(self) -> bool:
        """The papers' pictures have their subject in the middle. A user's own may have it anywhere."""
        return self.layout != "folders"

    @cached_property
    def text(self) -> Tensor:
        """(N, K, T) caption vectors."""
        from fewforge.backbones.text import encode_captions

        if self.listing.text is not None:
            return self.listing.text
        return encode_captions(self.text_encoder, [item.captions for item in self.listing.items])

    def encode(self, listing: Listing) -> FeatureSet:
        trained_on = stored_provenance(Path(self.backbone))
        if set(trained_on.get("classes", ())) & set(self.index.classes):
            check_provenance(f"The encoder {self.backbone}", trained_on, self.split_record(self.runs[0]))
        return replace(super().encode(listing), text=self.text, text_encoder=listing.text_encoder or self.text_encoder)

    def files_of(self, rows: FeatureSet) -> list[Item] | None:
        """The image behind each row, if all are at hand. Ids may come with or without the file's suffix."""
        listing = READERS[self.layout](Path(self.picture_folder)) if self.picture_folder else self.source
        if not isinstance(listing, Listing) or rows.ids is None:
            return None
        items = {name: item for item in listing.items for name in (item.id, item.id.removesuffix(item.path.suffix))}
        return [items[name] for name in rows.ids] if items.keys() >= set(rows.ids) else None

    def picture_provenance(self, run: Run, with_text: bool) -> dict[str, Any]:
        """The split and the files that an encoder is trained on."""
        rows = self.rows(run, "base")
        items = [self.listing.items[row] for row in rows.tolist()]
        contents = [(file_digest(item.path), item.label, item.box) for item in items]
        text = replace(self.index, text=self.text).take(rows).fingerprint if with_text else None
        return self.split_record(run) | {"features": digest(contents, text), "centre_crop": self.centre_crop}

    def pictures(self, run: Run, part: str, side: int, with_text: bool = False) -> Pictures:
        """Decode the images of `base`, `validation` or `novel` classes once, at `side` x `side` pixels."""
        rows = self.rows(run, part)
        if len(rows) * side * side * 3 > MAX_PICTURE_BYTES:
            raise InputError(f"{len(rows):,} decoded images need over {MAX_PICTURE_BYTES >> 30} GiB. Lower image_size.")
        pixels = np.empty((len(rows), side, side, 3), np.uint8)

        def decode(position: int, item: Item) -> float:
            picture = read_image(item.path, side, item.box)
            pixels[position] = np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))
            return picture.width / picture.height if self.centre_crop else 1.0

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoded = pool.map(decode, range(len(rows)), [self.listing.items[row] for row in rows.tolist()])
            aspects = torch.tensor(list(progress(decoded, "Decoding images", len(rows))))
        index = replace(self.index, text=self.text if with_text else None).take(rows)
        return Pictures(torch.from_numpy(pixels), aspects, index)
