"""TIFFs as microscopes, GIS tools and numpy write them: any number type, with bands, channels and frames."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image

from fewforge.media.levels import mix_channels
from fewforge.media.pixels import from_samples, has_channels_last, to_rgb, upright
from fewforge.media.sizes import MAX_PIXELS, check_pixels, in_turn, shrink_factor

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_VALUES = 4 * MAX_PIXELS
# Up to this many grey pages are channels, if the file does not say what they are. More are frames.
MAX_UNNAMED_CHANNELS = 8
UNNAMED_AXES = "IQ"
MAX_COLOUR_RATIO = 8
# Values of the tags PhotometricInterpretation and ExtraSamples.
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, MOSAIC, LINEAR_RAW = 0, 1, 2, 32803, 34892
PREMULTIPLIED_ALPHA, ALPHA = 1, 2


class CameraRawError(ValueError):
    def __init__(self) -> None:
        super().__init__("it is a camera's raw file. Export it as JPEG or TIFF")


@contextmanager
def open_tiff(file: IO[bytes]) -> Iterator["Tiff"]:
    import tifffile

    file.seek(8)
    if file.read(3) == b"CR\x02":
        raise CameraRawError
    file.seek(0)
    # Without these, tifffile would open the other files that the metadata names.
    with tifffile.TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        if not tiff.pages:
            raise ValueError("it has no pages, or is cut short")
        first = tiff.pages.first
        if first.is_dng or any(page.photometric in (MOSAIC, LINEAR_RAW) for page in (first, *(first.pages or ()))):
            raise CameraRawError
        if _has_lost_pages(tiff):
            raise ValueError("it is cut short, and has lost pages")
        yield Tiff(file, tiff)


def _has_lost_pages(tiff: Any) -> bool:
    """Whether a stack's last page points to another. A lone picture may have junk there, and is whole all the same."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    dangles = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    return dangles and (len(tiff.pages) > 1 or tiff.is_imagej or tiff.is_shaped or tiff.is_ome)


class Tiff:
    """The file's main image, without thumbnails and pyramid levels.

    Attributes:
        frames: (frames, channels) positions in `pages`. Time points, depths and colour pages all count as frames.
    """

    def __init__(self, file: IO[bytes], tiff: Any) -> None:
        self.file = file
        self.series = max(tiff.series, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)
        self.first = first = self.series.keyframe
        check_pixels(first.imagewidth, first.imagelength)
        # Pages that were appended one by one are a series each.
        alike = [one for one in tiff.series if (one.shape, one.dtype) == (self.series.shape, self.series.dtype)]
        self.pages = [page for series in alike for page in series]
        if None in self.pages or len(self.pages) * first.size != len(alike) * self.series.size:
            raise ValueError("it lacks pages that its description lists")
        shape, axes = self.series.shape, self.series.axes
        # tifffile writes an (H, W, C) array as H pages of W x C pixels, unless C is 3 or 4.
        self.channels_last = axes == "QYX" and len(alike) == 1 and has_channels_last(shape)
        positions = np.arange(len(self.pages))
        unnamed = (
            first.samplesperpixel == 1 and first.photometric == BLACK_IS_ZERO and set(axes) <= {*UNNAMED_AXES, *"YX"}
        )
        if self.channels_last or (unnamed and len(positions) <= MAX_UNNAMED_CHANNELS):
            self.frames = positions[None]
        elif "C" in axes and len(positions) % (count := shape[axes.index("C")]) == 0:
            inner = max(1, math.prod(shape[axes.index("C") + 1 :]) // first.size)
            self.frames = positions.reshape(-1, count, inner).swapaxes(1, 2).reshape(-1, count)
        else:
            self.frames = positions[:, None]

    def picture(self, frame: int, least_side: int | None = None) -> Image.Image:
        pages = [self.pages[position] for position in self.frames[frame]]
        if (values := len(pages) * self.first.size) > MAX_VALUES:
            raise ValueError(f"its channels hold {values:,} values, and the limit is {MAX_VALUES:,}")
        shrink = shrink_factor(self.first.imagewidth, self.first.imagelength, least_side)
        decode = self._with_pillow if len(pages) == 1 and self._is_ordinary() else self._with_tifffile
        # The four bytes that Pillow takes for a pixel are the unit of size.
        size = max(values * self.first.bitspersample // 32, self.first.imagewidth * self.first.imagelength)
        return in_turn(size, lambda: decode(pages, shrink))

    def _is_ordinary(self) -> bool:
        """Pillow knows palettes, inks and faxes, but drops bands and bits."""
        page = self.first
        if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
            return True
        colours = 3 if page.photometric == RGB else 1
        return page.bitspersample <= 8 and page.dtype.kind in "ub" and page.samplesperpixel == colours

    def _with_pillow(self, pages: list[Any], shrink: int) -> Image.Image:
        self.file.seek(0)
        with Image.open(self.file, formats=["TIFF"]) as image:
            image.seek(pages[0].index)
            check_pixels(*image.size)
            return to_rgb(image, shrink)

    def _with_tifffile(self, pages: list[Any], shrink: int) -> Image.Image:
        if self.channels_last:
            samples = self.series.asarray()
        else:
            samples = (
                _samples(pages[0], shrink) if len(pages) == 1 else np.dstack([_samples(page, shrink) for page in pages])
            )
        return upright(self._rendered(samples, len(pages)), self.first.tags.valueof("Orientation"))

    def _rendered(self, samples: np.ndarray, pages: int) -> Image.Image:
        page, count = self.first, samples.shape[2]
        if samples.dtype.kind not in "fiub":
            raise ValueError(f"its values are of type {samples.dtype}, and not real numbers")
        colours = 3 if page.photometric == RGB else 1
        extra = page.extrasamples[0] if page.extrasamples else None
        if pages == 1 and count == colours + 1 and extra in (ALPHA, PREMULTIPLIED_ALPHA):
            return from_samples(samples, premultiplied=extra == PREMULTIPLIED_ALPHA, may_be_band=True)
        if pages == 1 and (colours == 3 or _is_unmarked_rgb(samples)):
            return from_samples(samples[..., :3])
        if count == 1:
            return from_samples(_inverted(samples) if page.photometric == WHITE_IS_ZERO else samples)
        return Image.fromarray(mix_channels(list(samples.transpose(2, 0, 1))))


def _samples(page: Any, shrink: int) -> np.ndarray:
    """(H, W, C) values, whether the file stores them by pixel or by plane."""
    planes, depth, height, width, samples = page.keyframe.shaped
    values = page.asarray(maxworkers=1).reshape(planes * depth, height, width, samples)[:, ::shrink, ::shrink]
    return values.transpose(1, 2, 0, 3).reshape(*values.shape[1:3], -1)


def _is_unmarked_rgb(samples: np.ndarray) -> bool:
    """GIS tools mark deep RGB as grey with two more bands. Colours differ less in strength than stains do."""
    if samples.shape[2] != 3:
        return False
    peaks = np.fmax.reduce(samples, axis=(0, 1)).astype(float)
    return bool(peaks.max() <= MAX_COLOUR_RATIO * peaks.min())


def _inverted(samples: np.ndarray) -> np.ndarray:
    return 1 - samples if samples.dtype.kind == "f" else ~samples
