import struct
import unicodedata
import weakref

import av
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewforge.errors import InputError
from fewforge.media.folders import read_class_folders
from fewforge.media.images import read_image
from fewforge.media.synthetic import write_video
from fewforge.media.videos import Frame, chunks, evenly_spaced, read_frames, sample_pictures
from tests import samples
from tests.samples import encoded, write

COLOUR = samples.picture().resize((64, 48))
GREY = COLOUR.convert("L")


def distance(one, other):
    return np.abs(np.asarray(one.convert("RGB"), float) - np.asarray(other.convert("RGB"), float)).mean()


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(
        COLOUR.transpose(Image.Transpose.ROTATE_90),
        kind,
        exif=exif,
        quality=95,
        **({"subsampling": 0} if kind == "JPEG" else {}),
    )


@pytest.mark.parametrize(
    ("name", "data", "expected", "tolerance"),
    [
        *((f"a.{kind}", encoded(COLOUR, kind, lossless=True), COLOUR, 0) for kind in ("PNG", "WEBP", "TIFF", "BMP")),
        ("png named.jpg", encoded(COLOUR, "PNG"), COLOUR, 0),
        ("grey.png", encoded(GREY, "PNG"), GREY, 0),
        ("palette.png", encoded(COLOUR.quantize(), "PNG"), COLOUR, 3),
        ("alpha.png", encoded(COLOUR.convert("RGBA"), "PNG"), COLOUR, 0),
        ("clear.png", encoded(Image.new("RGBA", (64, 48)), "PNG"), Image.new("RGB", (64, 48), "white"), 0),
        ("cmyk.jpg", encoded(COLOUR.convert("CMYK"), quality=98), COLOUR, 2),
        *(
            (f"deep.{kind}", encoded(Image.fromarray(np.asarray(GREY, np.uint16) * 257), kind), GREY, 0)
            for kind in ("PNG", "TIFF")
        ),
        ("float.tif", encoded(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY, 0),
        ("phone.JPG", turned("JPEG"), COLOUR, 3),
        ("phone.png", turned("PNG"), COLOUR, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_images_as_people_save_them(tmp_path, name, data, expected, tolerance):
    assert distance(read_image(write(tmp_path / name, data)), expected) <= tolerance


def test_heic(tmp_path):
    pillow_heif.from_pillow(COLOUR).save(tmp_path / "phone.HEIC", quality=-1, chroma=444)
    assert distance(read_image(tmp_path / "phone.HEIC"), COLOUR) < 2


def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    data = bytearray(encoded(COLOUR, "BMP"))
    data[18:26] = struct.pack("<ii", 20_000, 20_000)
    with pytest.raises(InputError, match="limit"):
        read_image(write(tmp_path / "huge.bmp", bytes(data)))


@pytest.mark.parametrize(
    ("layout", "trailer", "counted"), [(201, 8, True), (201, 16, False), (2, 16, True), (2, 8, False), (200, 0, True)]
)
def test_seq_files(tmp_path, layout, trailer, counted):
    pictures = [samples.picture(number) for number in range(3)]
    frames = list(read_frames(write(tmp_path / "clip.seq", samples.seq_bytes(pictures, layout, trailer, counted))))
    assert [frame.seconds for frame in frames] == [0, 0.04, 0.08]
    assert all(
        distance(frame.picture(), picture) <= (12 if layout == 201 else 0)
        for frame, picture in zip(frames, pictures, strict=True)
    )


def test_a_phone_video_is_turned_upright(tmp_path):
    write_video(path := tmp_path / "phone.mp4", [COLOUR.transpose(Image.Transpose.ROTATE_90)] * 3)
    data = bytearray(path.read_bytes())
    matrix = data.index(b"tkhd") + 44
    data[matrix : matrix + 36] = struct.pack(">9i", 0, 65536, 0, -65536, 0, 0, 0, 0, 2**30)  # A quarter turn clockwise.
    assert distance(sample_pictures(write(path, bytes(data)), 1)[0], COLOUR) < 8


def test_metadata_that_is_not_utf8(tmp_path):
    write_video(path := tmp_path / "-a #1 [x].avi", [COLOUR] * 3)
    assert len(list(read_frames(write(path, path.read_bytes().replace(b"Lavf", b"\xff\xe9vf", 1))))) == 3


def test_a_long_video_is_sampled_evenly(tmp_path):
    write_video(tmp_path / "long.mp4", [Image.new("RGB", (32, 32), (level,) * 3) for level in range(240)], rate=2)
    assert [picture.getpixel((0, 0))[0] for picture in sample_pictures(tmp_path / "long.mp4", 4)] == pytest.approx(
        [30, 90, 150, 210], abs=4
    )


def test_a_playlist_cannot_make_a_video_read_other_files(tmp_path):
    write_video(tmp_path / "private.mp4", [COLOUR] * 3)
    path = write(tmp_path / "list.mp4", "ffconcat version 1.0\nfile private.mp4\n")
    with av.open(str(path)) as container:
        assert container.format.name == "concat"
    with pytest.raises(InputError, match=r"list\.mp4"):
        list(read_frames(path))


@given(st.integers(1, 3000), st.integers(1, 8))
def test_spreading_holds_few_frames(length, count):
    alive, most = weakref.WeakSet(), 0

    def frames():
        nonlocal most
        for index in range(length):
            alive.add(picture := lambda: None)
            most = max(most, len(alive))
            yield Frame(index, picture)

    times = [frame.seconds for frame in evenly_spaced(frames(), count)]
    assert most <= 8 * count + 2
    assert times == pytest.approx(
        [(i + 0.5) * length / len(times) for i in range(min(count, length))], abs=max(1, length / count / 2)
    )


def test_chunks_do_not_overlap_and_a_short_clip_repeats_frames():
    def times(length):
        return [
            [frame.seconds for frame in chunk] for chunk in chunks((Frame(index, None) for index in range(length)), 4)
        ]

    assert times(9) == [[0, 1, 2, 3], [4, 5, 6, 7]] and times(2) == [[0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("café/a.txt", "\ufeffred, round\r\n\r\n"),
        ("café/A.PNG.TXT", "red, round"),
        ("metadata.csv", 'file_name,text\ncafé/a.png,"red, round"\n'),
        ("metadata.csv", "\ufeffsep=;\r\nMy captions;\r\nFile_Name ; Caption\r\n;\r\n.\\café\\a.png ; red, round\r\n"),
        ("café/Metadata.CSV", "text\tfile_name\nred, round\ta.png"),
        ("metadata.jsonl", '\ufeff{"file_name": "caf\\u00e9/a.png", "text": ["red, round"]}\r\n\r\n'),
    ],
)
def test_captions_as_people_save_them(tmp_path, caplog, name, text):
    write(tmp_path / unicodedata.normalize("NFD", "café/a.png"), b"")
    write(tmp_path / unicodedata.normalize("NFD", name), text)
    (item,) = read_class_folders(tmp_path).items
    assert (item.label, item.captions, caplog.text) == ("café", ("red, round",), "")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"file_name,text\nx/a.png,red, round\n", "line 2"),
        (b'file_name,text\nx/a.png,"red\nx/b.png,blue\n', "quote"),
        (b"image,text\nx/a.png,red\n", "file_name"),
        ("file_name,text\nx/a.png,café\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, content, named):
    write(tmp_path / "x/a.png", b"")
    write(tmp_path / "metadata.csv", content)
    with pytest.raises(InputError, match=named):
        read_class_folders(tmp_path)


def test_unused_captions_are_reported(tmp_path, caplog):
    for name, text in (
        ("x/a.png", ""),
        ("x/orphan.txt", "words"),
        ("metadata.csv", "file_name,text\nx/gone.png,words\n"),
    ):
        write(tmp_path / name, text)
    read_class_folders(tmp_path)
    assert "orphan.txt" in caplog.text and "gone.png" in caplog.text


def test_a_flat_folder_takes_labels_from_its_table(tmp_path):
    for name, text in (("a.png", ""), ("b.png", ""), ("metadata.csv", "file_name,label\na.png,cat\nb.png,dog\n")):
        write(tmp_path / name, text)
    assert [item.label for item in read_class_folders(tmp_path).items] == ["cat", "dog"]


def test_train_and_test_folders_are_not_classes(tmp_path):
    for name in ("train/cat/a.png", "test/cat/b.png"):
        write(tmp_path / name, "")
    with pytest.raises(InputError, match="splits"):
        read_class_folders(tmp_path)
