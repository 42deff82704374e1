import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy.stats import binomtest

from fewforge import Classifier
from fewforge.features import FeatureSet
from fewforge.model.cross_validation import assign_folds
from fewforge.model.estimate import interval_of
from tests.samples import encoded, write


def noise_picture(seed):
    pixels = np.random.default_rng(seed).integers(40, 200, (16, 16, 3), np.uint8)
    return Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC)


def blobs(counts, noise=1.0, seed=0, width=24):
    """Examples of classes with these sizes, then 100 queries per class."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(counts), width))
    labels, truths = np.arange(len(counts)).repeat(counts), np.arange(len(counts)).repeat(100)
    x, queries = (centres[own] + noise * rng.normal(size=(len(own), width)) for own in (labels, truths))
    return x, labels, queries, truths


def test_teach_prints_the_estimate_as_json_and_as_text(run, tmp_path):
    x, labels, *_ = blobs([8, 8, 4, 1], noise=0.3)
    FeatureSet.from_arrays(x, np.array(list("abcd"))[labels]).save(tmp_path / "rows.npz")
    estimate = run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model", "--json").json()
    assert estimate == {
        "balanced_accuracy": 100,
        "interval": [pytest.approx(81.5, abs=0.1), 100],
        "chance": 25,
        "recall": {"a": 100, "b": 100, "c": 100, "d": None},
        "untested": ["d"],
        "groups": 21,
    }
    stored = Classifier.load(tmp_path / "model").cross_validation_
    assert {key: stored[key] for key in estimate} == estimate and (stored.accuracy, stored.confusions) == (100, [])
    assert [row["answer"] for row in stored.rows] == [*"a" * 8, *"b" * 8, *"c" * 4, None]
    out = run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model").out
    assert "among the 3 tested classes: 100.0% (95% interval 81.5 to 100.0%)" in out and "look alike: d" in out


def test_one_example_per_class_gives_no_figure(run, tmp_path):
    FeatureSet.from_arrays(np.eye(2), ["a", "b"]).save(tmp_path / "rows.npz")
    estimate = run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model", "--json").json()
    assert (estimate["balanced_accuracy"], estimate["interval"], estimate["untested"]) == (None, None, ["a", "b"])
    assert Classifier.load(tmp_path / "model").cross_validation_ is None
    assert "has tested the probabilities of a, b" in run("classify", tmp_path / "model", tmp_path / "rows.npz").err


def test_a_rare_class_that_cannot_be_found_does_not_hide_behind_a_common_one():
    models = [Classifier(None).teach(*blobs([28, 3], noise=100, seed=seed)[:2]) for seed in range(8)]
    assert np.mean([model.cross_validation_.balanced_accuracy for model in models]) == pytest.approx(50, abs=12)


def test_exposures_and_resaved_copies_are_held_out_together(run, encoder, tmp_path):
    """The labels mean nothing, so only a leak could score above chance."""
    for scene in range(18):
        folder, picture = tmp_path / "scenes" / "abc"[scene % 3], noise_picture(scene)
        write(folder / f"{scene}.png", encoded(picture, "PNG"))
        write(folder / f"{scene} dark.png", encoded(ImageEnhance.Brightness(picture).enhance(0.95), "PNG"))
        write(folder / f"{scene} small.jpg", encoded(picture.resize((48, 48)), quality=80))
    estimate = run("teach", tmp_path / "scenes", "--out", tmp_path / "model", "--backbone", encoder, "--json").json()
    assert (
        estimate["groups"] == 18 and estimate["interval"][0] < estimate["chance"] and estimate["balanced_accuracy"] < 65
    )


def test_look_alikes_are_found_across_two_steps(encoder, tmp_path):
    scenes = [noise_picture(scene) for scene in range(6)]
    Classifier(str(encoder)).teach(scenes, list("aaabbb")).save(tmp_path)
    resaved = [io.BytesIO(encoded(scene, quality=70)) for scene in scenes]
    estimate = Classifier.load(tmp_path).teach(resaved, list("aaabbb")).cross_validation_
    assert (estimate.examples, estimate.groups) == (12, 6)


def test_what_all_classes_share_makes_no_look_alikes(encoder):
    """A fixed camera: every picture has the same ground, with a patch of its own."""
    pictures = [noise_picture(0) for _ in range(8)]
    for number, picture in enumerate(pictures):
        picture.paste(noise_picture(number + 1).crop((0, 0, 24, 24)), (20, 20))
    assert Classifier(str(encoder)).teach(pictures, list("aaaabbbb")).cross_validation_.groups == 8


def test_near_copies_among_bare_features_are_found_but_easy_classes_are_not():
    rng = np.random.default_rng(0)
    copies = rng.normal(size=(16, 32)).repeat(4, 0) + 0.05 * rng.normal(size=(64, 32))
    assert Classifier(None).teach(copies, np.arange(64) // 32).cross_validation_.groups == 16
    assert Classifier(None).teach(*blobs([6, 6], noise=0.02)[:2]).cross_validation_.groups == 12


def test_groups_from_a_table_and_from_python(run, shapes, encoder, tmp_path):
    files = sorted(shapes.glob("*/*.png"))
    groups = ["one star" if file.parent.name == "star" else f"day {int(file.stem) // 2}" for file in files]
    lines = [f"{file.parent.name}/{file.name},{group}" for file, group in zip(files, groups, strict=True)]
    write(shapes / "metadata.csv", "\n".join(["file_name,group", *lines]))
    estimate = run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder, "--json").json()
    assert (estimate["groups"], estimate["untested"]) == (3, ["star"])
    model = Classifier(str(encoder)).teach(files, [file.parent.name for file in files], groups=groups)
    assert model.cross_validation_.summary() == estimate
    assert not any(b"one star" in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_the_interval_holds_the_truth_and_confidence_matches_accuracy():
    held, gaps = [], []
    for seed in range(12):
        x, labels, queries, truths = blobs([8] * 4, noise=2.2, seed=seed)
        model = Classifier(None).teach(x, labels)
        (low, high), truth = model.cross_validation_.interval, 100 * model.score(queries, truths)
        held.append(low <= truth <= high)
        gaps.append(100 * model.predict_proba(queries).max(1).mean() - truth)
    assert np.mean(held) >= 0.8 and abs(np.mean(gaps)) < 5


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (40, 40)])
def test_the_interval_is_clopper_and_pearsons(right, count):
    assert interval_of(right / count, count) == pytest.approx(tuple(binomtest(right, count).proportion_ci()))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=2, max_size=30))
def test_a_fold_never_splits_a_group_or_takes_a_whole_class(pairs):
    labels, groups = map(np.array, zip(*pairs, strict=True))
    rows = FeatureSet.from_arrays(np.ones((len(pairs), 1)), labels, groups=groups)
    fold_of = assign_folds(rows, rows.group_numbers)
    for row in (fold_of >= 0).nonzero()[:, 0]:
        own_class, kept = rows.labels == rows.labels[row], fold_of != fold_of[row]
        assert (own_class & kept).any() and not (
            own_class & kept & (rows.group_numbers == rows.group_numbers[row])
        ).any()
    assert torch.isin(fold_of[rows.counts[rows.labels] == 1], torch.tensor(-1)).all()
