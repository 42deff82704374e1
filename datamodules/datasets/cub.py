"""CUB-200-2011 in its official layout."""

from pathlib import Path

from datamodules.datasets.base import DataSet, Download
from datamodules.formats.finding import find
from datamodules.formats.reed import CAPTIONS_FOLDER, captions_by_hand, with_text
from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.media.folders import Item
from fewforge.utils.files import read_text

# StackGAN's test classes, which the paper follows.
NOVEL_IDS = (
    *(1, 4, 6, 8, 9, 14, 23, 29, 31, 33, 34, 35, 36, 37, 38, 43, 49, 51, 53, 66, 72, 79, 83, 84, 86, 91, 95, 96, 98),
    *(101, 102, 103, 112, 114, 119, 121, 130, 135, 138, 147, 156, 163, 165, 166, 180, 183, 185, 186, 187, 197),
)


class Cub(DataSet):
    centre_crop = True
    downloads = (
        Download(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        ),
    )
    by_hand = captions_by_hand("0B0ywwgffWnLLZW9uVHNjb2JmNlE")
    by_hand_file = CAPTIONS_FOLDER

    def read(self, root: Path) -> Listing:
        return read_cub(root)


def read_cub(root: Path) -> Listing:
    """List the birds, each with its box."""
    marker = find(root, "image_class_labels.txt")
    if marker is None:
        raise InputError(f"{root} holds no CUB_200_2011 folder. Run `fewforge download cub`, or correct --data.")
    folder = marker.parent
    items = []
    try:
        paths, classes, labels, boxes = (
            dict(
                line.strip().split(maxsplit=1)
                for line in read_text(folder / f"{name}.txt").splitlines()
                if line.strip()
            )
            for name in ("images", "classes", "image_class_labels", "bounding_boxes")
        )
        for number, path in paths.items():
            left, top, width, height = (int(float(value)) for value in boxes[number].split())
            items.append(
                Item(folder / "images" / path, classes[labels[number]], box=(left, top, left + width, top + height))
            )
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The index files in {folder} disagree or are damaged ({error!r}). Unpack them again."
        ) from error
    novel = [classes[str(number)] for number in NOVEL_IDS if str(number) in classes]
    captions_are_beside = folder == root and not find(root, CAPTIONS_FOLDER, "text", "train")
    return with_text(root.resolve().parent if captions_are_beside else root, items, novel)
