"""Oxford-102 in its official layout."""

from pathlib import Path

import numpy as np

from datamodules.datasets.base import DataSet, Download
from datamodules.formats.finding import find
from datamodules.formats.matlab import read_variables
from datamodules.formats.reed import CAPTIONS_FOLDER, captions_by_hand, with_text
from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.media.folders import Item

OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
# Labels 1 to 20 hold exactly as many images as the published test split. The list itself is unconfirmed.
NOVEL_CLASSES = [f"class_{label:05}" for label in range(1, 21)]


class Flowers(DataSet):
    centre_crop = True
    downloads = (
        Download(OXFORD + "102flowers.tgz", "md5:52808999861908f626f3c1f4e79d11fa"),
        Download(OXFORD + "imagelabels.mat", "md5:e0620be6f572b9609742df49c70aed4d"),
        Download(OXFORD + "setid.mat", "md5:a5357ecc9cb78c4bef273ce3793fc85c"),
    )
    by_hand = captions_by_hand("0B0ywwgffWnLLZHluQm5SRkdWTDQ")
    by_hand_file = CAPTIONS_FOLDER

    def read(self, root: Path) -> Listing:
        return read_flowers(root)


def read_flowers(root: Path) -> Listing:
    label_file, images = find(root, "imagelabels.mat"), find(root, "jpg")
    if label_file is None or images is None:
        raise InputError(
            f"{root} lacks imagelabels.mat or the jpg folder. Run `fewforge download flowers`, or correct --data."
        )
    stored = read_variables(label_file, ["labels"])["labels"]
    if not isinstance(stored, np.ndarray):
        raise InputError(f"{label_file} is damaged: its labels are not numbers. Download it again.")
    labels = stored.ravel().astype(int).tolist()
    items = [Item(images / f"image_{number:05}.jpg", f"class_{label:05}") for number, label in enumerate(labels, 1)]
    return with_text(root, items, NOVEL_CLASSES)
