"""The exported ONNX file, run by onnxruntime."""

import json
import sys
from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from fewforge import Classifier
from fewforge.backbones.onnx_resizing import resizing_graph
from fewforge.errors import InputError
from fewforge.media.images import Preprocess
from fewforge.model import onnx_export
from fewforge.model.predictor import Predictor
from tests import samples
from tests.backbones.test_torchvision import saved_network, small_networks  # noqa: F401

STEPS = [
    Preprocess((224, 224), 224, Image.Resampling.BICUBIC.value),
    Preprocess((37,), 32, Image.Resampling.BILINEAR.value),
    Preprocess((48, 61), 40, Image.Resampling.LANCZOS.value),
]
PICTURES = [np.asarray(samples.picture(number, "asked").resize((40 + 9 * number, 70))) for number in range(12)]


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setenv("FEWFORGE_PRECISION", "float32")


@cache
def resizer(steps):
    return onnxruntime.InferenceSession(resizing_graph(steps, "resized").SerializeToString())


def assert_answers_alike(file, model, pictures=PICTURES):
    session = onnxruntime.InferenceSession(file)
    assert [(one.name, one.shape) for one in session.get_inputs()] == [("image", ["height", "width", 3])]
    assert [one.name for one in session.get_outputs()] == ["probabilities", "familiar", "features"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes_.tolist()
    answers = [session.run(None, {"image": picture}) for picture in pictures]
    probabilities, familiar, features = map(np.stack, zip(*answers, strict=True))
    np.testing.assert_allclose(features, model.transform(pictures), atol=0.003 * np.abs(features).max())
    np.testing.assert_allclose(probabilities, model.predict_proba(pictures), atol=0.02)
    assert familiar.tolist() == model.is_familiar(pictures).tolist()
    return probabilities, familiar


@pytest.mark.parametrize("steps", STEPS, ids=["bicubic", "bilinear crop", "lanczos crop"])
@given(height=st.integers(1, 700), width=st.integers(1, 700))
@example(height=1, width=1)
@example(height=224, width=224)
@example(height=30_000, width=2)
@example(height=3, width=30_000)
@example(height=2000, width=1500)
def test_resizing_is_pillows_at_any_size(steps, height, width):
    noise = np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)
    gaps = np.abs(resizer(steps).run(None, {"image": noise})[0].astype(int) - steps(Image.fromarray(noise)))
    assert gaps.max() <= 2 and gaps.mean() < 0.1


def test_names_alone_export(tiny_siglip, tmp_path):
    model = Classifier(str(tiny_siglip)).describe({"red disc": "", "blue star": "", "猫": "green square"})
    model.export_onnx(tmp_path / "model.onnx")
    assert assert_answers_alike(tmp_path / "model.onnx", model)[0].std(0).max() > 0.01


@pytest.mark.parametrize(("method", "classes"), [("image-only", 3), ("base", 3), ("auto", 1)])
def test_the_papers_heads_and_a_lone_class_export_with_a_trained_encoder(method, classes, encoder, tmp_path):
    labels = [7 * (number % classes) for number in range(9)]
    taught = [np.asarray(samples.picture(label, number)) for number, label in enumerate(labels)]
    model = Classifier(str(encoder), method).teach(taught, labels)
    model.export_onnx(tmp_path / "model.onnx")
    assert set(assert_answers_alike(tmp_path / "model.onnx", model, PICTURES + taught)[1]) == {True, False}


def test_a_trace_that_holds_for_one_picture_only_is_refused(encoder, tmp_path, monkeypatch):
    model = Classifier(str(encoder)).teach(PICTURES[:2], ["a", "b"])
    logits = Predictor.logits
    monkeypatch.setattr(
        Predictor, "logits", lambda *given: 0 * logits(*given) + torch.tensor([0, given[1].sum().item()]) % 3
    )
    with pytest.raises(InputError, match="does not answer as the model does"):
        model.export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_points_to_a_bundle(run, tmp_path):
    Classifier(None).teach(np.eye(2), ["a", "b"]).save(tmp_path / "features only")
    saved_network("mvit_v1_b", tmp_path / "weights")
    Classifier(f"mvit_v1_b:{tmp_path / 'weights'}").teach(PICTURES[:2], ["a", "b"]).save(tmp_path / "video")
    for name, cause in (("features only", "no backbone"), ("video", "mvit_v1_b")):
        message = run("export", tmp_path / name, "--onnx", tmp_path / "model.onnx", status=2).err
        assert cause in message and "--bundle" in message and not (tmp_path / "model.onnx").exists()


def test_only_an_earlier_export_is_overwritten(run, tmp_path):
    Classifier(None).teach(np.eye(2), ["a", "b"]).save(tmp_path / "model")
    graph, file = resizing_graph(STEPS[0], "resized"), tmp_path / "file.onnx"
    for content in (b"my thesis", graph.SerializeToString()):
        assert "left alone" in run("export", tmp_path / "model", "--onnx", samples.write(file, content), status=2).err
    assert "no backbone" in run("export", tmp_path / "model", "--onnx", file, "--replace", status=2).err
    graph.producer_name = onnx_export.PRODUCER
    samples.write(file, graph.SerializeToString())
    assert "no backbone" in run("export", tmp_path / "model", "--onnx", file, status=2).err


@pytest.mark.parametrize("package", ["onnx", "onnxruntime", "onnxscript"])
def test_a_missing_extra_names_its_install_command(run, package, tmp_path, monkeypatch):
    Classifier(None).teach(np.eye(2), ["a", "b"]).save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, package, None)
    assert 'pip install ".[onnx]"' in run("export", tmp_path / "model", "--onnx", tmp_path / "x.onnx", status=2).err
    run("export", tmp_path / "model", "--bundle", tmp_path / "bundle")
