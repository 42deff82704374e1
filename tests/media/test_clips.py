import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from fewforge.errors import InputError
from fewforge.media.videos import Frame, chunks, evenly_spaced, read_frames, sample_pictures
from tests.media.drawing import (
    BLUE,
    GREEN,
    RED,
    colours,
    contrast,
    counts,
    distance,
    flag,
    mux,
    noise,
    plain,
    shape,
    write_clip,
    write_silence,
)
from tests.samples import encoded, write


def screen_recording(path, seconds, **options):
    """Blue moves for the first and last half second. Red stands still between."""
    ticks = [*range(6), *range(10 * seconds - 5, 10 * seconds)]
    return write_clip(path, [plain(RED if tick == 5 else BLUE) for tick in ticks], ticks=ticks, bf="0", **options)


@pytest.mark.parametrize("seconds", [9, 45])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_frame_rate_is_sampled_by_time(tmp_path, suffix, seconds):
    assert colours(sample_pictures(screen_recording(tmp_path / f"a.{suffix}", seconds), 4)) == "rrrr"


def test_a_burst_after_a_long_first_frame_gets_its_share():
    times = [0, *np.arange(10, 20, 0.01)]
    chosen = [frame.seconds for frame in evenly_spaced((Frame(time, None) for time in times), 4)]
    assert chosen == pytest.approx([0, 0, 12.5, 17.5], abs=0.7)


def test_windows_cover_a_recording_and_end_with_it(run, colour_model, tmp_path):
    outcome = run("classify", colour_model, screen_recording(tmp_path / "a.mp4", 11), "--window=2.5", "--json")
    assert [(line["start"], line["end"], line["label"]) for line in outcome.lines()[:4]] == [
        (start, start + 2.5, "red") for start in (0, 2.5, 5, 7.5)
    ]
    assert [(line["start"], line["end"]) for line in outcome.lines()[4:]] == [(10, 11)]
    assert outcome.err == "1 answered.\n"


def test_video_networks_see_a_still_for_as_long_as_it_lasts(tmp_path):
    frames = [frame for chunk in chunks(read_frames(screen_recording(tmp_path / "a.mp4", 4)), 8) for frame in chunk]
    assert colours(frame.picture() for frame in frames) == "b" * 5 + "r" * 30 + "b" * 5


@pytest.mark.parametrize(("length", "numbers"), [(3, [0, 1, 2]), (10, [1, 3, 6, 8]), (75, [8, 28, 44, 64])])
@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_a_constant_rate_is_sampled_by_number_although_its_times_are_inexact(tmp_path, suffix, length, numbers):
    pictures = [plain((3 * number,) * 3) for number in range(length)]
    path = write_clip(tmp_path / f"a.{suffix}", pictures, rate=Fraction(30_000, 1001), qp="2", b_strategy="0")
    assert [round(picture.getpixel((0, 0))[0] / 3) for picture in sample_pictures(path, 4)] == numbers


@pytest.mark.parametrize(
    ("stored", "matrix"),
    [
        (Image.Transpose.FLIP_LEFT_RIGHT, (-1, 0, 0, 1)),
        (Image.Transpose.FLIP_TOP_BOTTOM, (1, 0, 0, -1)),
        (Image.Transpose.TRANSPOSE, (0, 1, 1, 0)),
        (Image.Transpose.TRANSVERSE, (0, -1, -1, 0)),
        (Image.Transpose.ROTATE_180, (-1, 0, 0, -1)),
    ],
)
def test_display_matrices_are_followed(tmp_path, stored, matrix):
    data = bytearray(write_clip(tmp_path / "a.mp4", [flag().transpose(stored)] * 2).read_bytes())
    for offset, value in zip((44, 48, 56, 60), matrix, strict=True):
        struct.pack_into(">i", data, data.index(b"tkhd") + offset, value * 2**16)
    assert distance(sample_pictures(write(tmp_path / "a.mp4", bytes(data)), 1)[0], flag()) < 5


def write_deep(path, frame, codec, **colour):
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 10)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, frame.format.name
        for name, value in colour.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def pq(nits):
    power = (nits / 10_000) ** (1305 / 8192)
    return ((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32)


def hlg(nits):
    """For light whose signal is under one half."""
    scene = nits / 1000 / (np.dot(nits, (0.2627, 0.6780, 0.0593)) / 1000) ** (1 / 6)
    assert scene.max() < 1 / 12
    return np.sqrt(3 * scene)


@pytest.mark.parametrize(("transfer", "curve"), [(16, pq), (18, hlg)])
@pytest.mark.parametrize("expected", [(110, 110, 110), (140, 70, 50)])
def test_hdr_is_tone_mapped(tmp_path, transfer, curve, expected):
    to_bt2020 = np.array([[0.627, 0.329, 0.043], [0.069, 0.920, 0.011], [0.016, 0.088, 0.896]])
    red, _, blue = signal = curve(to_bt2020 @ (203 * (np.array(expected) / 255) ** 2.2))
    luma = np.dot(signal, (0.2627, 0.6780, 0.0593))
    frame = av.VideoFrame(32, 32, "yuv444p10le")
    codes = (64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746)
    for plane, code in zip(frame.planes, codes, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(code), "<u2").tobytes())
    path = write_deep(
        tmp_path / "a.mkv", frame, "ffv1", color_trc=transfer, color_primaries=9, colorspace=9, color_range=1
    )
    assert sample_pictures(path, 1)[0].getpixel((9, 9)) == pytest.approx(expected, abs=2)


