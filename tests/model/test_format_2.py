"""Files of format version 2, which `tests/write_format_2.py` made. Every later release must open them as they are."""

import json

import numpy as np
import pytest

from fewforge import Classifier
from fewforge.features import FeatureSet
from fewforge.utils.storage import load_network
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.contrastive import ContrastiveGeneration
from lightning_modules.cptn import CPTN
from lightning_modules.protogan import ProtoGAN
from lightning_modules.tcgan import TcGAN
from tests import samples
from tests.write_format_2 import MODELS, STAGES, STORED, sizes_of

EXPECTED = json.loads((STORED / "expected.json").read_text())
MODULES = (TcGAN, ContrastiveGeneration, CPTN, ProtoGAN, FewShotClassifier)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did_and_can_still_learn(name, tmp_path):
    rows = FeatureSet.load(STORED / MODELS[name])
    assert rows.fingerprint == EXPECTED[MODELS[name]]
    Classifier.load(STORED / name).save(tmp_path)
    for model in (Classifier.load(STORED / name), Classifier.load(tmp_path)):
        np.testing.assert_allclose(model.predict_proba(rows.features[::7]), EXPECTED[name], atol=1e-3)
    assert "new" in model.teach(-rows.features[:2], ["new"] * 2).classes_
    assert model.predict_proba(rows.features).shape[1] == len(EXPECTED[name][0]) + 1


def test_the_bundle_makes_the_features_that_it_did(monkeypatch):
    monkeypatch.setenv("FEWFORGE_PRECISION", "float32")
    probabilities = Classifier.load(STORED / "bundle").predict_proba([samples.picture(1)])
    np.testing.assert_allclose(probabilities, EXPECTED["pictures"], atol=0.01)


@pytest.mark.parametrize(("stage", "module"), list(zip(STAGES, MODULES, strict=True)))
def test_a_checkpoint_opens_whole(stage, module):
    weights = module.load_from_checkpoint(STORED / stage / "last.ckpt", map_location="cpu").state_dict()
    assert sizes_of(weights) == pytest.approx(EXPECTED[f"{stage}/last.ckpt"], rel=1e-4)


@pytest.mark.parametrize("file", [name for name in EXPECTED if name.endswith(".safetensors")])
def test_a_network_opens_whole(file):
    assert sizes_of(load_network(STORED / file).state_dict()) == pytest.approx(EXPECTED[file], rel=1e-4)
