"""What a model makes of the forms in which examples come, and of examples that come again."""

import io
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from fewforge import Classifier
from fewforge.backbones import pieces
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, draw_images, kinds
from fewforge.model import lessons
from tests import samples
from tests.samples import encoded, write


def files_and_labels(folder):
    files = sorted(folder.glob("*/*.png"))
    return files, [file.parent.name for file in files]


def test_a_folder_paths_bytes_and_open_files_teach_the_same_model(shapes, encoder):
    files, labels = files_and_labels(shapes)
    expected = Classifier(str(encoder)).teach(shapes).predict_proba(files)
    streams = [io.BytesIO(file.read_bytes()) for file in files]
    for x in (files, [file.read_bytes() for file in files], streams):
        model = Classifier(str(encoder)).teach(x, labels)
        np.testing.assert_allclose(model.predict_proba(x), expected, atol=0.01)
    assert model.predict(streams[0]).tolist() == model.predict(files[0].read_bytes()).tolist() == ["disc"]


def test_a_clip_as_bytes(encoder, tmp_path):
    draw_clips(tmp_path, kinds(1), sources=1)
    clip, model = next(tmp_path.glob("*/*.mp4")), Classifier(str(encoder))
    torch.testing.assert_close(model.transform(clip.read_bytes()), model.transform(clip))


def test_a_file_that_is_taught_again_counts_once_under_its_new_label(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", (model := tmp_path / "model"), "--backbone", encoder)
    write(tmp_path / "again/disc/same.png", (shapes / "disc/0.png").read_bytes())
    write(tmp_path / "again/star/moved.png", (shapes / "disc/1.png").read_bytes())
    assert "disc to star" in run("teach", tmp_path / "again", "--from", model, "--out", model).err
    assert Classifier.load(model).contents.examples.counts.tolist() == [3, 4, 5]


def test_a_file_replaces_the_row_that_transform_made_of_it(shapes, encoder):
    (files, labels), model = files_and_labels(shapes), Classifier(str(encoder))
    model.teach(model.transform(files), labels).teach(files[:1], ["star"])
    assert model.contents.examples.counts.tolist() == [3, 4, 5]


def test_one_picture_under_two_labels_is_refused(encoder):
    with pytest.raises(InputError, match="0 and 2 are the same"):
        Classifier(str(encoder)).teach([samples.picture(0), samples.picture(1), samples.picture(0)], list("abc"))


def test_a_feature_file_or_bare_rows_teach_the_same_model_as_the_folder(run, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(lessons, "MOST_EXAMPLES_WITH_COPIES", 0)
    draw_images(folder := tmp_path / "shapes", kinds(3), each=3)
    for caption in folder.glob(f"{kinds(3)[0].name}/*.txt"):
        caption.unlink()
    write(folder / kinds(3)[0].name / "description.txt", "a red star")
    run("extract", folder, "--out", tmp_path / "rows.npz", "--backbone", pair, "--text-encoder=hashed")
    run("teach", tmp_path / "rows.npz", "--out", tmp_path / "from-file")
    run("teach", folder, "--out", tmp_path / "from-folder", "--backbone", pair)
    from_file, from_folder = (Classifier.load(tmp_path / name) for name in ("from-file", "from-folder"))
    files, labels = files_and_labels(folder)
    np.testing.assert_allclose(from_file.predict_proba(files), from_folder.predict_proba(files), atol=1e-4)
    assert from_file.contents.predictor.names.vectors.any(1).all() and from_file.contents.descriptions

    from_rows, from_paths = (
        Classifier(pair).teach(from_file.transform(files), labels),
        Classifier(pair).teach(files, labels),
    )
    torch.testing.assert_close(from_rows._predictor().names.vectors, from_paths._predictor().names.vectors)
    heads = [model.contents.predictor.head.scores(from_file.transform(files)) for model in (from_rows, from_paths)]
    assert heads[0].argmax(1).tolist() == heads[1].argmax(1).tolist()


def test_a_model_encodes_clips_with_the_frames_of_its_feature_file(run, tiny_dino, tmp_path):
    draw_clips(tmp_path / "clips", kinds(2), sources=1)
    for frames in (2, 4):
        run(
            "extract",
            tmp_path / "clips",
            "--out",
            tmp_path / f"{frames}.npz",
            "--backbone",
            tiny_dino,
            "--frames",
            frames,
        )
    run("teach", tmp_path / "2.npz", "--out", tmp_path / "model")
    features = Classifier.load(tmp_path / "model").transform(sorted(tmp_path.glob("clips/*/*.mp4")))
    torch.testing.assert_close(features, FeatureSet.load(tmp_path / "2.npz").features, atol=0.02, rtol=0)
    assert "--frames" in run("classify", tmp_path / "model", tmp_path / "4.npz", status=2).err


def test_a_model_from_a_trained_encoders_feature_file_carries_it_and_the_frames(run, shapes, encoder, tmp_path):
    run("extract", shapes, "--out", tmp_path / "rows.npz", "--backbone", encoder, "--frames=2")
    run("teach", tmp_path / "rows.npz", "--out", tmp_path / "at-once", "--backbone", encoder)
    run("teach", tmp_path / "rows.npz", "--out", tmp_path / "later")
    run("teach", "--from", tmp_path / "later", "--out", tmp_path / "later", "--backbone", encoder)
    for model in (tmp_path / "at-once", tmp_path / "later"):
        assert any(model.glob("backbone-0.*")) and Classifier.load(model).network.frames == 2
        assert run("score", model, shapes, "--json").json()["accuracy"] == 100


def test_only_teach_makes_copies_and_only_of_few_pictures(run, shapes, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))  # Other tests have encoded the same pictures.
    decoded, read_image = [], pieces.read_image
    monkeypatch.setattr(pieces, "read_image", lambda *arguments: decoded.append(1) or read_image(*arguments))
    run("extract", shapes, "--out", tmp_path / "rows.npz", "--backbone", encoder)
    assert len(decoded) == 12
    run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder)
    assert len(decoded) == 12 + 36
    run("classify", tmp_path / "model", shapes)
    assert len(decoded) <= 12 + 36 + 12
    model = Classifier.load(tmp_path / "model")
    mirrored = [Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT) for file in shapes.glob("*/*.png")]
    assert torch.cdist(model.transform(mirrored), model.contents.examples.copies[:, 0]).argmin(1).unique().numel() == 12
    monkeypatch.setattr(lessons, "MOST_EXAMPLES_WITH_COPIES", 12)
    assert model.teach([samples.picture(5)], ["other"]).contents.examples.copies is None


