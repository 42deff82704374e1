import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import cross_val_score

from fewforge import Classifier
from fewforge.backbones.class_names import readable_names
from fewforge.errors import InputError
from fewforge.model import store
from tests import samples

DATA = samples.captioned_features(classes=24, each=30)
X, Y = DATA.features.numpy(), DATA.labels.numpy()
PLACE = np.arange(len(Y)) % 30


def taught(shots=5, classes=6):
    rows = (shots > PLACE) & (classes > Y)
    return Classifier(None).teach(X[rows], Y[rows])


@pytest.mark.parametrize(
    "labels",
    [
        [7, -1, 30],
        ["b", "007", "é"],
        np.array([7, 1, 3]),
        torch.tensor([7, 1, 3]),
        [True, False, True],
        [2.0, 1.0, 5.0],
    ],
)
def test_it_returns_the_users_own_labels(labels):
    model = Classifier(None).teach(np.eye(3), labels)
    assert model.predict(np.eye(3)).tolist() == np.asarray(labels).tolist()
    assert model.classes_.tolist() == sorted(set(np.asarray(labels).tolist()))
    assert model.classes_[model.predict_proba(np.eye(3)).argmax(1)].tolist() == np.asarray(labels).tolist()


def test_it_works_inside_scikit_learn_even_on_two_features():
    x, y = make_blobs(120, centers=[[1, 1], [5, 5], [9, 9]], random_state=0)
    assert cross_val_score(clone(Classifier(None)), x, y, cv=3).mean() > 0.95


@given(st.permutations(range(24)), st.integers(1, 23))
def test_teaching_in_two_steps_equals_teaching_in_one(order, cut):
    rows = np.flatnonzero((PLACE < 4) & (Y < 6))[order]
    stepwise = Classifier(None).teach(X[rows[:cut]], Y[rows[:cut]]).teach(X[rows[cut - 1 :]], Y[rows[cut - 1 :]])
    np.testing.assert_allclose(stepwise.predict_proba(X[:90]), taught(4).predict_proba(X[:90]), atol=1e-6)


def test_forgetting_equals_never_having_taught(tmp_path):
    taught(classes=6).save(tmp_path)
    np.testing.assert_allclose(
        Classifier.load(tmp_path).forget([5]).predict_proba(X), taught(classes=5).predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("keep", [True, False])
def test_base_classes_help_and_survive_saving(tmp_path, keep):
    base, shots, queries = Y >= 6, (PLACE < 1) & (Y < 6), (PLACE >= 1) & (Y < 6)
    model = Classifier(None).learn_base(X[base], Y[base], keep_classes=keep).teach(X[shots], Y[shots])
    assert len(model.classes_) == (24 if keep else 6)
    assert (
        model.score(X[base], Y[base]) > 0.8
        if keep
        else model.score(X[queries], Y[queries]) > taught(1).score(X[queries], Y[queries]) + 0.1
    )
    model.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X))
    more = [1, 2, 400]
    np.testing.assert_allclose(
        loaded.teach(X[more], Y[more]).predict_proba(X), model.teach(X[more], Y[more]).predict_proba(X), atol=1e-4
    )
    assert 13 not in loaded.forget([13]).classes_


def test_probabilities_are_calibrated():
    probabilities = taught(10, 24).predict_proba(X[PLACE >= 10])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert probabilities.max(1).mean() == pytest.approx((probabilities.argmax(1) == Y[PLACE >= 10]).mean(), abs=0.05)


@pytest.mark.parametrize("shots", [1, 6])
def test_none_of_these(shots):
    x, y = make_blobs(400, 64, centers=8, cluster_std=3, random_state=0)
    rows = np.concatenate([np.flatnonzero(y == label)[:shots] for label in range(4)])
    answers = Classifier(None).teach(x[rows], y[rows]).predict(x, reject=True)
    assert np.mean(answers[y < 4] == y[y < 4]) > 0.9 and np.mean([answer is None for answer in answers[y >= 4]]) > 0.8


