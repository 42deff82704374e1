"""Folders of frames, time ranges and their table, and finding frames by time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewforge.errors import InputError
from fewforge.media import containers, ranges
from fewforge.media.folders import check_no_shared_files, known_group, read_class_folders
from fewforge.media.player import Player
from fewforge.media.ranges import parse_time, read_ranges
from fewforge.media.sampling import Sampler, evenly, sample_ranges, sample_windows
from fewforge.media.timeline import Span
from fewforge.media.videos import read_frames
from fewforge.media.walking import walk
from tests import samples
from tests.media.drawing import colours, plain, write_clip, write_frames

RED, GREEN, BLUE = (plain(colour) for colour in ("red", "lime", "blue"))
HEADER = "file_name,start,end,label\n"
FORMATS = {
    "b-frames.mp4": {"g": "25", "bf": "3"},
    "plain.mkv": {"g": "25"},
    "b-frames.avi": {"codec": "mpeg4", "g": "25", "bf": "2"},
    "h264.avi": {"g": "25", "bf": "3"},
    "broadcast.ts": {"g": "25"},
    "one key frame.mp4": {"g": "9999", "sc_threshold": "0"},
    "raw.h264": {"g": "25"},
}


def numbered(count):
    """Frames whose grey shows their number, in steps that survive compression."""
    digits = ([number % 10, number // 10 % 10, number // 100] for number in range(count))
    return [Image.fromarray(np.kron([own], np.full((16, 16), 25)).astype(np.uint8)).convert("RGB") for own in digits]


def number_of(picture):
    return int(np.round(np.asarray(picture.convert("L"))[8, 8::16] / 25) @ [1, 10, 100])


NUMBERS = [Sampler(lambda seconds, _: evenly(3, seconds), number_of)]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    """100 seconds in each format."""
    folder, frames = tmp_path_factory.mktemp("films"), numbered(500)
    for name, options in FORMATS.items():
        write_clip(folder / name, frames, rate=5, **options)
    return folder


@pytest.fixture
def table(films, tmp_path):
    def read(rows, header=HEADER, **options):
        return read_ranges(samples.write(tmp_path / "spans.csv", header + rows), films, **options).items

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_seeking_finds_the_frame_that_reading_through_shows(name, films):
    frames = [(frame.seconds, frame.duration, number_of(frame.picture())) for frame in read_frames(films / name)]
    with Player(films / name) as player:
        for index in (260, 261, 400, 25, 24, 499, 150, 151, 152, 0, 350):
            seconds, duration, number = frames[index]
            found = player.frame_at(seconds + duration / 2)
            assert (found.seconds, number_of(found.picture())) == (pytest.approx(seconds), number)
        assert player.length() == pytest.approx(sum(frames[-1][:2])) and player.frame_at(101) is None


@pytest.mark.parametrize(("name", "most"), [("b-frames.mp4", 220), ("h264.avi", 300), ("one key frame.mp4", 520)])
def test_ranges_are_not_each_decoded_from_the_start(name, most, films, monkeypatch):
    packets, plain_decode = [], containers.Video._decoded
    monkeypatch.setattr(containers.Video, "_decoded", lambda *own: packets.append(1) or plain_decode(*own))
    with Player(films / name) as player:
        assert len(list(sample_ranges(player, [Span(start, start + 1) for start in (96, 21, 71, 46)], NUMBERS))) == 4
    assert len(packets) < most


@given(st.lists(st.tuples(st.integers(0, 440), st.integers(1, 20)), min_size=1, max_size=6))
def test_each_range_gets_its_own_frames_in_any_order_and_overlap(films, places):
    spans = [Span(first / 5, (first + 3 * third) / 5) for first, third in places]
    with Player(films / "b-frames.mp4") as player:
        found = {index: numbers for index, _, (numbers,) in sample_ranges(player, spans, NUMBERS)}
    expected = ([first + (2 * part + 1) * third // 2 for part in range(3)] for first, third in places)
    assert found == dict(enumerate(expected))


@pytest.mark.parametrize(
    ("window", "step", "expected"),
    [
        (50, 50, [(0, 50), (50, 100)]),
        (60, 30, [(0, 60), (30, 90), (60, 100)]),
        (60, 20, [(0, 60), (20, 80), (40, 100)]),
        (10, 45, [(0, 10), (45, 55), (90, 100)]),
        (10, 60, [(0, 10), (60, 70)]),
        (49.99, 49.99, [(0, 49.99), (49.99, 99.98)]),
        (500, 10, [(0, 100)]),
    ],
)
def test_windows_end_with_the_video(window, step, expected, films):
    with Player(films / "plain.mkv") as player:
        spans = [span for span, _ in sample_windows(player, window, step, NUMBERS)]
    assert np.shape(spans) == np.shape(expected) and np.allclose(spans, expected)


@pytest.mark.parametrize("text", ["62.5", "1:02.5", "01:02,5", "00:01:02.500", "0:1:2.5", "62,5", "62.5s", " 62.50 s"])
def test_times_as_people_write_them(text):
    assert parse_time(text) == 62.5


@pytest.mark.parametrize("text", ["", "-1", "1:75", "1:60:00", "1:2:3:4", "nan", "inf", "1e3", "1.2.3", "1:02 AM"])
def test_what_is_no_time(text):
    assert parse_time(text) is None


def test_a_table_gives_items_that_share_their_videos_group(table, films, caplog):
    rows = "plain.mkv,1:02.5,00:01:10,wave\nb-frames.mp4,0,5,wave\n./plain.mkv,2,4,sit\nPLAIN,95,1:41,sit\n"
    items = table(rows + "plain.mkv,2.0,0:04,sit\nplain.mkv,3.5,8,stand\nplain.mkv,20,30,\n")
    assert [(item.path.name, *item.span, item.label) for item in items] == [
        ("plain.mkv", 2, 4, "sit"),
        ("plain.mkv", 3.5, 8, "stand"),
        ("plain.mkv", 62.5, 70, "wave"),
        ("plain.mkv", 95, pytest.approx(100), "sit"),
        ("b-frames.mp4", 0, 5, "wave"),
    ]
    groups = [known_group(item) for item in items]
    assert len(set(groups[:4])) == 1 and groups[4] not in (groups[0], None) and "lines 8" in caplog.text
    check_no_shared_files(items)


def test_a_group_or_a_caption_may_follow(table):
    items = table("plain.mkv,1,2,a,Ann,she waves\nplain.mkv,3,4,b,,\n", "File Name,Start,End,Label,group,text\n")
    assert [(known_group(item), item.captions) for item in items] == [("Ann", ("she waves",)), ("Ann", ())]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("plain.mkv,5,2,a", "line 2: the range 5-2 ends before it starts"),
        ("plain.mkv,5,5,a", "line 2: the range 5-5 has no length"),
        ("plain.mkv,1,2,a\nplain.mkv,90,250,a", "line 3: the range 90-250 reaches past the end.*100.00 seconds"),
        ("plain.mkv,100,100.5,a", "past the end"),
        ("plain.mkv,0,30,a\nplain.mkv,1,2,a\nplain.mkv,20,25,b", "lines 2 and 4 .* two labels, 'a' .0-30. and 'b'"),
        ("plain.mkv,1,1.5,a\nplain.mkv,1,1.5,b", "two labels"),
        ("plain.mkv,soon,2,a", "line 2: the start 'soon' is no time"),
        ("plain.mkv,1,,a", "line 2: the end '' is no time"),
        ('plain.mkv,1,"1,500",a', "Write 1.500 or 1500"),
        ("gone.mp4,1,2,a", "line 2: the video 'gone.mp4' is not in"),
        ("b-frames,1,2,a", "may be .*b-frames.avi"),
        (",1,2,a", "line 2 has no file_name"),
        (".,1,2,a", "add --frame-folders"),
        ("plain.mkv,1,2,", "no row with a label"),
        ("", "has no rows"),
    ],
)
def test_a_wrong_row_is_named(rows, message, table):
    with pytest.raises(InputError, match=message):
        table(rows)


def test_a_wrong_table_is_named(table, monkeypatch):
    with pytest.raises(InputError, match="lacks the column end"):
        table("plain.mkv,1,2,a", "file_name,start,duration,label\n")
    with pytest.raises(InputError, match=HEADER.strip()):
        table("plain.mkv,1,2,a", "")
    monkeypatch.setattr(ranges, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        table("plain.mkv,1,2,a\n" * 3)


def test_frames_play_in_numeric_order(tmp_path):
    folder = write_frames(tmp_path / "clip", [RED, GREEN, BLUE], "take2_{}.png", first=9)
    for clutter in ("cover.png", "._take2_1.png"):
        GREEN.save(folder / clutter)
    samples.write(folder / "notes 1.txt", "a note")
    frames = list(read_frames(folder))
    assert colours(frame.picture() for frame in frames) == "rgb" and frames[2].seconds == 2 / 25
    samples.write(tmp_path / "spans.csv", HEADER + "clip,0,0.08,a")
    assert read_ranges(tmp_path / "spans.csv", frame_folders=True).items[0].frame_folder


@pytest.mark.parametrize(("other", "message"), [("depth1.png", "mixes series"), ("frame01.jpg", "same number")])
def test_frames_in_no_clear_order_are_refused(other, message, tmp_path):
    RED.save(write_frames(tmp_path, [RED, GREEN]) / other)
    with pytest.raises(InputError, match=message):
        list(read_frames(tmp_path))


def test_folders_are_clips_only_when_the_user_says_so(tmp_path):
    write_frames(tmp_path / "wave" / "v_Wave_g01_c01", [RED, GREEN])
    write_frames(tmp_path / "wave" / "ann" / "take", [GREEN, RED])
    write_frames(tmp_path / "rest", [BLUE, RED], "IMG_{}.png")
    samples.write(tmp_path / "wave" / "ann" / "take.txt", "Ann waves")
    assert len(read_class_folders(tmp_path).items) == 6
    items = read_class_folders(tmp_path, frame_folders=True).items
    assert [(item.id, item.frame_folder, item.captions, known_group(item)) for item in items] == [
        ("rest/IMG_1.png", False, (), None),
        ("rest/IMG_2.png", False, (), None),
        ("wave/take", True, ("Ann waves",), None),
        ("wave/v_Wave_g01_c01", True, (), "v_Wave_g01"),
    ]
    assert [path.name for path in walk(tmp_path / "wave", frame_folders=True)] == ["take", "take.txt", "v_Wave_g01_c01"]
    assert list(walk(tmp_path / "rest", frame_folders=True)) == [tmp_path / "rest"]
    check_no_shared_files(items)
    write_frames(tmp_path / "jump" / "again", [RED, GREEN], "{}.png")
    with pytest.raises(InputError, match="two classes"):
        check_no_shared_files(read_class_folders(tmp_path, frame_folders=True).items)


def test_folders_at_the_top_are_clips_if_a_table_labels_them(tmp_path):
    for name in ("1", "2"):
        write_frames(tmp_path / name, [RED, GREEN])
    with pytest.raises(InputError, match="CLASS/CLIP"):
        read_class_folders(tmp_path, frame_folders=True)
    samples.write(tmp_path / "metadata.csv", "file_name,label\n1,wave\n2,jump")
    found = read_class_folders(tmp_path, frame_folders=True)
    assert [item.id for item in found.items] == ["wave/1", "jump/2"] and not found.empty