def test_spellings_of_one_name_are_one_class_and_case_alone_is_refused():
    composed, decomposed = "café", unicodedata.normalize("NFD", "café")
    model = (
        Classifier(None).teach(np.eye(5), ["cat", "cat ", composed, decomposed, "A"]).teach([[1, 1, 0, 0, 0]], ["a"])
    )
    assert len(model.classes_) == 4 and model.forget([composed, " cat"]).classes_.tolist() == ["A", "a"]
    with pytest.raises(InputError, match="'cat' and 'Cat' differ only in case"):
        Classifier(None).teach(np.eye(2), ["Cat", "cat"])


def test_decomposed_accents_in_a_feature_file_can_be_forgotten(run, tmp_path):
    np.savez(tmp_path / "rows.npz", features=np.eye(4), labels=["a", "b", "é", unicodedata.normalize("NFD", "é")])
    assert "3 classes" in run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model").out
    run("teach", "--from", tmp_path / "model", "--out", tmp_path / "model", "--forget", "é")
    assert Classifier.load(tmp_path / "model").classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize(("value", "cause"), [(0, "all zero"), (1, "the same features"), (1e19, "as large as 1e+19")])
def test_degenerate_features_are_refused_by_their_cause(run, tmp_path, value, cause):
    np.savez(tmp_path / "rows.npz", features=np.full((6, 20), value, np.float32), labels=list("aaabbb"))
    assert cause in run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model", status=2).err


@pytest.mark.parametrize("size", [1e-9, 1e12])
@pytest.mark.parametrize("width", [3, 20])
def test_the_scale_of_features_does_not_matter(size, width):
    x, labels = np.random.default_rng(0).normal(size=(12, width)), np.arange(12) % 3
    expected = Classifier(None).teach(x, labels).predict(x)
    assert Classifier(None).teach(size * x, labels).predict(size * x).tolist() == expected.tolist()


def test_pictures_that_all_decode_alike_are_named_as_such(run, encoder, tmp_path):
    for number in range(6):
        write(
            tmp_path / "blank" / "ab"[number % 2] / f"{number}.png", encoded(Image.new("RGB", (40 + number, 40)), "PNG")
        )
    assert (
        "same picture" in run("teach", tmp_path / "blank", "--out", tmp_path / "m", "--backbone", encoder, status=2).err
    )


@pytest.mark.parametrize(("key", "meant"), [("is_novel", "novel"), ("Group", "groups"), ("text", "text_features")])
def test_a_misnamed_array_in_a_feature_file_is_refused(run, tmp_path, key, meant):
    arrays = {"features": np.eye(4), "labels": list("aabb"), "notes": [1]}
    np.savez(tmp_path / "rows.npz", **arrays, **{key: [0, 0, 1, 1]})
    assert f"Name it `{meant}`" in run("evaluate", tmp_path / "rows.npz", status=2).err
    np.savez(tmp_path / "rows.npz", **arrays)
    assert len(FeatureSet.load(tmp_path / "rows.npz")) == 4


def test_one_class_keeps_its_own_kind_and_refuses_another():
    rng = np.random.default_rng(0)
    shared, own, other = 5 * rng.normal(size=64), *rng.normal(size=(2, 64))
    good, bad = (shared + centre + 0.5 * rng.normal(size=(200, 64)) for centre in (own, other))
    model = Classifier(None).teach(good[:10], ["good"] * 10)
    assert model.is_familiar(good[10:]).mean() > 0.8 and not model.is_familiar(bad).any()


def test_score_says_how_many_files_were_taught(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder)
    write(shapes / "disc/new.png", encoded(samples.picture(0, 9), "PNG"))
    outcome = run("score", tmp_path / "model", shapes, "--json")
    assert outcome.json()["taught"] == 12 and "12 of these 13 were taught" in outcome.err


def test_numbers_match_classes_that_became_text(run, tmp_path, caplog):
    np.savez(tmp_path / "rows.npz", features=np.eye(3), labels=[0, 1, 10])
    run("teach", tmp_path / "rows.npz", "--out", tmp_path / "model")
    model = Classifier.load(tmp_path / "model")
    assert model.score(np.eye(3), [0, 1, 10]) == 1
    assert model.score(np.eye(3), [0, 1, 77]) == pytest.approx(2 / 3) and "no class 77" in caplog.text


def test_base_classes_alone_can_be_saved_and_taught_later(tmp_path):
    data = samples.captioned_features(classes=10)
    x, labels = data.features, data.labels
    model = Classifier(None).learn_base(x[48:], labels[48:], keep_classes=False)
    model.save(tmp_path)
    later, now = (each.teach(x[:48:12], labels[:48:12]) for each in (Classifier.load(tmp_path), model))
    np.testing.assert_allclose(later.predict_proba(x), now.predict_proba(x), atol=1e-4)
