"""Folders of files for the speed benchmarks. Each is made on first need, and kept for the other sides of a job."""

import shutil
from functools import wraps
from itertools import cycle, product

from PIL import Image

from benchmarks.photos import data_folder

CAMERA_SIZE, TILE, CAMERA_QUALITY = (4000, 3000), 500, 90


def kept(make):
    @wraps(make)
    def folder_of(scratch, *sizes):
        if not (folder := scratch / "-".join(map(str, (make.__name__, *sizes)))).exists():
            folder.mkdir()
            make(folder, *sizes)
        return folder

    return folder_of


def copy_classes(source, folder, classes, each):
    for own in sorted(source.iterdir())[:classes]:
        (folder / own.name).mkdir()
        for path in sorted(own.iterdir())[:each]:
            shutil.copy(path, folder / own.name)


@kept
def photos(folder, classes, each):
    """Photos of textures, as they were published: JPEG files of 300 to 640 pixels."""
    copy_classes(data_folder() / "domains/dtd", folder, classes, each)


@kept
def clips(folder, classes, each):
    copy_classes(data_folder() / "videos/jhmdb", folder, classes, each)


@kept
def enlarged_birds(folder, classes, each):
    """Birds at the 500 pixels of CUB's own files."""
    copy_classes(data_folder() / "cub/CUB_200_2011/images", folder, classes, each)
    for path in folder.glob("*/*"):
        Image.open(path).convert("RGB").resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=CAMERA_QUALITY)


@kept
def camera_photos(folder, classes, each):
    """Synthetic 12-megapixel files. They are mosaics of photos, as an enlarged one would be too quick to decode."""
    sources = sorted((data_folder() / "domains/plantvillage_tomato").glob("*/*"))[::7]
    sources += sorted((data_folder() / "domains/dtd").glob("*/*"))[::9]
    tiles = cycle([Image.open(path).convert("RGB").resize((TILE, TILE), Image.Resampling.BICUBIC) for path in sources])
    for label, number in product(range(classes), range(each)):
        picture = Image.new("RGB", CAMERA_SIZE)
        for corner in product(*(range(0, side, TILE) for side in CAMERA_SIZE)):
            picture.paste(next(tiles), corner)
        picture.putpixel((label, number), (255, 0, 0))
        (folder / str(label)).mkdir(exist_ok=True)
        picture.save(folder / f"{label}/{number}.jpg", quality=CAMERA_QUALITY)
