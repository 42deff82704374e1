import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from fewforge.errors import InputError
from fewforge.media.images import from_array, read_image
from fewforge.media.videos import is_video, sample_pictures
from tests.media.drawing import colours, contrast, counts, distance, flag, shape, tiff_bytes
from tests.samples import encoded, write

FLAG = np.asarray(flag())
SQUARE = shape("square")


def read(data):
    return read_image(io.BytesIO(data))


@pytest.mark.parametrize(
    ("ground", "rise", "kind"),
    [
        (40, 60, "u2"),
        (200, 500, "u2"),
        (29_000, 90, ">u2"),
        (9_000, 14_000, "u2"),
        (-1000, 300, "i2"),
        (-20, 40, "i1"),
        (3_000_000, 900, "u4"),
        (1e-7, 1e-6, "f4"),
        (0.4, 0.01, "f2"),
        (21, 14, "f4"),
        (293, 8, "f8"),
        (-0.5, 0.2, "f4"),
    ],
)
def test_shapes_show_whatever_the_sensors_range(ground, rise, kind):
    assert contrast(read(tiff_bytes(counts("square", ground, rise, kind), compression="lzw")), SQUARE) > 120


@pytest.mark.parametrize(
    "save",
    [
        lambda values: encoded(Image.fromarray(values), "PNG"),
        lambda values: encoded(Image.fromarray(values), "JPEG2000"),
        lambda values: imagecodecs.png_encode(np.dstack([values] * 3)),
        lambda values: imagecodecs.png_encode(np.dstack([values, np.full_like(values, 65535)])),
        lambda values: b"P5 48 48 65535\n" + values.astype(">u2").tobytes(),
        lambda values: b"P6 48 48 65535\n" + values.repeat(3).astype(">u2").tobytes(),
        lambda values: tiff_bytes(values, bigtiff=True, byteorder=">", tile=(16, 16)),
    ],
)
def test_counts_give_one_picture_in_every_format_and_as_an_array(save):
    values = counts("square", 200, 500, "u2")
    assert contrast(picture := read(save(values)), SQUARE) > 120
    assert distance(picture, from_array(values)) == 0


@pytest.mark.parametrize(
    ("kind", "odd", "where"),
    [
        ("u2", 60_000, np.s_[3:40:9, 2]),
        ("u2", 0, np.s_[:4]),
        ("u2", 65535, np.s_[:2]),
        ("f4", np.nan, np.s_[:4]),
        ("f4", -9999, np.s_[:4]),
        ("f4", np.finfo("f4").min, np.s_[:4]),
    ],
)
def test_hot_pixels_and_fill_values_do_not_set_the_scale(kind, odd, where):
    values = counts("square", 8000, 120, kind)
    values[where] = odd
    assert contrast(read(tiff_bytes(values)), SQUARE) > 120


@pytest.mark.parametrize(
    ("warm", "hot", "kind"),
    [
        ((8000, 120), (8000, 400), "u2"),
        ((8000, 120), (8400, 120), "u2"),
        ((250, 400), (1000, 1600), "u2"),
        ((300, 400), (7900, 400), "u2"),
        ((20_000, 3000), (45_000, 3000), "u2"),
        ((20, 15), (60, 15), "f4"),
    ],
)
def test_classes_that_differ_only_in_level_are_told_apart(accuracy, warm, hot, kind):
    def draw(label, seed):
        return tiff_bytes(counts("square", *(warm if label == "warm" else hot), kind, seed))

    assert accuracy(("warm", "hot"), draw, ".tif") == 1


def test_dim_shapes_are_told_apart(accuracy):
    def draw(label, seed):
        return tiff_bytes(counts(label, 7880 + 9 * seed, 120, "u2", seed))

    assert accuracy(("square", "cross"), draw, ".tif") == 1


@pytest.mark.parametrize(
    "data",
    [
        *(tiff_bytes(FLAG.astype("u2") * step, photometric="rgb") for step in (1, 4, 16, 64, 257)),
        tiff_bytes(FLAG / 255, photometric="rgb"),
        tiff_bytes(FLAG.astype("f4"), photometric="rgb"),
        tiff_bytes(FLAG.transpose(2, 0, 1) / np.float32(255), photometric="rgb", planarconfig="separate"),
        tiff_bytes(FLAG.astype("u2") * 16, photometric="minisblack", planarconfig="contig"),
        tiff_bytes(np.rot90(FLAG) / 255, photometric="rgb", extratags=[(274, "H", 1, 6)]),
        imagecodecs.png_encode(FLAG.astype("u2") * 16),
    ],
    ids=lambda _: "",
)
def test_deep_colour_looks_like_its_8_bit_copy(data):
    assert distance(read(data), flag()) < 1