def test_paths_images_arrays_and_tensors_agree(encoder, tmp_path):
    images = [samples.picture(number) for number in range(4)]
    paths = [
        samples.write(tmp_path / f"{number}.png", samples.encoded(image, "PNG")) for number, image in enumerate(images)
    ]
    model, arrays = Classifier(str(encoder)).teach(paths, list("abcd")), np.stack(images)
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255
    for x in (
        list(map(str, paths)),
        np.array(paths),
        images,
        arrays,
        list(arrays),
        tensors,
        list(tensors),
        model.transform(paths),
    ):
        np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(paths), atol=0.02)
    assert [model.predict(one)[0] for one in (paths[0], images[1], arrays[2], tensors[3])] == list("abcd")


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda: Classifier(None).predict(X), "teach"),
        (lambda: taught().predict(X[:, :5]), "width 5"),
        (lambda: taught().teach(X[:2], [1]), "1 labels"),
        (lambda: taught().teach(X[:1], ["a"]), "all strings"),
        (lambda: taught().teach(X[:1] * np.nan, [1]), "NaN"),
        (lambda: taught().forget([99]), "99"),
        (lambda: taught().predict(["a.jpg"]), "no backbone"),
    ],
)
def test_mistakes_are_named(mistake, named):
    with pytest.raises(InputError, match=named):
        mistake()


def test_unusable_captions_are_reported(caplog):
    Classifier(None).teach(X[:2], [0, 1], captions=["a bird", None])
    assert "captions are not used" in caplog.text


@pytest.mark.parametrize(
    ("names", "texts"),
    [
        (["017.Black_footed_Albatross", "114.Wren"], ["black footed albatross", "wren"]),
        (["ApplyEyeMakeup", "747 jet", "7-Up"], ["apply eye makeup", "747 jet", "7-up"]),
        (["30_kmh", "50_kmh", "stop"], ["30 kmh", "50 kmh", "stop"]),
        (["030_kmh", "100_kmh"], ["030 kmh", "100 kmh"]),
        (["1_cat", "2_dog", "3-bird"], ["cat", "dog", "bird"]),
        (["1_star", "2_star"], ["1 star", "2 star"]),
        (["3.5mm jack", "12) usb"], ["3.5mm jack", "usb"]),
    ],
)
def test_folder_names_as_words_keep_a_number_that_is_no_index(names, texts):
    assert readable_names(names) == texts


def test_saving_never_replaces_a_folder_that_is_no_model(tmp_path):
    for name in ("photos/keep.jpg", "other/model.json"):
        kept = samples.write(tmp_path / name, "{}")
        with pytest.raises(InputError, match="not a fewforge model"):
            taught().save(kept.parent)
        assert list(kept.parent.iterdir()) == [kept]


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    taught(classes=3).save(tmp_path)
    notes, before = samples.write(tmp_path / "notes.txt", "mine"), set(tmp_path.iterdir())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "write_json", lambda *_: 1 / 0)
        taught(classes=4).save(tmp_path)
    assert set(tmp_path.iterdir()) == before and len(Classifier.load(tmp_path).classes_) == 3
    taught(classes=4).save(tmp_path)
    assert (
        notes.exists() and len(set(tmp_path.iterdir())) == len(before) and len(Classifier.load(tmp_path).classes_) == 4
    )


@pytest.mark.parametrize(
    "change", [{"stamp": "../../x"}, {"format_version": 3}, {"classes": [1]}, {"generators": ["../x"]}]
)
def test_a_tampered_model_is_refused(tmp_path, change):
    taught().save(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(json.loads((tmp_path / "model.json").read_text()) | change))
    with pytest.raises(InputError):
        Classifier.load(tmp_path)


def test_a_changed_local_backbone_is_refused(tiny_dino, tmp_path):
    folder = shutil.copytree(tiny_dino, tmp_path / "backbone")
    Classifier(str(folder)).teach([samples.picture(0), samples.picture(1)], [0, 1]).save(tmp_path / "model")
    (folder / "preprocessor_config.json").write_text('{"size": 16}')
    with pytest.raises(InputError, match="has changed"):
        Classifier.load(tmp_path / "model").predict(samples.picture(0))
