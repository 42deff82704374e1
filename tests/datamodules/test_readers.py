import pickle
import shutil

import numpy as np
import pytest
import torch

from datamodules.formats.pickles import read_pickle
from datamodules.image_text import ImageTextData
from datamodules.video_features import VideoFeatureData
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.folders import source_video
from tests import samples
from tests.samples import write


def birds(path):
    return ImageTextData(layout="cub", path=str(path), backbone="", text_encoder="hashed")


@pytest.mark.parametrize("form", ["as unpacked", "nested twice", "inner folder"])
def test_cub_in_its_official_layout(tmp_path, form):
    samples.write_cub(tmp_path / "cub")
    path = tmp_path / "cub" / ("CUB_200_2011" if form == "inner folder" else "")
    if form == "nested twice":
        (path / "CUB_200_2011").rename(path / "inner")
        (path / "CUB_200_2011").mkdir()
        (path / "inner").rename(path / "CUB_200_2011/CUB_200_2011")
    data = birds(path)
    first = data.listing.items[0]
    assert (first.label, first.box, len(first.captions)) == ("001.Bird_1", (4, 6, 54, 58), 10)
    assert first.captions[0].endswith(" bird 0")
    assert data.runs[0].split.names(data.index)["novel"] == ["005.Bird_5", "006.Bird_6"]


def test_a_missing_caption_file_is_named(tmp_path):
    stems = samples.write_cub(tmp_path)
    (tmp_path / "text_c10" / f"{stems[4]}.txt").unlink()
    with pytest.raises(InputError, match=stems[4]):
        birds(tmp_path).read()


def test_stackgan_pickles_give_the_vectors_and_the_split(tmp_path):
    stems = samples.write_cub(tmp_path, novel=0, captions=False)
    vectors = np.random.default_rng(0).normal(size=(18, 10, 8)).astype(np.float32)
    samples.write_stackgan(tmp_path / "birds/train", stems[:5:-1], vectors[:5:-1], as_list=True)
    samples.write_stackgan(tmp_path / "birds/test", stems[:6], vectors[:6])
    data = birds(tmp_path)
    assert np.array_equal(data.text, vectors)
    assert (data.listing.novel, data.listing.text_encoder) == (["001.Bird_1", "002.Bird_2"], "char-CNN-RNN")


def test_python_2_pickles(tmp_path):
    array = b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
    array += b"K\x00\x85U\x01b\x87R(K\x01K\x02\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R"
    array += b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x08\x00\x00\x80\x3f\x00\x00\x20\xc0tb."
    assert read_pickle(write(tmp_path / "array", array)).tolist() == [1, -2.5]
    scalars = b"(lp0\r\ncnumpy.core.multiarray\r\nscalar\r\n(cnumpy\r\ndtype\r\n(S'i8'\r\nI0\r\nI1\r\n"
    scalars += b"tRS'\\xc8\\x00\\x00\\x00\\x00\\x00\\x00\\x00'\r\ntRa."
    assert read_pickle(write(tmp_path / "scalars", scalars)) == [200]


def test_pickles_cannot_run_code_or_hold_objects(tmp_path):
    for content in (samples.RunsCode(tmp_path / "ran"), np.array([{}], object), [[["nested"]]]):
        with pytest.raises(InputError, match="plain data"):
            read_pickle(write(tmp_path / "bad.pickle", pickle.dumps(content, 2)))
    assert not (tmp_path / "ran").exists()


def test_flowers_in_their_official_layout(run, encoder, tmp_path):
    samples.write_flowers(tmp_path / "flowers-102")
    run("extract", tmp_path, "--out", tmp_path / "flowers.npz", "--backbone", encoder, "--text-encoder=hashed")
    rows = FeatureSet.load(tmp_path / "flowers.npz")
    assert rows.ids[0] == "class_00005/image_00001.jpg" and rows.text.shape == (15, 1, 128)
    assert rows.novel.tolist() == [False, False, False, True, True] * 3


