"""A researcher's own methods, generators, backbones and networks, and the files that record them."""

import json
import sys
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import fewforge
from commands.runner.config_files import CONFIGS
from fewforge import Classifier
from fewforge.backbones import own
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.methods.base import Head, Method
from fewforge.utils import plugins
from tests import samples
from tests.samples import results_of


@dataclass
class DistanceHead(Head):
    means: torch.Tensor

    def scores(self, features):
        return -torch.cdist(features, self.means)


class Euclidean(Method):
    def fit(self, shots, seen=None):
        return DistanceHead(torch.cat([rows.class_means() for rows in (seen, shots) if rows]))


class Copies:
    """It has no annotations, and needs none."""

    def __init__(self, factor=1.0):
        self.factor = factor

    def generate(self, shots, count, rng):
        return self.factor * shots.class_means()[:, None].expand(-1, count, -1)


class Neither:
    pass


class Colours(nn.Module):
    image_size = 8

    def __init__(self, cells=1):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(cells)

    def forward(self, pixels):
        return self.pool(pixels).flatten(1)


class OneLayer(nn.Linear):
    def __init__(self, width, condition_width, noise_width):
        super().__init__(condition_width + noise_width, width)

    def forward(self, conditions, noise):
        return super().forward(torch.cat([conditions, noise], 1))


class FlatEncoder(nn.Sequential):
    def __init__(self, width, image_size):
        super().__init__(nn.Flatten(), nn.Linear(3 * image_size**2, width))


class DeepClassifier(nn.Sequential):
    def __init__(self, width, classes):
        super().__init__(nn.Linear(width, 16), nn.GELU(), nn.Linear(16, classes))


def path_of(kind):
    return f"{__name__}.{kind.__name__}"


@pytest.fixture
def new_process(monkeypatch):
    """Forget what the user has named."""

    def forget():
        monkeypatch.setattr(plugins, "_named_by_user", {})
        monkeypatch.setattr(own, "_by_name", {})

    return forget


def test_a_method_with_its_own_head_is_saved_and_opens_once_it_is_named(run, small, tmp_path, new_process):
    rows = small / "clips.npz"
    run("teach", rows, "--out", model := tmp_path / "model", "--method", path_of(Euclidean))
    new_process()
    assert f"--plugin {path_of(DistanceHead)}" in run("score", model, rows, status=2).err
    assert run("score", model, rows, "--json", "--plugin", path_of(DistanceHead)).json()["accuracy"] > 60
    assert f"--plugin {path_of(Euclidean)}" in run("teach", rows, "--from", model, "--out", model, status=2).err
    run("teach", rows, "--from", model, "--out", model, "--plugin", path_of(Euclidean))


def test_a_generators_model_answers_without_its_code_and_keeps_its_arguments(run, small, tmp_path, new_process):
    config = samples.write(tmp_path / "mine.yaml", f"class_path: {path_of(Copies)}\ninit_args: {{factor: 5e-1}}")
    run("teach", small / "clips.npz", "--out", tmp_path / "model", "--method", config)
    new_process()
    assert run("info", tmp_path / "model", "--json").json()["method"] == path_of(Copies)
    model, rows = Classifier.load(tmp_path / "model"), FeatureSet.load(small / "clips.npz")
    assert model.score(rows.features, rows.row_labels) > 0.4
    fewforge.allow(Copies)
    assert model._learn().generator.factor == 0.5


def test_an_instance_must_be_given_again(tmp_path):
    Classifier(None, Copies(2)).teach(torch.eye(2), ["a", "b"]).save(tmp_path)
    with pytest.raises(InputError, match="Give it again"):
        Classifier.load(tmp_path).teach([[1, 1]], ["c"]).predict([[1, 1]])
    assert Classifier.load(tmp_path).set_params(method=Copies(2)).teach([[-1, -1]], ["c"]).predict([[-1, -1]]) == ["c"]


