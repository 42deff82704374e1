import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.utils import devices
from tests import samples

CONFLICTS = {
    "check_transformers_unfitted": "`transform` depends on the backbone alone, so it needs no fit.",
    "check_fit2d_predict1d": "An array of one dimension is one row of features.",
    "check_fit_idempotent": "`transform` returns a tensor, whose dtype NumPy cannot read.",
    "check_methods_subset_invariance": "Probabilities are computed in float32, and the check asks for 1e-7.",
}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    results = check_estimator(Classifier(None), expected_failed_checks=CONFLICTS)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_what_the_conflicting_checks_are_about_still_holds():
    x, y = np.random.default_rng(0).uniform(size=(20, 3)), np.arange(20) % 3
    model = Classifier(None).fit(x, labels=y)
    first = model.predict_proba(x)
    np.testing.assert_allclose(np.concatenate([model.predict_proba(row) for row in x]), first, atol=1e-3)
    np.testing.assert_array_equal(model.fit(x, y).predict_proba(x), first)


@pytest.mark.parametrize("keep", [True, False])
def test_a_clone_keeps_the_base_classes_and_nothing_else(keep):
    rows = samples.captioned_features(classes=10, each=8)
    x, y = rows.features.numpy(), rows.labels.numpy()
    model = Classifier(None).learn_base(x[y > 2], y[y > 2], keep_classes=keep).teach(x[y < 3], y[y < 3])
    twin = clone(model)
    assert twin.classes_.tolist() == list(range(3, 10)) * keep
    twin.fit(x[y < 2], y[y < 2])
    assert 2 in model.classes_
    np.testing.assert_array_equal(twin.predict_proba(x), model.forget([2]).predict_proba(x))


def test_the_device_reaches_the_networks_and_stays_with_the_model(tiny_dino, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_device_count", lambda kind: 2 if kind == "cuda" else int(kind == "cpu"))
    monkeypatch.setattr(devices, "has_fast_bf16", lambda _: False)
    pictures, cpu = [samples.picture(0), samples.picture(1)], torch.device("cpu")
    for backbone in (tiny_dino, encoder):
        model = Classifier(str(backbone), device="cpu").teach(pictures, ["a", "b"])
        model.save(tmp_path / "model")
        for own in (model, pickle.loads(pickle.dumps(model)), Classifier.load(tmp_path / "model", device="cpu")):
            assert own.predict(pictures).tolist() == ["a", "b"] and own.network.encoders[0].device == cpu
        assert model.set_params(device="cuda:1").network.encoders[0].device == torch.device("cuda:1")
        assert model.set_params(device="cpu").predict(pictures).tolist() == ["a", "b"]
    with pytest.raises(InputError, match="no device"):
        Classifier(None, device="tpu").teach(np.eye(2), [0, 1])
