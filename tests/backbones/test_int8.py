"""The int8 blocks against the plain ones, on small random networks whose tokens have a few huge channels."""

import copy
import os
import pickle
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
from fewforge.fast import graphs, int8
from fewforge.fast.attention import fast_attention
from fewforge.fast.graphs import Graph
from fewforge.features import widths_of
from tests import samples
from tests.backbones import tiny

pytestmark = pytest.mark.skipif(not int8.has_int8(), reason="The int8 kernels are for x86 processors.")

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


def test_features_depend_on_neither_the_batch_nor_the_threads(network):
    alone = torch.cat([features(network, [picture]) for picture in PICTURES[:3]])
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        together = features(network)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(together[:3], alone, atol=1e-4, rtol=0.01)


def test_compiled_graphs_are_kept_and_a_damaged_one_is_made_again(network, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path))
    first, count = features(network, PICTURES[:1]), len(list(tmp_path.glob("graphs/*")))
    for damage in (
        lambda file, content: file.write_bytes(b""),
        lambda file, content: file.write_bytes(content[: len(content) // 2]),
        lambda file, content: file.write_bytes(content[:20_000] + bytes(20_000) + content[40_000:]),
        lambda file, content: file.rename(file.with_suffix(".older")),
    ):
        damage(file := min(tmp_path.glob("graphs/*")), file.read_bytes())
        assert torch.equal(features(network, PICTURES[:1]), first) and len(list(tmp_path.glob("graphs/*"))) == count
    monkeypatch.setattr(int8_blocks, "blocks_model", None)
    assert torch.equal(features(network, PICTURES[:1]), first)


def test_classify_reads_the_graphs_while_torch_loads(network, tmp_path, monkeypatch, run):
    Classifier(network, device="cpu").teach(PICTURES[:2], list("ab")).save(tmp_path / "model")
    PICTURES[1].save(tmp_path / "b.png")
    readers, read = [], graphs._read
    monkeypatch.setattr(graphs, "_read", lambda file, threads: readers.append(threads) or read(file, graphs.Threads(1)))
    assert run("classify", tmp_path / "model", tmp_path / "b.png", "--json", "--device=cpu").json()["label"] == "b"
    assert set(readers) == {graphs.Threads(0)}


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


def test_a_used_model_can_be_copied(network):
    model = Classifier(network, device="cpu").teach(PICTURES[:2], list("ab"))
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.predict(PICTURES[:2]).tolist() == list("ab")


@given(st.integers(0, 2**31), st.integers(1, 3), st.floats(0, 1000))
def test_rotating_keeps_products_and_means_and_spreads_a_huge_channel(seed, blocks, huge):
    tokens = torch.randn(5, blocks * int8.ROTATED_CHANNELS, generator=torch.Generator().manual_seed(seed))
    tokens[0, 3] += huge
    turned = int8.rotated(tokens)
    torch.testing.assert_close(int8.rotated(turned), tokens, atol=1e-3, rtol=0)
    torch.testing.assert_close(turned @ turned.T, tokens @ tokens.T, atol=0.05, rtol=1e-4)
    torch.testing.assert_close(turned.mean(1), tokens.mean(1), atol=1e-4, rtol=0)
    assert turned.abs().max() < huge / 8 + 6


def test_products_do_not_overflow_without_vnni_and_nothing_is_reported():
    script = """
import sys, torch
from fewforge.fast.graphs import Threads, compiled
from fewforge.fast.int8 import has_int8, largest_weight, product_model
ones = torch.ones(200, 3072)
for largest in (largest_weight(), 127):
    print(largest, compiled(product_model(ones, 200, largest), Threads(1))(ones[None].numpy())[0].min())
assert not has_int8()
assert not [name for name in sys.modules if "telemetry" in name or name.startswith("openvino.tools.ovc")]
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=samples.ROOT, env=environment, text=True)
    largest, product, _, overflowed = map(float, printed.split())
    assert largest == 64 and product == pytest.approx(3072, rel=1e-3) and overflowed < 2000


def test_the_four_large_products_of_each_block_run_in_integers(network, monkeypatch):
    """Whether they do is OpenVINO's choice, and a new version could choose otherwise without any error."""
    used, run = set(), Graph.__call__
    monkeypatch.setattr(Graph, "__call__", lambda self, tokens: used.add(self) or run(self, tokens))
    features(network, PICTURES[:1])
    steps = [step.get_rt_info() for graph in used for step in graph.compiled.get_runtime_model().get_ops()]
    kinds = [(step["layerType"].astype(str), step["runtimePrecision"].astype(str)) for step in steps]
    integer_products = sum(name.startswith("FullyConnected") and kind in ("i8", "u8") for name, kind in kinds)
    assert integer_products >= 4 * VISION["num_hidden_layers"]


@given(st.integers(0, 2**31), st.integers(1, 40))
def test_fast_attention_equals_torchs(seed, tokens):
    parts = torch.randn(3, 2, 3, tokens, 16, generator=torch.Generator().manual_seed(seed)).bfloat16()
    expected = F.scaled_dot_product_attention(*parts.float())
    torch.testing.assert_close(fast_attention(*parts).float(), expected, atol=0.05, rtol=0)
