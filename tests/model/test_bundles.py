"""Bundles work with no connection, an empty hub cache and none of the folders that they came from."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from fewforge import Classifier, backbones
from fewforge.backbones import Backbone
from fewforge.backbones.base import Encoder
from fewforge.backbones.hub import fetch
from fewforge.features import FeatureSet
from fewforge.media.images import Preprocess
from tests import samples
from tests.backbones.test_hub import COMMIT, NAME, hub, serve_text_model  # noqa: F401
from tests.backbones.test_timm import saved as saved_timm
from tests.backbones.test_torchvision import saved_network, small_networks  # noqa: F401
from tests.model.test_stored_formats import STORED, named_model
from tests.samples import encoded, write

PICTURES = [samples.picture(number) for number in range(3)]
KILLED_BEFORE_THE_MANIFEST = """
import os, signal, sys, cli
from fewforge.model import store

store.write_json = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cli.main(sys.argv[1:])
"""


@pytest.fixture
def ship(run, tmp_path, monkeypatch):
    """Export a model, and unpack its zip file on a machine that has nothing else."""

    def ship_model(model, *sources):
        run("export", model, "--bundle", tmp_path / "bundle")
        assert not any(path.is_symlink() for path in (tmp_path / "bundle").rglob("*"))
        assert str(tmp_path) not in (tmp_path / "bundle/model.json").read_text()
        archive = shutil.make_archive(tmp_path / "bundle", "zip", tmp_path / "bundle")
        shutil.unpack_archive(archive, unpacked := tmp_path / "far c++ away/bundle")
        for folder in (tmp_path / "bundle", *sources):
            shutil.rmtree(folder)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
        monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "no features"))
        return unpacked

    return ship_model


@pytest.fixture
def from_the_hub(hub, run, shapes, tiny_siglip, tmp_path):  # noqa: F811
    shutil.copytree(tiny_siglip, hub.folder)
    for name in ("README.md", "LICENSE.txt", "pytorch_model.bin"):
        write(hub.folder / name, name)
    run("teach", shapes, "--backbone", NAME, "--out", tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def more(tmp_path):
    write(tmp_path / "more/ring/a.png", encoded(samples.picture(40), "PNG"))
    write(tmp_path / "more/ring/a.txt", "a red ring")
    (tmp_path / "more/green square").mkdir()
    return tmp_path / "more"


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_hub_model_answers_and_learns_without_the_hub(from_the_hub, hub, ship, run, shapes, more, tmp_path):  # noqa: F811
    expected = run("classify", from_the_hub, shapes, "--json").out
    run("extract", shapes, "--backbone", NAME, "--out", tmp_path / "rows.npz")
    bundle = ship(from_the_hub)
    hub.requests.clear()
    names = {path.name for path in bundle.glob("networks/*/*")}
    assert {"README.md", "LICENSE.txt", "tokenizer.json"} <= names and "pytorch_model.bin" not in names
    assert run("classify", bundle, shapes, "--json").out == expected
    assert len(run("classify", bundle, tmp_path / "rows.npz", "--json").lines()) == 12

    run("teach", more, "--from", bundle, "--out", tmp_path / "other")
    networks = files_of(bundle / "networks")
    run("teach", more, "--from", bundle, "--out", bundle)
    assert files_of(bundle / "networks") == files_of(tmp_path / "other/networks") == networks
    expected = run("classify", bundle, more, "--json").out
    shutil.rmtree(bundle)
    assert run("classify", tmp_path / "other", more, "--json").out == expected and '"ring"' in expected
    facts = run("info", tmp_path / "other", "--json").json()
    assert facts["bundle"] and [(one["name"], one["revision"]) for one in facts["networks"]] == [(NAME, COMMIT)]
    assert "green square" in facts["classes"] and not hub.requests


def test_a_bundle_refuses_features_of_another_network(from_the_hub, ship, run, shapes, tiny_dino, tmp_path):
    run("extract", shapes, "--backbone", tiny_dino, "--out", tmp_path / "dino.npz")
    rows = FeatureSet.load(tmp_path / "dino.npz")
    replace(rows, recipe=None, backbone="other/network").save(tmp_path / "named.npz")
    bundle = ship(from_the_hub)
    for file in ("dino.npz", "named.npz"):
        assert "Extract them again" in run("classify", bundle, tmp_path / file, status=2).err


def test_saving_over_a_bundle_leaves_a_bundle(from_the_hub, run, shapes, encoder, tmp_path):
    run("export", from_the_hub, "--bundle", from_the_hub)
    networks = files_of(from_the_hub / "networks")
    for backbone in (encoder, NAME):
        run("teach", shapes, "--backbone", backbone, "--out", from_the_hub, "--replace")
        assert files_of(from_the_hub / "networks") == networks
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert Path(Classifier.load(from_the_hub).network.name).is_relative_to(from_the_hub)


def test_a_trained_encoder_goes_with_the_text_encoder_of_its_captions(hub, ship, run, pictures, encoder, tmp_path):  # noqa: F811
    serve_text_model(hub)
    run("extract", pictures, "--backbone", encoder, "--text-encoder", NAME, "--out", tmp_path / "base.npz")
    Classifier(str(encoder)).learn_base(tmp_path / "base.npz").save(tmp_path / "model")
    lesson = PICTURES[:1], ["new"], ["a red bird"]
    expected = Classifier.load(tmp_path / "model").teach(*lesson)
    shipped = Classifier.load(ship(tmp_path / "model")).teach(*lesson)
    assert shipped.contents.examples.text.any()
    np.testing.assert_allclose(shipped.predict_proba(PICTURES), expected.predict_proba(PICTURES), atol=1e-5)


def test_timm_and_torchvision_networks_go_without_the_users_other_files(ship, tmp_path, monkeypatch):
    home = tmp_path / "home"
    saved_timm(home / "timm", "test_resnet")
    write(home / "timm/private notes.txt", "secret")
    saved_network("mvit_v1_b", home / "own.pth")
    downloaded = home / "torch/hub/checkpoints" / Backbone("mvit_v2_s").encoders[0].revision
    downloaded.parent.mkdir(parents=True)
    saved_network("mvit_v2_s", downloaded)
    monkeypatch.setenv("TORCH_HOME", str(home / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    model = Classifier(f"{home / 'timm'}+mvit_v1_b:{home / 'own.pth'}+mvit_v2_s").teach(PICTURES, [0, 1, 2])
    model.save(tmp_path / "model")
    bundle = ship(tmp_path / "model", home)
    assert len(list(bundle.glob("networks/*"))) == 3 and not list(bundle.rglob("private*"))
    assert torch.equal(Classifier.load(bundle).transform(PICTURES), model.transform(PICTURES))


def test_an_encoder_without_weights_and_a_network_without_its_tokenizer(ship, tiny_siglip, tmp_path, monkeypatch):
    class Colours(Encoder):
        name, revision, preprocess = "plain/colours", "1", Preprocess((8, 8), 8)

        def load(self):
            return lambda pixels: pixels.mean((2, 3))

    opened = backbones.open_encoder
    monkeypatch.setattr(
        backbones, "open_encoder", lambda *named: Colours() if "plain/colours" in named else opened(*named)
    )
    bare = shutil.copytree(tiny_siglip, tmp_path / "siglip", ignore=shutil.ignore_patterns("token*"))
    Classifier(f"{bare}+plain/colours").teach(PICTURES, [0, 1, 2]).save(tmp_path / "model")
    assert Classifier.load(ship(tmp_path / "model", bare)).predict(PICTURES).tolist() == [0, 1, 2]


def test_a_version_1_model_with_networks(ship, tiny_dino, tiny_siglip, tmp_path):
    networks = [shutil.copytree(folder, tmp_path / folder.name) for folder in (tiny_dino, tiny_siglip)]
    model = named_model(tmp_path / "model", *networks)
    expected, before = Classifier.load(model).predict_proba(PICTURES), files_of(model)
    shipped = Classifier.load(ship(model, *networks))
    np.testing.assert_allclose(shipped.predict_proba(PICTURES), expected, atol=1e-5)
    assert "new" in shipped.teach(PICTURES[2:], ["new"]).predict(PICTURES) and files_of(model) == before


def test_a_version_1_model_with_generators_and_no_backbone(ship):
    features = FeatureSet.load(STORED / "features.npz").features
    shipped = Classifier.load(ship(STORED / "multimodal-model"))
    assert (
        list(shipped.contents.generators)
        == json.loads((STORED / "multimodal-model/model.json").read_text())["generators"]
    )
    np.testing.assert_allclose(
        shipped.predict_proba(features), Classifier.load(STORED / "multimodal-model").predict_proba(features)
    )


def test_nothing_of_the_users_is_overwritten(run, tmp_path):
    Classifier(None).teach(np.eye(2), ["a", "b"]).save(tmp_path / "model")
    Classifier(None).teach(1 - np.eye(3), ["x", "y", "z"]).save(tmp_path / "other model")
    write(tmp_path / "folder/networks/mine/weights", "mine")
    write(tmp_path / "file", "mine")
    before = files_of(tmp_path)
    for name, cause in (("folder", "left alone"), ("file", "left alone"), ("other model", "would lose")):
        assert cause in run("export", tmp_path / "model", "--bundle", tmp_path / name, status=2).err
    assert files_of(tmp_path) == before
    run("export", tmp_path / "model", "--bundle", tmp_path / "other model", "--replace")
    assert Classifier.load(tmp_path / "other model").classes_.tolist() == ["a", "b"]


def test_a_kill_leaves_no_half_bundle(run, tiny_dino, tmp_path):
    Classifier(str(tiny_dino)).teach(PICTURES, [0, 1, 2]).save(tmp_path / "model")
    words = ["export", tmp_path / "model", "--bundle", tmp_path / "out/bundle"]
    killed = subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_MANIFEST, *words], cwd=samples.ROOT)
    assert killed.returncode == -signal.SIGKILL and not (tmp_path / "out/bundle").exists()
    # What a kill leaves in a folder that was there already is no obstacle either.
    stopped = shutil.copytree(next(tmp_path.glob("out/.*/bundle")), tmp_path / "stopped")
    assert "not a fewforge model" in run("info", stopped, status=2).err
    run("export", tmp_path / "model", "--bundle", stopped)
    run(*words)
    assert os.listdir(tmp_path / "out") == ["bundle"]  # noqa: PTH208
    for bundle in (stopped, tmp_path / "out/bundle"):
        assert Classifier.load(bundle).predict(PICTURES).tolist() == [0, 1, 2]


def test_a_damaged_copy_is_noticed_and_another_export_mends_it(run, shapes, tiny_dino, tmp_path):
    run("teach", shapes, "--backbone", tiny_dino, "--out", tmp_path / "model")
    run("export", tmp_path / "model", "--bundle", bundle := tmp_path / "bundle")
    weights = next(bundle.glob("networks/*/model.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "has changed" in run("classify", bundle, shapes, status=2).err
    run("export", tmp_path / "model", "--bundle", bundle)
    assert Classifier.load(bundle).network.encoders[0].revision == fetch(str(tiny_dino)).revision