@pytest.mark.parametrize("key", ["method", "backbone"])
def test_a_model_cannot_name_code_to_run(run, small, tmp_path, key, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "planted.py", "class Run: pass")
    samples.picture().save("a.png")
    Classifier(Colours()).teach([samples.picture(0), samples.picture(1)], ["a", "b"]).save("model")
    manifest, record = json.loads((tmp_path / "model/model.json").read_text()), {"class_path": "planted.Run"}
    if key == "method":
        changes = [{"method": record}, {"method": "planted.Run"}]
    else:
        entry = manifest["networks"]["encoders"][0] | {"name": "planted.Run", "variant": {"plugin": record}}
        changes = [
            {"networks": manifest["networks"] | {"encoders": [entry]}},
            {"backbone": "planted.Run", "networks": None},
        ]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for change in changes:
        (tmp_path / "model/model.json").write_text(json.dumps(manifest | change))
        with pytest.raises(InputError):
            Classifier.load("model").teach(["a.png"], ["c"]).predict(["a.png"])
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"class_path": path_of(Neither)}, "give it `generate(shots, count, rng)`"),
        ({"class_path": path_of(Copies), "init_args": {"fctor": 1}}, "unexpected keyword argument 'fctor'"),
        ({"class_path": "nowhere.Thing"}, "No module named 'nowhere'"),
    ],
)
def test_a_faulty_generator_is_named_in_one_line_before_any_training(run, pipeline, tmp_path, entry, cause):
    row = json.dumps({"method": "mine", "generator": entry})
    message = run(*pipeline(tmp_path, f"--evaluation.methods+={row}"), status=2).err
    assert cause in message and len(message.splitlines()) == 1


def test_an_overlay_may_give_its_rows_under_model(run, pipeline, out):
    row = {"method": "mine", "generator": {"class_path": path_of(Copies), "init_args": {"factor": 0.9}}}
    overlay = samples.write(out.parent / "rows.yaml", json.dumps({"classifier": {"model": {"methods+": [row]}}}))
    run(*pipeline(out, "--config", overlay))
    assert [row["method"] for row in results_of(out)] == ["image-only", "mine"]


def test_a_backbone_is_known_by_its_weights_arguments_and_code(pictures, tmp_path, new_process):
    files = sorted(pictures.glob("*/000.png"))[:2]
    model = Classifier(Colours(2)).teach(files, ["a", "b"])
    assert model.transform(files, cache=True).shape == (2, 12)
    assert Classifier(Colours(3)).transform(files, cache=True).shape == (2, 27)
    model.save(tmp_path)
    new_process()
    with pytest.raises(InputError, match="--plugin"):
        Classifier.load(tmp_path).predict(files)
    fewforge.allow(Colours)
    with pytest.raises(InputError, match="has changed"):
        Classifier.load(tmp_path).predict(files)
    assert Classifier.load(tmp_path, Colours(2)).predict(files).tolist() == ["a", "b"]


def test_own_networks_reach_the_results_and_the_model(run, pipeline, small, tmp_path, new_process):
    keys = [f"--gan.model.generator={path_of(OneLayer)}", f"--classifier.model.network={path_of(DeepClassifier)}"]
    keys += ["--evaluation.methods=[sample-proto]", "--evaluation.saved_method=sample-proto", "--runs=2"]
    log = run(*pipeline(tmp_path, *keys, "--classifier.trainer.max_epochs=2")).err
    assert "Stage gan, run 2" in log and "Your own network is in" in log and len(results_of(tmp_path)) == 1
    new_process()
    assert "--plugin" in run("classify", tmp_path / "model", small / "clips.npz", status=2).err
    run("classify", tmp_path / "model", small / "clips.npz", "--plugin", path_of(OneLayer))


def test_an_own_encoder_trains_and_extracts(run, pictures, tmp_path):
    keys = ["--model.image_size=8", "--trainer.max_epochs=1", "--model.network", path_of(FlatEncoder)]
    run("fit", "--config", CONFIGS / "image-folder/encoder.yaml", "--data.path", pictures, "--out", tmp_path, *keys)
    encoder = tmp_path / "encoder/network-0.safetensors"
    run("extract", pictures, "--backbone", encoder, "--text-encoder=hashed", "--out", tmp_path / "rows.npz")
    rows = FeatureSet.load(tmp_path / "rows.npz")
    assert rows.width == 256 and len(rows.trained_classes) == 5 and "FlatEncoder" in rows.backbone


def test_the_linear_layer_trains_on_what_any_trained_stage_generates(run, image_experiment, tmp_path):
    rows = [
        {"method": "fewforge.methods.linear.Linear", "variant": name, "stage": str(image_experiment / name)}
        for name in ("tcgan", "contrastive")
    ]
    keys = [f"--evaluation.ablations={json.dumps(rows)}", "--evaluation.episodes=2", "--evaluation.methods=[base]"]
    keys += ["--evaluation.generators=null", "--evaluation.saved_method=base", "--evaluation.shots=[1]"]
    keys += ["--data.backbone", image_experiment / "encoder/network-0.safetensors"]
    run("test", "--config", image_experiment / "classifier/config.yaml", "--out", tmp_path, *keys)
    assert len({row["top1"] for row in results_of(tmp_path)}) == 3
