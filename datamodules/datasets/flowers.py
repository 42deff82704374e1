"""Oxford-102 in its official layout."""

from pathlib import Path

from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from datamodules.formats.finding import find
from datamodules.formats.reed import with_text
from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.media.folders import Item

# Labels 1 to 20 hold exactly as many images as the published test split. The list itself is unconfirmed.
NOVEL_CLASSES = [f"class_{label:05}" for label in range(1, 21)]


def read_flowers(root: Path) -> Listing:
    label_file, images = find(root, "imagelabels.mat"), find(root, "jpg")
    if label_file is None or images is None:
        raise InputError(
            f"{root} lacks imagelabels.mat or the jpg folder. Run `fewforge download flowers`, or correct --data."
        )
    try:
        labels = loadmat(label_file)["labels"].ravel().astype(int).tolist()
    except (KeyError, ValueError, MatReadError) as error:
        raise InputError(f"{label_file} is damaged ({error!r}). Download it again.") from error
    items = [Item(images / f"image_{number:05}.jpg", f"class_{label:05}") for number, label in enumerate(labels, 1)]
    return with_text(root, items, NOVEL_CLASSES)
