"""`check`, and acting on what it finds with `--remove` and `--rename`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.methods.auto.regression import held_out_errors
from fewforge.model import wrong_labels
from fewforge.model.examples import anonymous
from fewforge.model.findings import find_faults
from tests import samples
from tests.samples import write


def blobs(each=12, classes=5, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    return rng.normal(size=(classes, 48))[labels] + 0.7 * rng.normal(size=(len(labels), 48)), labels


def faults(x, y):
    return [(one.kind, one.row, one.suggested) for one in find_faults(anonymous(FeatureSet.from_arrays(x, y)))]


@pytest.fixture
def model(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder)
    return tmp_path / "model"


@pytest.mark.parametrize("seed", range(3))
def test_right_labels_give_no_findings(run, tmp_path, seed):
    FeatureSet.from_arrays(*blobs(seed=seed)).save(rows := tmp_path / "rows.npz")
    assert run("check", rows, "--json").out == ""
    assert "examples include" not in run("teach", rows, "--out", tmp_path / "model").out


@pytest.mark.parametrize("rows_per_block", [3000, 30])
def test_it_finds_wrong_labels_copies_and_outliers(monkeypatch, rows_per_block):
    monkeypatch.setattr(wrong_labels, "ROWS_PER_BLOCK", rows_per_block)
    x, y = blobs()
    y[3], y[30], x[50], x[20] = 4, 0, x[49], 3 * np.random.default_rng(1).normal(size=48)
    found = faults(x, y)
    assert sorted(found[:2]) == [("label", 3, 0), ("label", 30, 2)]
    assert found[2:] == [("copy", 50, None), ("outlier", 20, None)]


@pytest.mark.parametrize("size", [3, 6])
def test_a_burst_in_the_wrong_folder_does_not_vouch_for_itself(size):
    x, y = blobs(seed=1)
    x[:size], y[:size] = x[0] + 0.15 * np.random.default_rng(1).normal(size=(size, 48)), 1
    assert sorted(faults(x, y)) == [("label", row, 0) for row in range(size)]


def test_of_one_file_in_two_classes_only_the_wrong_one_is_doubted():
    x, y = blobs()
    x[15] = x[0]
    assert faults(x, y) == [("label", 15, 0), ("copy", 15, None)]


@pytest.mark.parametrize(("each", "classes"), [(1, 1), (1, 4), (2, 2), (9, 1)])
def test_too_few_examples_give_no_findings(each, classes):
    assert faults(*blobs(each, classes)) == []


def test_the_matrix_of_errors_equals_the_methods_own():
    points, groups = torch.from_numpy(blobs(2)[0]), torch.tensor([0, 0, 1, 2, 2, 2, 3, 4, 5, 0])
    gram, targets = points @ points.T + torch.eye(10), points[:, :3]
    errors = wrong_labels._to_errors(gram.inverse(), groups) @ targets
    torch.testing.assert_close(errors, held_out_errors(gram, targets, groups))


def test_check_and_teach_agree_on_a_folder(run, tinted, encoder, tmp_path):
    photos = tinted
    teach = ("teach", photos, "--out", tmp_path / "model", "--backbone", encoder)
    assert "wrong label" not in run(*teach).out
    (photos / "disc/0.png").rename(photos / "star/stray.png")
    shutil.copy(photos / "square/1.png", photos / "square/same.png")
    Image.open(photos / "square/2.png").save(photos / "square/saved.jpg", quality=95)
    lines = run("check", photos, "--backbone", encoder, "--json").lines()
    lines = [line for line in lines if line["kind"] != "outlier"]  # An untrained encoder finds some noise odd.
    assert [
        (line["kind"], line["path"], line["label"], line.get("suggested") or line["original"]) for line in lines
    ] == [
        ("label", str(photos / "star/stray.png"), "star", "disc"),
        ("copy", str(photos / "square/same.png"), "square", str(photos / "square/1.png")),
        ("copy", str(photos / "square/saved.jpg"), "square", str(photos / "square/2.png")),
    ]
    assert "stray.png" in run("check", photos, "--backbone", encoder).out
    assert "1 possibly wrong label, 2 copies" in run(*teach).out

    run("extract", photos, "--out", tmp_path / "rows.npz", "--backbone", encoder)
    assert run("check", tmp_path / "rows.npz", "--json").lines()[0] == lines[0] | {"path": "star/stray.png"}
    assert run("check", tmp_path / "model", "--json", "--examples", photos).lines()[0]["path"] == lines[0]["path"]
    shutil.rmtree(photos)
    digest = run("check", tmp_path / "model", "--json").lines()[0]["path"]
    assert digest == lines[0]["digest"]
    assert "wrong label" not in run("teach", "--from", teach[3], "--out", teach[3], "--remove", digest[:10]).out


def test_check_names_an_unreadable_file_and_takes_what_teach_refuses(run, shapes, encoder):
    write(shapes / "disc/torn.jpg", b"no picture")
    shutil.copy(shapes / "disc/0.png", shapes / "star/twin.png")
    outcome = run("check", shapes, "--backbone", encoder, "--json", status=2)
    assert "torn.jpg" in outcome.err
    assert [line["path"] for line in outcome.lines() if line["kind"] == "copy"] == [str(shapes / "star/twin.png")]


def test_a_file_without_labels_is_only_classified(run, shapes, model, encoder, tmp_path):
    run("extract", shapes, "--out", pile := tmp_path / "pile.npz", "--backbone", encoder)
    rows = FeatureSet.load(pile)
    replace(rows, labels=torch.zeros_like(rows.labels), classes=[""]).save(pile)
    for command in (("teach", pile, "--out", tmp_path / "new"), ("score", model, pile), ("check", pile)):
        assert "has no labels" in run(*command, status=2).err
    with pytest.raises(InputError, match="has no labels"):
        Classifier(None).teach(FeatureSet.load(pile))
    assert run("classify", model, pile, "--json").lines()[0]["path"] == f"{pile}:disc/0.png"
    assert "12 already taught" in run("suggest", model, pile).err


def test_removing_equals_never_having_taught(run, shapes, model, encoder, tmp_path):
    gone = (shapes / "disc/0.png").rename(tmp_path / "elsewhere.png")
    run("teach", shapes, "--out", tmp_path / "fresh", "--backbone", encoder)
    assert "Removed 1 example." in run("teach", "--from", model, "--out", model, "--remove", gone).out
    assert run("classify", model, gone, "--json").out == run("classify", tmp_path / "fresh", gone, "--json").out
    for wrong, named in ((gone, "not taught"), ("0" * 24, "no example"), ("missing.png", "neither")):
        assert named in run("teach", "--from", model, "--out", model, "--remove", wrong, status=2).err


def test_an_edit_does_not_excuse_other_losses(run, shapes, model, encoder, tmp_path):
    shutil.rmtree(shapes / "star")
    run("teach", shapes, "--out", small := tmp_path / "small", "--backbone", encoder)
    edits = ("--remove", shapes / "disc/0.png", "--rename", "disc=round")
    assert "4 of its examples, in star" in run("teach", "--from", small, "--out", model, *edits, status=2).err


@pytest.mark.parametrize(
    ("renames", "counts"),
    [
        (["disc=Disc"], {"Disc": 4, "square": 4, "star": 4}),
        (["disc = a=b"], {"a=b": 4, "square": 4, "star": 4}),
        (["disc=star"], {"square": 4, "star": 8}),
        (["disc=star", "star=disc", "square=star"], {"disc": 4, "star": 8}),
    ],
)
def test_renaming_and_merging(run, model, renames, counts):
    run("teach", "--from", model, "--out", model, *(f"--rename={text}" for text in renames))
    examples = Classifier.load(model).contents.examples
    assert dict(zip(examples.classes, examples.counts.tolist(), strict=True)) == counts


@pytest.mark.parametrize(
    ("text", "named"), [("disc", "OLD=NEW"), ("dish=a", "no class dish"), ("disc=", "a name"), ("disc=Star", "case")]
)
def test_a_wrong_rename_changes_nothing(run, model, text, named):
    before = (model / "model.json").read_text()
    assert named in run("teach", "--from", model, "--out", model, "--rename", text, status=2).err
    assert (model / "model.json").read_text() == before


def test_a_described_class_is_renamed_with_its_words(run, shapes, pair, tmp_path):
    Classifier(pair).teach(shapes).describe({"disc": "round", "ring": "hollow"}).save(model := tmp_path / "model")
    run("teach", "--from", model, "--out", model, "--rename", "ring=loop", "--rename", "disc=loop")
    assert Classifier.load(model).contents.descriptions == {"loop": "round hollow"}


def test_the_python_calls(shapes, encoder):
    x, y = blobs()
    y[3] = 4
    model = Classifier(None).teach(x, y)
    (finding,) = model.check()
    assert (finding.label, finding.suggested) == (4, 0)
    edited = model.remove(finding.digest).remove(x[:2]).rename({1: 2})
    fresh = Classifier(None).teach(x[[2, *range(4, 60)]], np.where(y == 1, 2, y)[[2, *range(4, 60)]])
    np.testing.assert_allclose(edited.predict_proba(x), fresh.predict_proba(x), atol=1e-6)

    files = sorted(shapes.glob("*/*.png"))
    model = Classifier(str(encoder)).teach(shapes)
    for given in (files[0], files[1].read_bytes(), [Image.open(files[2])], model.transform(files[3])):
        model.remove(given)
    assert model.classes_.tolist() == ["square", "star"]
    with pytest.raises(InputError, match="not taught"):
        model.remove([samples.picture(40)])
