import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.media.images import from_array, read_image, to_rgb
from fewforge.media.videos import is_video, sample_pictures
from tests.media.drawing import BLUE, RED, colours, contrast, distance, flag, noise, plain, shape, write_clip
from tests.samples import ROOT, encoded, write

JPEG_KINDS = [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}]


def read(data):
    return read_image(io.BytesIO(data))


def sideways_exif(tag, kind, value):
    """Orientation 6, and one more field whose eight bytes follow the directory."""
    fields = sorted([(274, 3, 1, 6), (tag, kind, 1, 38)])
    directory = b"".join(struct.pack("<HHII", *field) for field in fields)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + directory + bytes(4) + value


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "field",
    [(282, 10, struct.pack("<ii", -5, 0)), (271, 5, struct.pack("<II", 1, 3)), (34665, 12, struct.pack("<d", 0.5))],
)
def test_an_odd_exif_field_does_not_matter(kind, field):
    data = encoded(flag().transpose(Image.Transpose.ROTATE_90), kind, exif=sideways_exif(*field), quality=98)
    assert distance(read(data), flag()) < 6


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_uncompressed_tiff_is_upright(tmp_path, mode, orientation):
    picture = flag().convert(mode)
    picture.rotate({3: 180, 6: 90}[orientation], expand=True).save(tmp_path / "a.tif", tiffinfo={274: orientation})
    assert distance(read_image(tmp_path / "a.tif"), picture) == 0


def test_a_picture_is_turned_once_and_the_callers_is_left_alone():
    exif = Image.Exif()
    exif[274] = 6
    opened = Image.open(io.BytesIO(encoded(flag().transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)))
    assert distance(to_rgb(to_rgb(opened)), flag()) == distance(ImageOps.exif_transpose(opened), flag()) == 0


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_with_all_its_pixels_needs_no_end_marker(options):
    whole = encoded(noise(), **options)
    clip = write_clip(io.BytesIO(), [noise(seed) for seed in range(3)], container="mp4").getvalue()
    for tail in (b"", bytes(300), clip):
        assert distance(read(whole[:-2] + tail), read(whole)) == 0


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_that_has_lost_pixels_is_refused(options):
    whole = encoded(noise(), **options)
    cuts = [len(whole) // 2, len(whole) - 60]
    if "restart_marker_rows" in options:
        cuts.append(whole.rindex(b"\xff\xd1"))
    for cut in cuts:
        for tail in (b"", bytes(len(whole))):
            with pytest.raises(InputError, match="not a readable image"):
                read(whole[:cut] + tail)


def png_chunk(kind, data, checksum=None):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum or zlib.crc32(kind + data))


