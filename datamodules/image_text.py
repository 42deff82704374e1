"""Images with captions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from datamodules.datasets import Listing, data_set, layout_of, read_listing
from datamodules.few_shot import FewShotData
from fewforge.errors import InputError, name_some
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.features import FeatureSet
from fewforge.media.augmentation import CENTRE_SHARE
from fewforge.media.folders import Item
from fewforge.media.images import read_image
from fewforge.utils.batches import Batch
from fewforge.utils.devices import using_device
from fewforge.utils.files import digest, file_digest
from fewforge.utils.progress import progress
from fewforge.utils.ranks import shared_out
from fewforge.utils.storage import stored_provenance

MAX_PICTURE_BYTES = 32 * 2**30


class ImageTextData(FewShotData):
    """CUB-200, Oxford-102, class folders with a caption file beside each image, or a feature file.

    A batch holds (B, D) `features`, (B,) `labels` and (B, K, T) `text`. With an `image_size`, it holds (B, 3, S, S)
    `images` as bytes and their (B,) `aspects` in place of the features. All runs share one class split, and differ in
    the generator's seed and the episodes.
    """

    generalized = False
    default_backbone = "facebook/dinov2-small"

    def __init__(
        self,
        path: str,
        backbone: str | dict[str, Any] | None = None,
        text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        pictures: str | None = None,
        image_size: int | None = None,
        with_text: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            path: A data set's folder, or a feature file.
            backbone: The network that turns images into features. By default, DINOv2-small.
            text_encoder: A sentence encoder for raw captions, or `hashed` for a bag of words.
            pictures: The data set's folder, for the report's retrieval figures when `path` is a feature file.
            image_size: Serve images for an encoder of this size. The command line sets it for the encoder stage.
            with_text: Whether batches hold the captions' vectors. The command line sets it too.
        """
        super().__init__(path, backbone, **kwargs)
        self.text_encoder, self.picture_folder = text_encoder, pictures
        self.image_size, self.with_text = image_size, with_text

    def read(self) -> Listing | FeatureSet:
        source = super().read()
        if isinstance(source, Listing) and not source.has_text:
            raise InputError(
                f"{self.path} has no captions. Put a .txt file of the same name beside each image. For the papers' "
                "data sets, add Reed et al.'s text_c10 folder, or StackGAN's train and test folders."
            )
        return source

    def check_captioned(self) -> None:
        """Refuse the data unless every image has a caption."""
        if isinstance(self.source, Listing):
            self.source.check_captioned()
        elif (text := self.source.text) is None:
            raise InputError(f"{self.path} has no text_features. Extract it with captions, or use `fewforge evaluate`.")
        elif bare := (~text.flatten(1).any(1)).nonzero()[:, 0].tolist():
            raise InputError(
                f"Generating from text needs a caption for every image, but rows {name_some(bare)} have none. "
                "Add captions, or remove those rows."
            )

    def inputs(self, rows: Tensor) -> Batch:
        inputs = super().inputs(rows) if self.image_size is None else self._decoded(rows, self.image_size)
        return inputs | ({"text": self.text[rows]} if self.with_text else {})

    def sizes(self, run: Run) -> dict[str, Any]:
        text = {"text_width": self.text.shape[2]} if self.with_text else {}
        if self.image_size is None:
            return super().sizes(run) | text
        return {"classes": int(run.split.base.sum()), "centre_crop": self.centre_crop} | text

    def provenance(self, run: Run) -> dict[str, Any]:
        """With an `image_size`, the split and the files that an encoder is trained on."""
        if self.image_size is None:
            return super().provenance(run)
        rows = self.rows(run, "base")
        items = [self.listing.items[row] for row in rows.tolist()]
        contents = [(file_digest(item.path), item.label, item.box) for item in items]
        text = replace(self.index, text=self.text).take(rows).fingerprint if self.with_text else None
        return self.split_record(run) | {"features": digest(contents, text), "centre_crop": self.centre_crop}

    def encode(self, listing: Listing) -> FeatureSet:
        trained_on = stored_provenance(Path(self.backbone)) if isinstance(self.backbone, str) else {}
        if set(trained_on.get("classes", ())) & set(self.index.classes):
            check_provenance(f"The encoder {self.backbone}", trained_on, self.split_record(self.runs[0]))
        return replace(super().encode(listing), text=self.text, text_encoder=self.text_encoder)

    @property
    def listing(self) -> Listing:
        if not isinstance(self.source, Listing):
            raise InputError(
                f"An encoder trains on images, but {self.path} holds features. Give the data set's folder."
            )
        return self.source

    @cached_property
    def centre_crop(self) -> bool:
        """The papers' pictures have their subject in the middle. A user's own may have it anywhere."""
        return data_set(self.layout or layout_of(self.path)).centre_crop

    @cached_property
    def text(self) -> Tensor:
        """(N, K, T) caption vectors. Ranks share out the encoding, so that all have the same bytes."""
        from fewforge.backbones.text import encode_captions

        if self.source.text is not None:
            return self.source.text
        self.check_captioned()

        def encode(captions: Sequence[Sequence[str]]) -> list[np.ndarray]:
            with using_device(self.extraction and self.extraction[0]):
                return list(encode_captions(self.text_encoder, captions).numpy())

        by_image = shared_out(encode, [item.captions for item in self.listing.items])
        return pad_sequence(list(map(torch.from_numpy, by_image)), batch_first=True)

    def files_of(self, rows: FeatureSet) -> list[Item] | None:
        """The image behind each row, if all are at hand. Ids may come with or without the file's suffix."""
        listing = read_listing(Path(self.picture_folder), self.layout) if self.picture_folder else self.source
        if not isinstance(listing, Listing) or rows.ids is None:
            return None
        items = {name: item for item in listing.items for name in (item.id, item.id.removesuffix(item.path.suffix))}
        return [items[name] for name in rows.ids] if items.keys() >= set(rows.ids) else None

    def _decoded(self, rows: Tensor, image_size: int) -> Batch:
        """The images squeezed to a square that is a little larger than the crops."""
        side, items = round(image_size / CENTRE_SHARE), [self.listing.items[row] for row in rows.tolist()]
        if len(rows) * side * side * 3 > MAX_PICTURE_BYTES:
            raise InputError(f"{len(rows):,} decoded images need over {MAX_PICTURE_BYTES >> 30} GiB. Lower image_size.")
        pixels, centre_crop = np.empty((len(rows), 3, side, side), np.uint8), self.centre_crop

        def decode(position: int, item: Item) -> float:
            picture = read_image(item.path, side, item.box)
            pixels[position] = np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
            return picture.width / picture.height if centre_crop else 1.0

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            aspects = list(progress(pool.map(decode, range(len(rows)), items), "Decoding images", len(rows)))
        return {"images": torch.from_numpy(pixels), "aspects": torch.tensor(aspects)}
