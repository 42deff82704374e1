import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from datamodules.datasets import read_data
from datamodules.formats import matlab
from fewforge.errors import InputError
from fewforge.evaluation.runs import draw_run
from fewforge.evaluation.splits import choose_split
from fewforge.features import FeatureSet
from tests import samples
from tests.datamodules.matlab import NAMES, SAVERS, cells, column, row_numbers, save_7_3, write_xian, xian_variables

STORED, SPLITS = xian_variables()
LABELS = STORED["labels"].ravel() - 1


def numbers(key):
    return sorted(SPLITS[key].ravel().tolist())


@pytest.mark.parametrize("version", SAVERS)
def test_rows_names_and_class_vectors(tmp_path, version):
    rows = read_data(write_xian(tmp_path, version=version))
    assert rows.row_labels == [NAMES[label] for label in LABELS]
    assert rows.ids.tolist() == [f"{NAMES[label]}/{row}.jpg" for row, label in enumerate(LABELS)]
    assert np.allclose(rows.features, STORED["features"].T) and np.allclose(rows.text[:, 0], SPLITS["att"].T[LABELS])
    assert rows.text.shape == (90, 1, 6) and rows.trained_classes == () and rows.validation is None
    assert rows.novel.tolist() == (LABELS >= 6).tolist()
    assert (np.flatnonzero(rows.test) + 1).tolist() == numbers("test_seen_loc")


@pytest.mark.parametrize("test_share", [0, 0.2], ids=["episodes", "runs"])
def test_seen_test_rows_are_exactly_those_held_out(tmp_path, test_share):
    read_data(write_xian(tmp_path)).save(tmp_path / "rows.npz")
    rows = FeatureSet.load(tmp_path / "rows.npz").take(torch.arange(90).flip(0))
    for index in range(3):
        run = draw_run(rows, choose_split(rows, run=index), index, 0, True, test_share)
        assert row_numbers(run.seen(rows)) == numbers("trainval_loc")
        assert row_numbers(rows.take(run.seen_test)) == numbers("test_seen_loc")


def test_seen_test_rows_do_not_change_what_a_pipeline_learns(run, tmp_path):
    changed = STORED["features"].copy()
    changed[:, SPLITS["test_seen_loc"].ravel() - 1] += 50
    for name, features in (("a", None), ("b", {"features": changed})):
        read_data(write_xian(tmp_path / name, features)).save(data := tmp_path / name / "rows.npz")
        keys = ["--trainer.max_epochs=1", "--model.hidden=8", "--model.batch_size=8", "--model.shots=[1]"]
        run("pipeline", "image-folder", "--data", data, "--out", tmp_path / name / "out", "--quick", *keys)
    first, second = (samples.results_of(tmp_path / name / "out") for name in "ab")
    assert first == second and {"text-only", "multimodal", "auto"} < {row["method"] for row in first}
    for stage in ("tcgan", "contrastive"):
        torch.testing.assert_close(*(samples.weights_of(tmp_path / name / "out", stage) for name in "ab"))


def test_either_file_may_be_named(tmp_path):
    folder = write_xian(tmp_path / "xlsa17/data/CUB")
    scipy.io.savemat(folder / "sent_splits.mat", SPLITS | {"att": np.ones((11, 9))})
    paths = {tmp_path: 6, folder / "res101.mat": 6, folder / "att_splits.mat": 6, folder / "sent_splits.mat": 11}
    assert {path: read_data(path).text.shape[2] for path in paths} == paths
    assert read_data(folder, "cub").text.shape[2] == read_data(folder, "folders").text.shape[2] == 6

    (folder / "res101.mat").rename(folder / "i3d.mat")
    assert read_data(folder).trained_classes is None
    scipy.io.savemat(folder / "c3d.mat", STORED | {"features": STORED["features"][:5]})
    with pytest.raises(InputError, match=r"c3d\.mat, i3d\.mat"):
        read_data(folder)
    assert read_data(folder / "c3d.mat").width == 5
    layout = {"class_path": "datamodules.datasets.xian.Xian", "init_args": {"features": "c3d.mat"}}
    assert read_data(folder / "sent_splits.mat", layout).width == 5

    write_xian(tmp_path / "xlsa17/data/FLO")
    with pytest.raises(InputError, match="several data sets"):
        read_data(tmp_path)


def test_files_without_names_paths_or_seen_test_rows(tmp_path):
    turned = {"image_files": None, "features": STORED["features"].T, "labels": STORED["labels"].T.astype(float)}
    rows = read_data(write_xian(tmp_path, turned, {"allclasses_names": None, "test_seen_loc": None}))
    assert rows.classes == [f"class_{number:05}" for number in range(1, 10)] and rows.ids is None and rows.test is None
    assert row_numbers(rows) == sorted(numbers("trainval_loc") + numbers("test_unseen_loc"))


def test_clips_of_one_video_share_a_group(tmp_path):
    files = cells([f"C:\\clips\\v_Dive_g{row // 2:02}_c0{row % 2}.avi" for row in range(90)])
    rows = read_data(write_xian(tmp_path, {"image_files": files}))
    assert rows.groups[:3].tolist() == ["v_Dive_g00", "v_Dive_g00", "v_Dive_g01"] and "clips" not in rows.ids[0]