def test_oddities_beside_the_pixels_do_not_matter():
    png, jpeg, gif = (encoded(flag(), kind) for kind in ("PNG", "JPEG", "GIF"))
    long_note = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(3_000_000)))
    for whole, odd in (
        (png, png[:-12]),
        (png, png[:33] + png_chunk(b"tEXt", b"a\0b", checksum=1) + png[33:]),
        (png, png[:33] + long_note + png[33:]),
        (png, png[:-12] + long_note + png[-12:]),
        (jpeg, jpeg[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + jpeg[2:]),
        (gif, gif[:-1]),
    ):
        assert distance(read(odd), read(whole)) == 0
    with pytest.raises(InputError):
        read(png[: len(png) // 2])


def test_the_content_picks_the_decoder(run, colour_model, tmp_path):
    pillow_heif.from_pillow(plain(RED)).save(heic := io.BytesIO())
    clip = write_clip(io.BytesIO(), [plain(RED)] * 3, container="mp4").getvalue()
    contents = {
        "heic.jpg": heic.getvalue(),
        "avif.heic": encoded(plain(RED), "AVIF"),
        "jpeg.mp4": encoded(plain(RED)),
        "bitmap.mov": encoded(plain(RED), "BMP"),
        "clip.gif": clip,
        "clip.seq": clip,
    }
    for name, data in contents.items():
        write(tmp_path / name, data)
    assert [line["label"] for line in run("classify", colour_model, tmp_path, "--json").lines()] == ["red"] * 6


def icon(colour, inside):
    image = Image.new("RGBA", (48, 48), colour)
    image.putalpha(Image.fromarray(inside.astype(np.uint8) * 255))
    return image


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("GIF", "RGBA"), ("TIFF", "RGBA")])
@pytest.mark.parametrize(("colour", "expected"), [("white", 255), ("#eeeeee", 238), ("black", -255)])
def test_shapes_on_a_transparent_ground_stay_visible(kind, mode, colour, expected):
    assert contrast(read(encoded(icon(colour, shape("cross")).convert(mode), kind)), shape("cross")) == expected


def test_white_icons_are_told_apart(accuracy):
    def draw(label, seed):
        return encoded(icon("white", shape(label, seed)), "PNG")

    assert accuracy(("square", "cross"), draw, ".png") == 1


def test_other_transparent_pictures_lie_on_white():
    outlined = icon("black", shape("square"))
    outlined.paste("white", (15, 15, 34, 34))
    screenshot = Image.new("RGBA", (48, 48), "white")
    screenshot.paste((0, 0, 0, 0), (0, 0, 3, 3))
    level, alpha = np.mgrid[:256, :256].astype(np.uint8)
    every_blend = Image.fromarray(np.dstack([level, level // 2, level // 3, alpha]))
    every_blend.paste((9, 9, 9, 0), (0, 0, 20, 128))
    every_blend.paste((9, 9, 9, 0), (0, 128, 20, 256))
    for image in (outlined, screenshot, every_blend):
        expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        assert distance(read(encoded(image, "PNG")), expected) == 0


def test_an_alpha_channel_that_was_never_filled_is_ignored():
    picture = flag()
    picture.putalpha(0)
    assert distance(read(encoded(picture, "PNG")), flag()) == 0


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_sampled_by_time(tmp_path, kind):
    frames = [plain(colour) for colour in (BLUE, RED, BLUE)]
    path = write(
        tmp_path / "a", encoded(frames[0], kind, save_all=True, append_images=frames[1:], duration=[50, 3000, 1000])
    )
    assert is_video(path) and colours(sample_pictures(path, 4)) == "rrrb"
    assert not is_video(write(path, encoded(frames[0], kind)))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
def test_a_huge_picture_is_shrunk_as_it_is_read(monkeypatch, mode):
    picture = flag().resize((400, 240), Image.Resampling.NEAREST)
    picture = Image.fromarray(np.asarray(picture.convert("L"), "u2") * 257) if mode == "I;16" else picture.convert(mode)
    data = encoded(picture, "PNG")
    expected = read(data).reduce(2)
    for name in ("LARGE_PIXELS", "HUGE_PIXELS", "SHRUNK_SIDE"):
        monkeypatch.setattr(f"fewforge.media.sizes.{name}", 100)
    assert distance(read_image(io.BytesIO(data), 32), expected) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
def test_threads_that_read_huge_pictures_share_the_memory_of_one(tmp_path):
    side, packer = 10_000, zlib.compressobj(1)
    row = b"\0" + bytes([*RED, 255]) * (side // 2) + bytes(2 * side)
    rows = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = png_chunk(b"IHDR", struct.pack(">II5B", side, side, 8, 6, 0, 0, 0))
    path = write(tmp_path / "a.png", b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", rows) + png_chunk(b"IEND", b""))
    script = f"""
import concurrent.futures, pathlib, re
from fewforge.allocator import keep_freed_memory
from fewforge.media.images import read_image
keep_freed_memory()
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    corners = set(pool.map(lambda path: read_image(path, 224).getpixel((0, 0)), [pathlib.Path({str(path)!r})] * 3))
assert corners == {{{RED}}}
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    peak = int(subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True).stdout)
    assert 1024 * peak < 2 * 4 * side**2


def test_resampled_floats_may_overshoot(colour_model):
    white = np.full((20, 30, 3), np.nextafter(np.float32(1), 2))
    assert from_array(white).getextrema() == ((255, 255),) * 3
    picture = torch.zeros(1, 3, 12, 12)
    picture[:, 0, 1:] = 1
    ringing = F.interpolate(picture, size=40, mode="bicubic")[0]
    assert ringing.max() > 1.05 and Classifier.load(colour_model).predict(ringing).tolist() == ["red"]


@pytest.mark.parametrize(
    "change", [lambda x: x - 0.5, lambda x: (x - 0.45) / 0.22, lambda x: x * 255, lambda x: x * np.nan]
)
def test_normalised_floats_are_refused(change):
    with pytest.raises(InputError, match="between 0 and 1"):
        from_array(change(np.asarray(flag()) / 255))


def test_the_shape_of_an_array_says_how_many_images_it_holds(colour_model):
    model = Classifier.load(colour_model)
    for size, answers in {(48, 64, 1): 1, (1, 48, 64): 1, (3, 48, 64): 1, (48, 64, 4): 1, (5, 48, 64): 5}.items():
        assert len(model.predict(torch.rand(size))) == answers
    for size in ((4, 48, 64), (48, 64, 2), (48, 64, 6)):
        with pytest.raises(InputError, match=r"one image or \d+ grey ones"):
            model.predict(torch.rand(size))
    both = torch.rand(4, 48, 64)
    assert (len(model.predict([both])), len(model.predict(list(both)))) == (1, 4)
