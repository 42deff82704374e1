"""Files of format version 1, made from the demo's synthetic data. Every later release must open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fewforge import Classifier
from fewforge.backbones.hub import fetch
from fewforge.features import FeatureSet
from tests import samples

STORED = Path(__file__).parents[1] / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_feature_file():
    rows = FeatureSet.load(STORED / "features.npz")
    assert (rows.fingerprint, rows.ids[0], rows.text_encoder) == (
        EXPECTED["fingerprint"],
        EXPECTED["first id"],
        "hashed",
    )


@pytest.mark.parametrize("name", ["model", "auto-model", "multimodal-model"])
def test_a_model_answers_as_it_did_and_can_still_learn(name):
    model, features = Classifier.load(STORED / name), FeatureSet.load(STORED / "features.npz").features
    probabilities = model.predict_proba(features[::20])
    assert probabilities.argmax(1).tolist() == np.argmax(EXPECTED[name], 1).tolist()
    if name != "auto-model":  # The migration fits `auto` anew, which moves its probabilities.
        np.testing.assert_allclose(probabilities, EXPECTED[name], atol=1e-3)
    assert (
        "new" in model.teach(-features[:2], ["new"] * 2).classes_
        and model.predict_proba(features).shape[1] == len(EXPECTED[name][0]) + 1
    )


@pytest.mark.parametrize("name", ["model", "auto-model", "multimodal-model"])
def test_a_model_keeps_all_its_parts_when_it_is_saved_again(name, tmp_path):
    manifest = json.loads((STORED / name / "model.json").read_text())
    Classifier.load(STORED / name).save(tmp_path)
    contents = Classifier.load(tmp_path).contents
    assert list(contents.generators) == manifest["generators"] and sorted(contents.classes) == manifest["classes"]
    for part, rows in (("examples", contents.examples), ("base", contents.base)):
        stored = load_file(next((STORED / name).glob(f"{part}.*")))
        for key in stored.keys() & {"features", "labels", "text"}:
            torch.testing.assert_close(getattr(rows, key), stored[key], atol=0, rtol=0)


def named_model(folder, tiny_dino, tiny_siglip):
    """Its two tiny networks stood in folders, so this puts today's in their place."""
    shutil.copytree(STORED / "named-model", folder)
    text = (folder / "model.json").read_text()
    for word, network in (("DINO", tiny_dino), ("SIGLIP", tiny_siglip)):
        text = text.replace(f"{word}_FOLDER", str(network)).replace(f"{word}_REVISION", fetch(str(network)).revision)
    (folder / "model.json").write_text(text)
    return folder


def test_a_model_with_networks_keeps_its_recipe_and_its_words(tiny_dino, tiny_siglip, tmp_path):
    folder = named_model(tmp_path / "model", tiny_dino, tiny_siglip)
    text = (folder / "model.json").read_text()
    model, pictures = Classifier.load(folder), [samples.picture(number) for number in range(3)]
    assert model.network.describe() == json.loads(text)["networks"] | {"inner_layers": False}
    assert model.transform(pictures).shape == (3, json.loads(text)["width"])
    model.teach(pictures[2:], ["new"]).save(folder)
    model = Classifier.load(folder)
    assert model.classes_.tolist() == ["blue disc", "new", "red star", "unseen"] and model.predict(pictures[2]) == [
        "new"
    ]
    assert model.contents.descriptions == {"unseen": "a green square"} and len(model.contents.examples) == 5


def test_the_checkpoint_scores_as_it_did_and_trains_on(run, tmp_path):
    shutil.copyfile(STORED / "cptn.ckpt", tmp_path / "cptn.ckpt")
    config = [
        "--config",
        STORED / "cptn.yaml",
        "--data.path",
        STORED / "features.npz",
        "--out",
        tmp_path,
        "--ckpt_path",
        tmp_path / "cptn.ckpt",
    ]
    run("predict", *config)
    np.testing.assert_allclose(
        FeatureSet.load(tmp_path / "cptn/predictions.npz").features[0], EXPECTED["cptn"], atol=1e-4
    )
    assert "epoch 3 of 3" in run("fit", *config, "--trainer.max_epochs=3").err
