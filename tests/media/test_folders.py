import io
import os
import shutil

import numpy as np
import pytest
import tifffile

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.media.folders import read_class_folders
from tests.media.drawing import BLUE, RED, plain, tiff_bytes, write_clip
from tests.samples import encoded, write

PICTURE = encoded(plain(RED), "PNG")
DNG = tiff_bytes(np.asarray(plain(RED)), extratags=[(50706, "B", 4, (1, 4, 0, 0))])


def lay_out(root, names, table=None):
    for name in names.split():
        write(root / name.replace("+", " "), PICTURE)
    if table:
        write(root / "metadata.csv", "file_name,label\n" + "\n".join(table.split()))
    return root


def labels_in(root):
    return {item.path.stem: item.label for item in read_class_folders(root).items}


def test_every_file_is_answered_or_named(run, colour_model, tmp_path):
    with tifffile.TiffWriter(nikon := io.BytesIO()) as tiff:
        tiff.write(np.asarray(plain(RED)), subifds=1, subfiletype=1)
        tiff.write(np.ones((64, 64), "u2"), photometric="cfa")
    foreign = {"a.dng": DNG, "b.CR2": b"II*\0\x10\0\0\0CR\x02\0", "c.jxl": b"\xff\x0a\0\0", "d.NEF": nikon.getvalue()}
    for name, data in {**foreign, "no suffix": PICTURE, "e.dat": PICTURE, "notes.txt": "BMW", ".hidden": ""}.items():
        write(tmp_path / name, data)
    write_clip(tmp_path / "f.ts", [plain(BLUE)] * 5)
    outcome = run("classify", colour_model, tmp_path, "--json", status=2)
    answers = {os.path.relpath(line["path"], tmp_path): line["label"] for line in outcome.lines()}
    assert answers == {"e.dat": "red", "f.ts": "blue", "no suffix": "red"}
    assert all(name in outcome.err for name in [*foreign, "notes.txt"])
    assert outcome.err.endswith("3 answered, 4 not read, 1 left out.\n")
    assert "raw file" in run("classify", colour_model, tmp_path / "a.dng", status=2).err


def test_text_and_models_among_the_files_are_no_failure(run, colour_model, tmp_path):
    shutil.copytree(colour_model, lay_out(tmp_path, "a.png") / "model")
    write(tmp_path / "a.txt", "a caption")
    assert run("classify", tmp_path / "model", tmp_path).err.endswith("1 answered, 2 left out.\n")


@pytest.fixture
def closed_folder(monkeypatch):
    """Permissions would not keep root out."""
    scandir = os.scandir

    def guarded(folder):
        if str(folder).endswith("closed"):
            raise PermissionError(13, "Permission denied", str(folder))
        return scandir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        yield


def test_classify_carries_on_past_what_it_cannot_open(run, colour_model, tmp_path, closed_folder):
    folder = lay_out(tmp_path / "new", "a.png closed/b.png z/c.png")
    for link, target in (("itself", "itself"), ("gone.png", "nowhere"), ("up", ".")):
        (folder / link).symlink_to(target)
    os.mkfifo(folder / "pipe.jpg")
    np.savez(tmp_path / "narrow.npz", features=np.ones((2, 3)), labels=[0, 1])
    features = [write(tmp_path / "torn.npz", b"PK"), tmp_path / "narrow.npz"]
    outcome = run("classify", colour_model, folder / "a.png", *features, folder / "itself", folder, "--json", status=2)
    assert [os.path.relpath(line["path"], folder) for line in outcome.lines()] == ["a.png", "a.png", "z/c.png"]
    assert all(name in outcome.err for name in ("closed", "itself", "gone.png", "pipe.jpg", "torn.npz", "narrow.npz"))
    assert outcome.err.endswith("3 answered, 7 not read.\n")


def test_a_closed_folder_stops_teaching(tmp_path, closed_folder):
    with pytest.raises(InputError, match="closed cannot be read"):
        read_class_folders(lay_out(tmp_path, "cat/a.png dog/b.png dog/closed/c.png"))


def test_files_are_taught_by_content_and_raw_twins_are_left_out(tmp_path, caplog):
    write(lay_out(tmp_path, "cat/a cat/b.jpg dog/c.download") / "cat/b.dng", DNG)
    assert labels_in(tmp_path) == {"a": "cat", "b": "cat", "c": "dog"} and "b.dng" in caplog.text


@pytest.mark.parametrize("place", ["model", "runs/first", "red/model"])
def test_a_model_among_the_class_folders_is_no_class(run, encoder, tmp_path, place):
    for name, colour in (("red", RED), ("blue", BLUE)):
        write(tmp_path / name / "a.png", encoded(plain(colour), "PNG"))
    for _ in range(2):
        assert run("teach", tmp_path, "--out", tmp_path / place, "--backbone", encoder).err == ""
    assert Classifier.load(tmp_path / place).classes_.tolist() == ["blue", "red"]