def test_caffe_folders_average_their_chunks(tmp_path):
    for label in ("Archery", "Biking"):
        for clip in (1, 2):
            for start, values in (("000000", [1, 2]), ("000016", [3, 8 * clip])):
                write(tmp_path / label / f"v_{label}_g01_c0{clip}" / f"{start}.fc6-1", samples.blob_bytes(values))
    rows = VideoFeatureData(path=str(tmp_path), backbone="").features
    assert rows.features.tolist() == [[2, 5], [2, 9]] * 2 and rows.sources.tolist() == [0, 0, 1, 1]
    write(tmp_path / "Biking/other/000000.fc6-1", samples.blob_bytes([1, 2, 3]))
    with pytest.raises(InputError, match="other"):
        VideoFeatureData(path=str(tmp_path), backbone="").read()


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("v_HandStandPushups_g08_c01.avi", "v_HandStandPushups_g08"),
        ("#April_09_brush_hair_u_nm_np1_ba_goo_0.avi", "#April_09_brush_hair"),
        ("-9t7-hXcl4U_00648_00780.seq", "-9t7-hXcl4U"),
        ("-9t7-hXcl4U_00648_00780_converted.avi", "-9t7-hXcl4U"),
        ("holiday 2.mp4", None),
    ],
)
def test_source_videos(tmp_path, name, source):
    assert source_video(tmp_path / name) == source


def test_hmdb_archives_that_were_not_unpacked_are_named(run, tmp_path):
    write(tmp_path / "brush_hair.rar", b"")
    assert "brush_hair.rar" in run("extract", tmp_path, "--out", tmp_path / "x.npz", status=2).err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("novel.txt", "\ufeff007\r\n\r\n no \r\ne\u0301\r\n"),
        ("split.yaml", "novel: [007, no, é]\nvalidation: [b]\n"),
        ("split.JSON", '\ufeff{\n\t"novel": ["007", "no", "é"], "base": ["a"]}'),
    ],
)
def test_split_files_as_people_save_them(run, tmp_path, name, text):
    np.savez(
        tmp_path / "rows.npz",
        features=np.random.default_rng(0).normal(size=(20, 4)),
        labels=["007", "no", "é", "a", "b"] * 4,
    )
    settings = run(
        "evaluate", tmp_path / "rows.npz", "--split", write(tmp_path / name, text), "--episodes=3", "--json"
    ).json()["settings"]
    assert settings["split"]["novel"] == ["007", "no", "é"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"novel": ["class 001", "clas 2"]}', "clas 2"),
        ('{"novel": ["class 001"], "base": ["class 001"]}', "two parts"),
        ('{"novel": [], "spare": []}', "spare"),
    ],
)
def test_bad_split_files(run, captioned_features, tmp_path, text, named):
    assert named in run("evaluate", captioned_features, "--split", write(tmp_path / "split.json", text), status=2).err


@pytest.mark.parametrize(
    ("arrays", "named"),
    [
        ({"features": np.ones((4, 2))}, "no labels"),
        ({"features": np.array([[1, 2], [np.inf, 1]]), "labels": [0, 1]}, "rows 1"),
        ({"features": np.ones((4, 2)), "labels": [0, 1]}, "4 rows"),
        ({"features": np.ones((2, 2)), "labels": np.array(["a", 1], object)}, "no objects"),
        ({"features": np.ones((2, 2)), "labels": [0, 1], "text_features": np.ones((3, 1, 4))}, "text_features"),
        ({"features": np.ones((2, 2)), "labels": [0, 0], "novel": [True, False]}, "`novel` differs"),
    ],
)
def test_bad_feature_files(run, tmp_path, arrays, named):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert named in run("evaluate", tmp_path / "bad.npz", status=2).err


def test_feature_files_keep_everything(captioned_features, tmp_path):
    rows, loaded = samples.captioned_features(), FeatureSet.load(shutil.copy(captioned_features, tmp_path / "copy.npz"))
    assert (
        loaded.fingerprint == rows.fingerprint
        and torch.equal(loaded.text, rows.text)
        and (loaded.novel == rows.novel).all()
    )
