"""What a trained encoder sees of a picture."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from commands.runner.config_files import CONFIGS
from fewforge.backbones.resnet import HalfResNet
from fewforge.features import FeatureSet
from tests import samples


def sees_the_top(run, encoder, folder):
    """Whether painting the top third of a tall picture changes its features."""
    pixels = np.random.default_rng(0).integers(0, 256, (256, 64, 3), np.uint8)
    samples.write(folder / "tall/plain/1.png", samples.encoded(Image.fromarray(pixels), "PNG"))
    pixels[:85] = (255, 0, 0)
    samples.write(folder / "tall/painted/1.png", samples.encoded(Image.fromarray(pixels), "PNG"))
    run("extract", folder / "tall", "--backbone", encoder, "--out", folder / "tall.npz")
    return not torch.allclose(*FeatureSet.load(folder / "tall.npz").features, atol=1e-5)


@pytest.mark.parametrize("experiment", ["image-folder", "cub"])
def test_only_the_papers_data_sets_are_cropped(run, pictures, tmp_path, experiment):
    samples.write_cub(tmp_path / "cub")
    data = tmp_path / "cub" if experiment == "cub" else pictures
    keys = ["--model.image_size=16", "--model.batch_size=8", "--trainer.max_epochs=1", "--trainer.precision=32"]
    run("fit", "--config", CONFIGS / experiment / "encoder.yaml", "--data.path", data, "--out", tmp_path, *keys)
    assert sees_the_top(run, tmp_path / "encoder/network-0.safetensors", tmp_path) == (experiment != "cub")


def test_an_encoder_of_format_1_keeps_its_crop(run, tmp_path):
    settings = {"image_size": 16, "dense_layers": 0}
    header = {"format_version": 1, "kind": "HalfResNet", "settings": settings, "provenance": {}}
    save_file(HalfResNet(**settings).state_dict(), tmp_path / "old.safetensors", {"fewforge": json.dumps(header)})
    assert not sees_the_top(run, tmp_path / "old.safetensors", tmp_path)
