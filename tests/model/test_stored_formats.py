"""Files of format version 1, made from the demo's synthetic data. Every later release must open them as they are."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fewforge import Classifier
from fewforge.features import FeatureSet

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
    np.testing.assert_allclose(probabilities, EXPECTED[name], atol=0.15 if name == "auto-model" else 1e-3)  # A refit.
    assert (
        "new" in model.teach(-features[:2], ["new"] * 2).classes_
        and model.predict_proba(features).shape[1] == len(EXPECTED[name][0]) + 1
    )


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
