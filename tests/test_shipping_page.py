"""What docs/shipping.md shows, with the results that it promises."""

import json
import shlex
from pathlib import Path

import numpy as np

from fewforge import Classifier
from tests import samples
from tests.model.test_onnx import assert_answers_alike, in_float32  # noqa: F401
from tests.test_docs import blocks, tiny_xclip, workspace  # noqa: F401


def test_the_page_ships_a_model(workspace, run):  # noqa: F811
    variables = {}
    for language, code in blocks(samples.ROOT / "docs/shipping.md"):
        if language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                last = run(*shlex.split(line)[1:])
    assert "pile.npz:cardinal/1.png" in last.out

    answer = run("classify", "birds", "new/cardinal/1.png", "--json").json()
    assert variables["classes"][variables["probabilities"].argmax()] == answer["label"]
    np.testing.assert_allclose(variables["probabilities"].max(), answer["probability"], atol=0.02)
    assert_answers_alike("birds.onnx", Classifier.load("birds"))
    content = Path("birds.onnx").read_bytes()
    assert not any(str(path).encode() in content for path in (samples.ROOT, "site-packages", *workspace.split("+")))

    for bundle in ("birds-offline", "second-bundle"):
        assert len(Classifier.load(bundle).classes_) == 3 and len(list(Path(bundle, "networks").iterdir())) == 2
        assert json.loads(Path(bundle, "model.json").read_text())["backbone"].startswith("./networks/")
