"""A backbone's name that came from a file stays a name, also when it is given to a new model."""

import pickle
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from fewforge import Classifier
from fewforge.errors import InputError
from tests import samples

BUILT = []


class Witness:
    def __init__(self):
        BUILT.append(self)


@pytest.mark.parametrize("name", [f"{__name__}.Witness", "own.yaml", f"a/b+{__name__}.Witness"])
def test_the_settings_of_a_loaded_model_start_no_code(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "own.yaml", f"class_path: {__name__}.Witness")
    model = Classifier(None).fit(np.eye(4, dtype="float32"), list("aabb"))
    model.contents.encoders = replace(model.contents.encoders, backbone=name)
    model.save(tmp_path / "model")

    settings = pickle.loads(pickle.dumps(Classifier.load(tmp_path / "model").get_params()))
    assert settings["backbone"].endswith(name)
    with suppress(InputError):
        assert Classifier(**settings).contents.encoders.backbone == settings["backbone"]
    assert not BUILT
