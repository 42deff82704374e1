import shutil
import tomllib

import numpy as np
import pytest

from fewforge import Classifier, backbones
from fewforge.utils.files import file_digest
from tests import samples
from tests.model.test_stored_formats import STORED, named_model


@pytest.fixture
def without_networks(monkeypatch):
    return lambda: monkeypatch.setattr(backbones, "open_encoder", lambda *_: pytest.fail("A network was opened."))


def test_a_model_says_what_it_holds_and_what_made_it(
    run, shapes, pictures, encoder, tiny_siglip, tmp_path, without_networks
):
    base = shutil.copytree(pictures, tmp_path / "base", ignore=shutil.ignore_patterns("*.txt"))
    words = ["teach", shapes, "--base", base, "--backbone", f"{encoder}+{tiny_siglip}", "--out", tmp_path / "model"]
    run(*words)
    model = Classifier.load(tmp_path / "model").describe({"ring\x1b": "a green ring"})
    model.save(tmp_path / "model")
    without_networks()

    facts = run("info", tmp_path / "model", "--json").json()
    assert facts["counts"] == {"disc": 4, "ring\x1b": 0, "square": 4, "star": 4} and "digests" not in facts
    assert facts["descriptions"] == {"ring\x1b": "a green ring"} and facts["estimate"] == model.estimate().summary()
    assert list(facts["base_classes"].values()) == [8] * 10 and not facts["keep_base"] and not facts["bundle"]
    assert [one["revision"] for one in facts["networks"]] == [one.revision for one in model.network.encoders]
    assert [one["width"] for one in facts["views"]] == [view.width for view in model.network.views]
    project = tomllib.loads((samples.ROOT / "pyproject.toml").read_text())["project"]
    assert (facts["format_version"], facts["versions"]["fewforge"]) == (2, project["version"])

    text = run("info", tmp_path / "model", "--digests").out
    assert f"{file_digest(shapes / 'star/2.png')}  star\n" in text and "ring\\x1b: a green ring" in text
    assert f"{facts['estimate']['balanced_accuracy']}% balanced" in text


@pytest.mark.parametrize("name", ["model", "auto-model", "multimodal-model", "named-model"])
def test_a_version_1_model_needs_no_network_either(run, name, tiny_dino, tiny_siglip, tmp_path, without_networks):
    folder = named_model(tmp_path / name, tiny_dino, tiny_siglip) if name == "named-model" else STORED / name
    model = Classifier.load(folder)
    without_networks()
    facts = run("info", folder, "--json").json()
    assert (facts["format_version"], facts["method"], facts["estimate"]) == (1, model.method, None)
    assert facts["classes"] == model.classes_.tolist() and facts["generators"] == list(model.contents.generators)
    assert len(facts["networks"]) == 2 * (name == "named-model") and "version 1" in run("info", folder).out


def test_feature_files(run, shapes, encoder, captioned_features, tmp_path):
    facts = run("info", captioned_features, "--json").json()
    assert (facts["rows"], facts["width"], facts["captions"], len(facts["novel_classes"])) == (960, 32, 2880, 10)
    run("extract", shapes, "--unlabelled", "--backbone", encoder, "--out", tmp_path / "pile.npz")
    text = run("info", tmp_path / "pile.npz", "--digests").out
    assert "unlabelled" in text and f"{file_digest(shapes / 'star/2.png')}  star/2.png\n" in text
    np.savez(tmp_path / "bare.npz", features=np.eye(3), labels=[0, 0, 7])
    assert run("info", tmp_path / "bare.npz", "--json").json()["counts"] == {"0": 2, "7": 1}
    assert "not recorded" in run("info", tmp_path / "bare.npz").out


def test_anything_else_is_named(run, shapes):
    assert "not a fewforge model" in run("info", shapes, status=2).err
    assert "not a readable feature file" in run("info", shapes / "disc/0.png", status=2).err