@pytest.mark.parametrize(
    ("features", "splits", "named"),
    [
        ({}, {"trainval_loc": column([-1, 1])}, "from 1 to 90, but has 0"),
        ({}, {"test_seen_loc": column([90])}, "but has 91"),
        ({}, {"test_seen_loc": SPLITS["val_loc"]}, "share the rows"),
        ({}, {"test_unseen_loc": np.empty((0, 1))}, "is empty"),
        ({}, {"att": None}, "lacks att"),
        ({}, {"att": np.ones((6, 8))}, "needs 9 columns"),
        ({}, {"allclasses_names": cells(["a"] * 9)}, "repeated"),
        ({"labels": STORED["labels"][::-1]}, {}, "both seen and unseen"),
        ({"labels": STORED["labels"] - 1}, {}, "but has 0"),
        ({"features": STORED["features"] * np.nan}, {}, "NaN"),
        ({"features": STORED["features"] * 1j}, {}, "real numbers"),
        ({"features": {"a": 1}}, {}, "real numbers"),
        ({"image_files": cells(["a"])}, {}, "1 entries for 90"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, features, splits, named):
    with pytest.raises(InputError, match=named):
        read_data(write_xian(tmp_path, features, splits))


def test_a_missing_or_foreign_file_is_named(tmp_path):
    (write_xian(tmp_path) / "res101.mat").unlink()
    with pytest.raises(InputError, match=r"no res101\.mat"):
        read_data(tmp_path)
    scipy.io.savemat(tmp_path / "other.mat", {"x": 1})
    with pytest.raises(InputError, match="holds neither"):
        read_data(tmp_path / "other.mat")


def test_sizes_past_the_limits_and_data_outside_the_file_are_refused(tmp_path, monkeypatch):
    save_7_3(path := tmp_path / "claims.mat", {})
    with h5py.File(path, "a") as file:
        file.create_dataset("huge", (10**6, 10**6), "f8", chunks=True)
        file.create_dataset("hollow", (10**4, 10**4), "f8", chunks=True)
        file.create_dataset("outside", (1, 4), "u1", external=[(samples.write(tmp_path / "other", "text"), 0, 4)])
        file["linked"] = h5py.ExternalLink("other.mat", "features")
    for name, named in (("huge", "32 GiB"), ("hollow", "claims more"), ("outside", "within"), ("linked", "lacks")):
        with pytest.raises(InputError, match=named):
            matlab.read_variables(path, [name])
    SAVERS["7"](path, {"zeros": np.zeros((100, 100))})
    monkeypatch.setattr(matlab, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="holds more than"):
        matlab.read_variables(path, ["zeros"])


@pytest.mark.parametrize("version", SAVERS)
@given(
    values=arrays.arrays(st.sampled_from(["u1", "i2", "u2", "i8", "f4", "f8"]), arrays.array_shapes(min_dims=2)),
    texts=st.lists(st.text("aé猫/ .", min_size=1, max_size=9).filter(str.strip), min_size=1, max_size=3),
)
def test_what_was_saved_is_read(tmp_path_factory, version, values, texts):
    SAVERS[version](path := tmp_path_factory.getbasetemp() / "saved.mat", {"v": values, "some_texts": cells(texts)})
    read = matlab.read_variables(path, ["v", "some_texts"])
    np.testing.assert_array_equal(read["v"], values, strict=True)
    assert read["some_texts"] == texts


@pytest.mark.skipif(
    not (REAL := Path(os.environ.get("FEWFORGE_DATA", ""), "xian")).is_dir(), reason="FEWFORGE_DATA has no xian folder"
)
@pytest.mark.parametrize(
    ("name", "sizes", "first_class"),
    [
        ("cub_sent_splits.mat", [7057, 1764, 2967], "002.Laysan_Albatross"),
        ("flowers_att_splits.mat", [5631, 1403, 1155], "class_00001"),
    ],
)
def test_published_splits_with_imitated_features(tmp_path, name, sizes, first_class):
    splits = scipy.io.loadmat(shutil.copy(REAL / name, tmp_path))
    classes, labels = splits["att"].shape[1], np.zeros(sum(sizes), int)
    for key, own in (("trainval", range(20)), ("test_seen", range(20)), ("test_unseen", range(20, classes))):
        labels[splits[f"{key}_loc"].ravel() - 1] = np.resize(own, len(splits[f"{key}_loc"]))
    scipy.io.savemat(tmp_path / "res101.mat", {"features": np.ones((4, len(labels))), "labels": column(labels)})
    rows = read_data(tmp_path)
    run = draw_run(rows, choose_split(rows), 0, 0, True)
    assert [len(run.train), len(run.seen_test), len(torch.cat(run.novel))] == sizes
    assert set(run.seen_test.tolist()) == set(splits["test_seen_loc"].ravel() - 1)
    assert rows.row_labels[labels.argmin()] == first_class and np.allclose(rows.text[:, 0], splits["att"].T[labels])