def test_a_grey_picture_in_a_wider_type_keeps_its_pixels():
    grey = np.asarray(flag().convert("L")) // 4 + 60
    for values in (grey / 255, grey.astype("u2") * 257):
        assert distance(read(tiff_bytes(values)), Image.fromarray(grey)) == 0


@pytest.mark.parametrize("marked", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("step", [np.uint8(1), np.uint16(16)])
def test_an_infrared_band_does_not_bleach_the_picture(marked, step):
    infrared = FLAG[..., 1] // 2
    infrared[0, :3] = 255
    data = tiff_bytes(np.dstack([FLAG, infrared]) * step, photometric="rgb", extrasamples=[marked])
    assert distance(read(data), flag()) < 1


def test_a_tiffs_true_alpha_is_honoured():
    cut_out = flag().convert("RGBA")
    cut_out.paste((0, 0, 0, 0), (0, 0, 40, 48))
    expected = flag()
    expected.paste("white", (0, 0, 40, 48))
    deep = tiff_bytes(np.asarray(cut_out, "u2") * 257, photometric="rgb", extrasamples=["assocalpha"])
    assert distance(read(encoded(cut_out, "TIFF")), expected) == distance(read(deep), expected) == 0


def appended(channels):
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        for channel in channels:
            tiff.write(channel)
    return file.getvalue()


def paged(channels):
    first, *rest = map(Image.fromarray, channels)
    return encoded(first, "TIFF", save_all=True, append_images=rest)


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize(
    "save",
    [
        paged,
        appended,
        lambda channels: tiff_bytes(channels, imagej=True, metadata={"axes": "CYX"}),
        lambda channels: tiff_bytes(channels, ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
        lambda channels: tiff_bytes(np.dstack(channels), photometric="minisblack"),
        lambda channels: tiff_bytes(np.dstack(channels), photometric="minisblack", planarconfig="contig"),
    ],
)
def test_the_last_channel_counts_although_it_is_faint(tmp_path, save, count):
    channels = np.stack([*[counts("cross", 2000, 40_000, "u2")] * (count - 1), counts("square", 100, 200, "u2")])
    path = write(tmp_path / "cells.tif", save(channels))
    last = np.asarray(read_image(path), float)[..., min(count, 3) - 1]
    assert not is_video(path) and last[SQUARE].mean() - last[~SQUARE].mean() > 100


def test_classes_that_differ_in_a_later_page_are_told_apart(accuracy):
    def draw(label, seed):
        return paged([counts(name, 30, 180, "u1", seed) for name in ("square", label, label)])

    assert accuracy(("square", "cross"), draw, ".tif") == 1


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True, "photometric": "minisblack"}])
def test_a_time_series_of_channels_is_a_clip(tmp_path, options):
    series = np.zeros((12, 3, 8, 8), np.uint8)
    series[:6, 0], series[6:, 2] = 200, 200
    path = write(tmp_path / "series.tif", tiff_bytes(series, metadata={"axes": "TCYX"}, **options))
    assert is_video(path) and colours(sample_pictures(path, 4)) == "rrbb"


def test_a_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "scan.tif") as tiff:
        tiff.write(FLAG[::4, ::4], subfiletype=1)
        tiff.write(FLAG)
    assert not is_video(path) and distance(read_image(path), flag()) == 0


def test_a_stack_that_has_lost_pages_is_refused(tmp_path):
    data = tiff_bytes(np.ones((3, 48, 48), "u2"), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match=r"cut\.tif"):
        read_image(write(tmp_path / "cut.tif", data[: len(data) // 2]))


def test_a_file_of_a_multi_file_set_is_read_on_its_own(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    pixels = 'DimensionOrder="XYCZT" Type="uint16" SizeX="48" SizeY="48" SizeC="2" SizeZ="1" SizeT="1"'
    channels = [counts(name, 100, 300, "u2") for name in ("square", "cross")]
    for c, values in enumerate(channels):
        ome = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {pixels}>{planes}</Pixels></Image></OME>'
        write(tmp_path / f"{c}.ome.tif", tiff_bytes(values, description=ome, metadata=None))
    assert distance(read_image(tmp_path / "1.ome.tif"), from_array(channels[1])) == 0