@pytest.mark.parametrize(
    "names",
    [
        "seg_train/seg_train/cat/a.png seg_test/seg_test/cat/b.png seg_pred/seg_pred/c.png",
        "train/cat/a.png test/cat/b.png single/c.png",
        "train/a.png test/b.png",
        "Training+Set/a.png TestSet/b.png unlabelled/c.png",
        "train2017/a.png val2017/b.png",
        "trainingset/cat/a.png validation_images/cat/b.png",
        "my_train/cat/a.png my_train/dog/b.png final_test/cat/c.png final_test/dog/d.png",
        "train/cat/a.png train/dog/b.png",
    ],
)
def test_splits_are_not_taught_as_classes(run, encoder, tmp_path, names):
    folder = lay_out(tmp_path / "data", names)
    assert "look like splits" in run("teach", folder, "--out", tmp_path / "model", "--backbone", encoder, status=2).err


@pytest.mark.parametrize(
    "names",
    [
        "train/a.png bus/b.png",
        "train/day/a.png train/night/b.png bus/day/c.png bus/night/d.png",
        "train+station/a.png test+tube/b.png",
        "valid/a.png invalid/b.png",
        "train/a.png test/b.png hello/c.png thanks/d.png yes/e.png",
    ],
)
def test_classes_may_be_named_like_splits(tmp_path, names):
    assert set(labels_in(lay_out(tmp_path, names)).values()) == {
        n.split("/")[0].replace("+", " ") for n in names.split()
    }


@pytest.mark.parametrize(
    ("names", "table", "expected"),
    [
        ("one/a.png one/b.png two/c.png", "one/a.png,cat one/b.png,dog two/c.png,cat", "a:cat b:dog c:cat"),
        ("one/a.png two/b.png three/c.png", "one/a.png,cat two/b.png,dog", "a:cat b:dog"),
        (
            "images/a.png images/b.png images/c.png images/d.png",
            "images/a.png,cat images/b.png,dog images/c.png,",
            "a:cat b:dog",
        ),
        ("images/a.png images/b.png", "a.png,cat b,dog", "a:cat b:dog"),
        ("cat/a.png cat/b.png cat/c.png dog/d.png", "cat/a.png,Dog", "a:dog b:cat c:cat d:dog"),
        ("cat/a.png dog/b.png", "cat/a.png,0 dog/b.png,1", "a:cat b:dog"),
        ("one/a.png one/b.png two/c.png", "one/a.png,0 one/b.png,1 two/c.png,1", "a:0 b:1 c:1"),
        ("a/a.png a/b.png", "a/a.png,a a/b.png,A", "a:a b:A"),
        ("a.png b.png c.png", "a.png,1.0 b.png,1 c.png,2.0", "a:1 b:1 c:2"),
        ("a.png b.png", "a.png,6.0 b.png,6.5", "a:6.0 b:6.5"),
        ("a.png b.png", "a.png,cat b.png,dog a.png,cat", "a:cat b:dog"),
    ],
)
def test_a_label_column_gives_the_classes(tmp_path, caplog, names, table, expected):
    found = labels_in(lay_out(tmp_path, names, table))
    assert found == dict(pair.split(":") for pair in expected.split()) and not read_class_folders(tmp_path).empty
    assert all(name in caplog.text for name in names.split() if name[-5] not in found)


@pytest.mark.parametrize("column", ["label", "group"])
def test_conflicting_rows_are_refused(tmp_path, column):
    write(lay_out(tmp_path, "x/a.png") / "metadata.csv", f"file_name,{column}\nx/a.png,cat\nx/a.png,dog\n")
    with pytest.raises(InputError, match=f"two {column}s: 'cat' .*line 2.* and 'dog' .*line 3"):
        read_class_folders(tmp_path)


def test_nan_is_no_label(tmp_path):
    rows = '{"file_name": "a.png", "label": 3.0}\n{"file_name": "b.png", "label": NaN}'
    write(lay_out(tmp_path, "a.png b.png") / "metadata.jsonl", rows)
    assert labels_in(tmp_path) == {"a": "3"}


def test_a_row_with_several_labels_is_refused(tmp_path):
    write(lay_out(tmp_path, "a.png") / "metadata.jsonl", '{"file_name": "a.png", "label": ["cat", "dog"]}')
    with pytest.raises(InputError, match="line 1 gives more than one label"):
        read_class_folders(tmp_path)


@pytest.mark.parametrize(
    ("text", "captions"),
    [
        ("0 0.5 0.5 0.25 1e-2\n17 .1 .2 .3 .4 .5 .6\n", ()),
        ("traffic light 10 20 110 240", ()),
        ("1,2,3,4,5,6,7,8,plane", ()),
        ("30", ("30",)),
        ("a sign with 10 20 30 40 on it", ("a sign with 10 20 30 40 on it",)),
    ],
)
def test_a_detectors_boxes_are_no_captions(tmp_path, caplog, text, captions):
    write(lay_out(tmp_path, "cat/a.png") / "cat/a.txt", text)
    assert read_class_folders(tmp_path).items[0].captions == captions
    assert ("a.txt" in caplog.text) == (not captions)


def test_a_folder_of_boxes_is_no_class(tmp_path):
    write(lay_out(tmp_path, "images/a.png") / "labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "labels/classes.txt", "cat\ndog\n")
    (tmp_path / "heron").mkdir()
    assert read_class_folders(tmp_path).empty == ["heron"]