def test_a_thermal_clip_shows_its_shapes(tmp_path):
    frame = av.VideoFrame.from_ndarray(counts("square", 8000, 120, "u2"), "gray16le")
    assert contrast(sample_pictures(write_deep(tmp_path / "a.mkv", frame, "ffv1"), 1)[0], shape("square")) > 120


def motion_jpeg(path, length, bad):
    with av.open(path, "w") as file:
        stream = file.add_stream("mjpeg", 10)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 32, 32, "yuvj420p"
        mux(file, stream, [b"\x11" * 200 if number in bad else encoded(plain(GREEN)) for number in range(length)])
    return path


@pytest.mark.parametrize(("length", "bad"), [(20, [0]), (20, [19]), (240, [0, 30, 90, 239])])
def test_a_few_bad_frames_are_skipped(tmp_path, length, bad):
    assert colours(sample_pictures(motion_jpeg(tmp_path / "a.avi", length, bad), 4)) == "gggg"


@pytest.mark.parametrize("length", [20, 240])
def test_a_clip_of_mostly_bad_frames_is_refused(tmp_path, length):
    with pytest.raises(InputError, match=f"{length - 5} of its {length} frames are damaged"):
        sample_pictures(motion_jpeg(tmp_path / "a.avi", length, range(4, length - 1)), 4)


class Pipe:
    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += data


@pytest.mark.parametrize("container", ["avi", "matroska", "flv"])
def test_a_clip_that_was_written_to_a_pipe(tmp_path, container):
    pipe = write_clip(Pipe(), [plain(RED)] * 150 + [plain(BLUE)] * 150, container=container)
    assert colours(sample_pictures(write(tmp_path / "a.avi", pipe.data), 4)) == "rrbb"


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mts", "libx264"),
        ("mts", "mpeg4"),
        ("mts", "libx265"),
        ("mpg", "mpeg2video"),
        ("avi", "mpeg4"),
        ("avi", "libx264"),
    ],
)
def test_seeking_gives_the_frames_that_reading_through_gives(tmp_path, suffix, codec):
    pictures = [noise(number // 50, (8, 8)).resize((64, 48)) for number in range(600)]
    quiet = {"x265-params": "log-level=none:pools=none", "preset": "ultrafast"} if codec == "libx265" else {}
    path = write_clip(tmp_path / f"a.{suffix}", pictures, codec, rate=25, g="200", sc_threshold="1000000000", **quiet)
    if suffix == "avi":
        write(path, path.read_bytes().rpartition(b"idx1")[0])
    read_through = [frame.picture() for frame in list(read_frames(path))[75::150]]
    assert max(map(distance, sample_pictures(path, 4), read_through)) < 3


def test_joined_recordings_play_one_after_the_other(tmp_path):
    parts = [write_clip(tmp_path / "part.mts", [plain(colour)] * 250).read_bytes() for colour in (RED, BLUE)]
    assert colours(sample_pictures(write(tmp_path / "a.mts", b"".join(parts)), 4)) == "rrbb"


@pytest.mark.parametrize("rate", [25, 2])
@pytest.mark.parametrize("suffix", ["mkv", "avi", "mts", "m2ts", "flv", "wmv"])
def test_a_clip_that_is_cut_short_is_refused(run, colour_model, tmp_path, suffix, rate):
    codec = {"wmv": "wmv2", "avi": "mpeg4"}.get(suffix, "libx264")
    whole = write_clip(tmp_path / f"whole.{suffix}", [noise(seed) for seed in range(60)], codec, rate).read_bytes()
    with av.open(tmp_path / f"whole.{suffix}") as file:
        middle = [packet.pos for packet in file.demux()][30]
    write(tmp_path / f"quarter.{suffix}", whole[: len(whole) // 4 + 1])
    write(tmp_path / f"whole packets.{suffix}", whole[: middle + {"m2ts": 192}.get(suffix, 188)])
    outcome = run("classify", colour_model, tmp_path, "--json", status=2)
    assert [line["path"] for line in outcome.lines()] == [str(tmp_path / f"whole.{suffix}")]
    assert outcome.err.count("cut short") == 2


@pytest.mark.parametrize("sound", [4, 30])
@pytest.mark.parametrize("suffix", ["mkv", "mp4", "flv", "mts"])
def test_sound_may_outlast_the_pictures(tmp_path, suffix, sound):
    path = write_clip(tmp_path / f"a.{suffix}", [plain(RED)] * 10 + [plain(BLUE)] * 10, sound=sound)
    assert colours(sample_pictures(path, 4)) == "rrbb"


@pytest.mark.parametrize("name", ["song.mp4", "song.m4a"])
def test_cover_art_is_no_video(run, colour_model, tmp_path, name):
    with av.open(data := io.BytesIO(), "w", format="mp4") as file:
        audio, cover = file.add_stream("aac", 8000), file.add_stream("mjpeg", 10)
        cover.width, cover.height, cover.pix_fmt = 32, 32, "yuvj420p"
        cover.disposition = av.stream.Disposition.attached_pic.value
        mux(file, cover, [encoded(plain(RED))])
        write_silence(file, audio, 1)
    outcome = run("classify", colour_model, write(tmp_path / name, data.getvalue()), "--json", status=2)
    assert outcome.out == "" and name in outcome.err


def test_a_clip_past_the_time_limit_is_refused(tmp_path):
    path = write_clip(tmp_path / "a.mkv", [plain(RED)] * 2, rate=1, ticks=[0, 8 * 86_400])
    with pytest.raises(InputError, match="more than 7 days"):
        list(read_frames(path))
