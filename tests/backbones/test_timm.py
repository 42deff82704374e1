import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from fewforge.backbones import Backbone
from fewforge.errors import InputError
from tests.backbones.tiny import PICTURES, assert_same, features_of, randomised, write_json


def saved(folder, architecture, **arguments):
    torch.manual_seed(0)
    network = randomised(timm.create_model(architecture, num_classes=3, **arguments))
    save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return network


def library_features(folder):
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).requires_grad_(False).eval()
    recipe = timm.data.resolve_model_data_config(network)
    resample = Image.Resampling[recipe["interpolation"].upper()]
    pixels = np.stack([picture.resize(recipe["input_size"][1:], resample) for picture in PICTURES]) / 255
    return network(torch.from_numpy((pixels - recipe["mean"]) / recipe["std"]).float().movedim(-1, 1))


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_efficientnet", {}),
        ("test_vit", {}),
        ("test_resnet", {"act_layer": "silu"}),
        ("test_resnet", {"global_pool": "max"}),
        ("test_vit", {"img_size": 32, "num_heads": 4, "depth": 2}),
        ("test_vit", {"global_pool": "avg"}),
    ],
)
def test_a_timm_model_gives_its_librarys_features(architecture, arguments, tmp_path):
    saved(tmp_path, architecture, **arguments)
    assert_same(features_of(tmp_path), library_features(tmp_path))


def test_a_config_in_the_older_flat_layout(tmp_path):
    saved(tmp_path, "test_resnet")
    config = json.loads((tmp_path / "config.json").read_text())
    write_json(tmp_path / "config.json", config["pretrained_cfg"] | {"architecture": "test_resnet"})
    assert_same(features_of(tmp_path), library_features(tmp_path))


def test_a_timm_model_that_transformers_fine_tuned(tmp_path):
    saved(tmp_path / "timm", "test_resnet")
    config = json.loads((tmp_path / "timm/config.json").read_text())
    del config["model_args"]  # transformers passes the number of classes itself.
    write_json(tmp_path / "timm/config.json", config)
    transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "timm", num_labels=5, ignore_mismatched_sizes=True
    ).save_pretrained(tmp_path / "tuned")
    assert_same(features_of(tmp_path / "tuned"), library_features(tmp_path / "timm"))


@pytest.mark.parametrize(("arguments", "cause"), [({"in_chans": 1}, "1 channels"), ({"global_pool": ""}, "not pool")])
def test_a_model_that_gives_no_vector_for_rgb_is_named(arguments, cause, tmp_path):
    saved(tmp_path, "test_vit", **arguments)
    with pytest.raises(InputError, match=cause):
        features_of(tmp_path)


def test_missing_weights_are_never_left_random(tmp_path):
    weights = saved(tmp_path, "test_vit").state_dict()
    del weights["cls_token"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="cls_token"):
        features_of(tmp_path)


def test_a_recipe_without_the_models_arguments_is_refused(tmp_path):
    saved(tmp_path, "test_resnet", act_layer="silu")
    recipe = Backbone(str(tmp_path)).describe()
    assert Backbone.from_recipe(recipe).describe() == recipe
    del recipe["encoders"][0]["variant"]
    with pytest.raises(InputError, match="differently"):
        Backbone.from_recipe(recipe)
