"""Which default backbone a model gets."""

import shutil

import numpy as np
import pytest

from fewforge import Classifier, backbones
from fewforge.backbones import Backbone
from fewforge.errors import InputError
from fewforge.features import FeatureSet, widths_of
from tests.media.drawing import texture

pytestmark = pytest.mark.usefixtures("small_defaults")


def backbone_of(model):
    return (model if isinstance(model, Classifier) else Classifier.load(model)).contents.encoders.backbone


def add_stills(folder, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        texture(50 + number + 10 * len(folder.name), 64).save(folder / f"{number}.png")


def test_clips_get_the_video_default_and_a_named_backbone_stays(run, actions, shapes, pair, tiny_video, tmp_path):
    assert "default for video" in run("teach", actions, "--out", tmp_path / "a").out
    run("teach", actions, "--out", tmp_path / "b", "--backbone", pair)
    run("teach", shapes, "--out", tmp_path / "c")
    run("teach", actions, "--from", tmp_path / "c", "--out", tmp_path / "c")
    assert "nothing moves" in run("teach", shapes, "--from", tmp_path / "a", "--out", tmp_path / "a").err
    assert [backbone_of(tmp_path / name) for name in "abc"] == [tiny_video, pair, pair]


def test_in_python(actions, shapes, pair, tiny_video):
    model = Classifier().teach(actions)
    assert backbone_of(model) == tiny_video and model.get_params()["backbone"] == "auto"
    assert backbone_of(model.fit(shapes)) == pair
    assert backbone_of(Classifier(pair).teach(actions)) == pair
    late = Classifier()
    assert not late.contents.classes and backbone_of(late.set_params(backbone=pair).teach(actions)) == pair
    files = sorted(actions.glob("*/*"))
    from_bytes = Classifier().teach([file.read_bytes() for file in files], [file.parent.name for file in files])
    assert backbone_of(from_bytes) == tiny_video


def test_rows_of_clips_teach_a_model_that_reads_clips(actions, tiny_video, monkeypatch):
    files = sorted(actions.glob("*/*"))
    rows, labels = Classifier().transform(files), [file.parent.name for file in files]
    assert rows.shape[1] == sum(widths_of(Backbone(tiny_video).views))
    monkeypatch.setattr(backbones, "DEFAULT_VIDEO_WIDTHS", (rows.shape[1], 0))
    assert Classifier().teach(rows, labels).predict(files).tolist() == labels


def test_other_rows_open_no_default(monkeypatch):
    monkeypatch.setattr(backbones, "DEFAULT_VIDEO_BACKBONE", "nobody/nothing")
    monkeypatch.setattr(backbones, "fetch", None)
    assert Classifier("nobody/nothing").teach(np.eye(2), ["a", "b"]).predict(np.eye(2)).tolist() == ["a", "b"]


def test_a_model_of_names_chooses_with_its_first_examples(run, actions, pair, tiny_video, tmp_path):
    run("teach", "--classes", "up,left,bird", "--out", tmp_path / "names")
    run("teach", actions, "--from", tmp_path / "names", "--out", tmp_path / "a")
    run("teach", actions, "--from", tmp_path / "names", "--out", tmp_path / "b", "--backbone", pair)
    assert [backbone_of(tmp_path / name) for name in "ab"] == [tiny_video, pair]
    model = Classifier.load(tmp_path / "a")
    assert model.predict_proba(actions / "up/0.mp4").shape == (1, 3)
    assert model._predictor().names_threshold == pytest.approx(0.185) and model._predictor().names_scale > 70


def test_the_examples_choose_for_the_base_classes_too(run, actions, shapes, pair, tiny_video, tmp_path):
    run("teach", actions, "--base", shapes, "--out", tmp_path / "a")
    run("teach", actions, "--base", shapes, "--keep-base", "--out", tmp_path / "b")
    assert [backbone_of(tmp_path / name) for name in "ab"] == [tiny_video, pair]


@pytest.mark.parametrize(
    ("folder", "count", "is_video", "said"),
    [("up", 2, True, "Most are clips"), ("lamp", 2, False, "these classes: lamp"), ("up", 6, False, "at most half")],
)
def test_a_mixed_folder_says_what_it_did(folder, count, is_video, said, run, actions, pair, tiny_video, tmp_path):
    mixed = shutil.copytree(actions, tmp_path / "mixed")
    add_stills(mixed / folder, count)
    assert run("teach", mixed, "--out", tmp_path / "model").err.count(said) == 1
    assert backbone_of(tmp_path / "model") == (tiny_video if is_video else pair)
    assert len(run("classify", tmp_path / "model", mixed, "--json").lines()) == 6 + count


def test_extract_and_check_choose_alike(run, actions, pair, tiny_video, tmp_path, monkeypatch):
    cases = [([actions], tiny_video), ([actions / "up"], tiny_video), ([actions, "--frames", 2], pair)]
    for number, (words, name) in enumerate(cases):
        run("extract", *words, "--out", tmp_path / f"{number}.npz")
        assert FeatureSet.load(tmp_path / f"{number}.npz").backbone == name
    assert FeatureSet.load(tmp_path / "2.npz").recipe["frames"] == 2
    assert backbone_of(Classifier().teach(tmp_path / "0.npz")) == tiny_video
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", None)
    assert "Checked 6 files" in run("check", actions).err


def test_rows_that_are_marked_for_testing_are_not_taught():
    rows = FeatureSet.from_arrays(np.eye(4), list("aabb"), test=[0, 1, 0, 0])
    assert Classifier(None).teach(rows).contents.examples.counts.tolist() == [1, 2]
    with pytest.raises(InputError, match="never taught"):
        Classifier(None).teach(FeatureSet.from_arrays(np.eye(2), list("ab"), test=[1, 1]))
