"""The int8 blocks against the plain ones, on small random networks whose tokens have a few huge channels."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from fewforge import Classifier
from fewforge.backbones import Backbone, int8_blocks
from fewforge.backbones.extraction import extract_features
from fewforge.errors import InputError
from fewforge.fast import int8
from fewforge.fast.attention import fast_attention
from fewforge.features import widths_of
from tests import samples
from tests.backbones import tiny

pytestmark = pytest.mark.skipif(not int8.has_onednn(), reason="The int8 kernels are for x86 processors.")

VISION = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 8}
INTEGRATION = {"mit_hidden_size": 8, "mit_intermediate_size": 12, "mit_num_attention_heads": 4, "num_frames": 4}
SETTINGS = {
    "dinov2": VISION | {"mlp_ratio": 2},
    "siglip": {"vision_config": VISION, "text_config": tiny.TEXT},
    "xclip": {"vision_config": VISION | INTEGRATION, "text_config": tiny.TEXT, "projection_dim": 8},
}
PICTURES = [samples.picture(number) for number in range(11)]


@pytest.fixture(scope="module", params=SETTINGS)
def network(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tiny.saved_model(folder, request.param, SETTINGS[request.param])
    tiny.write_json(folder / "preprocessor_config.json", {"size": 32, "crop_size": 32})
    tiny.saved_tokenizer(folder)
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith(".0.mlp.fc2.bias") and len(weight) == VISION["hidden_size"]:
            weight[[5, 77]] = torch.tensor([30.0, -20.0])
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def features(network, pictures=PICTURES, **options):
    return extract_features(Backbone(network, **options).to(torch.device("cpu")), pictures, cache=False)


def test_every_view_stays_close_to_float32(network, monkeypatch):
    rounded = features(network)
    monkeypatch.setenv("FEWFORGE_PRECISION", "float32")
    exact, widths = features(network), widths_of(Backbone(network).views)
    assert not torch.equal(rounded, exact)
    for own, expected in zip(rounded.split(widths, 1), exact.split(widths, 1), strict=True):
        assert F.cosine_similarity(own, expected).min() > 0.995
    assert torch.equal(torch.cdist(rounded, exact).argmin(1), torch.arange(len(PICTURES)))


def test_features_depend_on_neither_the_batch_nor_the_threads_nor_the_packing(network, monkeypatch):
    alone = torch.cat([features(network, [picture]) for picture in PICTURES[:3]])
    monkeypatch.setattr(int8, "USES_BEFORE_PACKING", 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        together = features(network)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(together[:3], alone, atol=1e-4, rtol=0.01)


def test_the_rounded_weights_come_from_the_cache(network, monkeypatch):
    first = features(network, PICTURES[:1])
    monkeypatch.setattr(int8_blocks, "_rounded", None)
    assert torch.equal(features(network, PICTURES[:1]), first)


def test_the_feature_cache_keeps_precisions_apart(network, tmp_path, monkeypatch):
    PICTURES[0].save(file := tmp_path / "a.png")
    rounded = extract_features(Backbone(network).to(torch.device("cpu")), [file])
    monkeypatch.setenv("FEWFORGE_PRECISION", "bfloat16")
    assert not torch.equal(extract_features(Backbone(network).to(torch.device("cpu")), [file]), rounded)


def test_without_inner_layers_nothing_is_rounded(network):
    """Models of format version 1 have none."""
    assert Backbone(network).to(torch.device("cpu")).encoders[0].int8
    assert not Backbone(network, inner_layers=False).to(torch.device("cpu")).encoders[0].int8


def test_a_model_answers_alike_in_another_precision(network, tmp_path, monkeypatch):
    Classifier(network, device="cpu").teach(PICTURES[:4], list("abcd")).save(tmp_path / "model")
    monkeypatch.setenv("FEWFORGE_PRECISION", "float32")
    assert Classifier.load(tmp_path / "model").predict(PICTURES[:4]).tolist() == list("abcd")
    monkeypatch.setenv("FEWFORGE_PRECISION", "half")
    with pytest.raises(InputError, match="float32 or bfloat16"):
        Classifier.load(tmp_path / "model").predict(PICTURES[:4])


@given(st.integers(0, 2**31), st.integers(1, 9), st.integers(1, 3), st.floats(0, 1000))
def test_a_layer_keeps_small_channels_beside_a_huge_one(seed, rows, blocks, huge):
    rng, width = torch.Generator().manual_seed(seed), blocks * int8.ROTATED_CHANNELS
    tokens, weight, bias = (torch.randn(shape, generator=rng) for shape in ((rows, width), (16, width), (16,)))
    tokens[0, 3] += huge
    torch.testing.assert_close(int8.rotated(int8.rotated(tokens)), tokens, atol=1e-3, rtol=0)
    layer = int8.Int8Linear(*int8.rounded(int8.rotated(weight), int8.largest_weight()), bias)
    errors = layer.with_a_scale_each(int8.rotated(tokens)) - F.linear(tokens, weight, bias)
    assert (errors.abs() < 0.08 * tokens.norm(dim=1, keepdim=True)).all()


def test_products_do_not_overflow_without_vnni():
    script = """
import torch
from fewforge.fast.int8 import Int8Linear, largest_weight, rounded
ones = torch.ones(200, 3072)
for largest in (largest_weight(), 127):
    layer = Int8Linear(*rounded(ones, largest), torch.zeros(200))
    print(largest, layer.with_one_scale(ones.clone(), ones.dtype).min().item())
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=samples.ROOT, env=environment, text=True)
    largest, product, _, overflowed = map(float, printed.split())
    assert largest == 64 and product == pytest.approx(3072) and overflowed < 2000


def test_int8_steps_aside_when_an_operator_is_missing(monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", object())
    assert int8.largest_weight.__wrapped__() == 0


@given(st.integers(0, 2**31), st.integers(1, 40))
def test_fast_attention_equals_torchs(seed, tokens):
    parts = torch.randn(3, 2, 3, tokens, 16, generator=torch.Generator().manual_seed(seed)).bfloat16()
    expected = F.scaled_dot_product_attention(*parts.float())
    torch.testing.assert_close(fast_attention(*parts).float(), expected, atol=0.05, rtol=0)
