"""Damaged models, bundles, feature files and caches work or are refused. FEWFORGE_EXAMPLES sets how many are tried."""

import json
import os
import shutil
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

import cli
from fewforge import Classifier
from fewforge.backbones.cache import Cache, purge
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_images, kinds
from fewforge.model.bundle_export import write_bundle
from fewforge.model.facts import feature_file_facts, model_facts
from fewforge.reports.facts import fact_lines
from tests import samples
from tests.damage import damaged_bytes, damaged_values

PICTURE = samples.picture()
ARRAY_DAMAGE = {
    "shorter": lambda array: array.ravel()[1:],
    "a row less": lambda array: np.atleast_1d(array)[1:],
    "a column less": lambda array: np.atleast_1d(array)[..., 1:],
    "another axis": lambda array: array[..., None],
    "one value": lambda array: np.array(3),
    "empty": lambda array: np.zeros(0, array.dtype),
    "fractions": lambda array: np.full(array.shape, 0.5),
    "negative": lambda array: np.full(array.shape, -7),
    "large": lambda array: np.full(array.shape, 10**9).astype(array.dtype),
    "not finite": lambda array: np.full(array.shape, np.nan, np.float32),
    "true": lambda array: np.ones(array.shape, bool),
    "text": lambda array: np.full(array.shape, "é"),
    "bytes": lambda array: np.full(array.shape, b"\xff"),
}
ENTRIES = {f"key {number}": bytes([number]) * 700 for number in range(12)}


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_dino):
    root = tmp_path_factory.mktemp("stored")
    draw_images(root / "pictures", kinds(3), each=3)
    write_bundle(Classifier(str(tiny_dino)).teach(root / "pictures"), root / "bundle")
    words = ["extract", root / "pictures", "--backbone", tiny_dino, "--text-encoder=hashed", "--out", root / "rows.npz"]
    assert cli.main(list(map(str, words))) == 0
    use_model(root / "bundle")
    with patch.object(constants, "HF_HUB_OFFLINE", True):  # A damaged name may look like one on the hub.
        yield root


def fresh_bundle(stored):
    shutil.rmtree(stored / "damaged", ignore_errors=True)
    return shutil.copytree(stored / "bundle", stored / "damaged")


def use_model(folder):
    assert fact_lines(model_facts(folder, with_digests=True))
    model = Classifier.load(folder)
    probabilities = model.predict_proba([PICTURE])
    assert probabilities.shape == (1, len(model.classes_)) and np.isclose(probabilities.sum(), 1)
    assert model.is_familiar([PICTURE]).shape == (1,)
    model.check()


@given(data=st.data())
def test_damaged_manifests(stored, data):
    manifest = fresh_bundle(stored) / "model.json"
    manifest.write_text(json.dumps(damaged_values(data, json.loads(manifest.read_text()))))
    with suppress(InputError):
        use_model(manifest.parent)


@given(data=st.data())
def test_damaged_files_of_a_bundle(stored, data):
    folder = fresh_bundle(stored)
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    path = files[data.draw(st.integers(0, len(files) - 1))]
    content = path.read_bytes()
    path.write_bytes(damaged := damaged_bytes(data, content, reach=len(content)))
    with suppress(InputError):
        use_model(folder)
        assert damaged == content or path.name == "model.json", "a changed file was used"


@pytest.mark.parametrize("part", ["record", "arrays"])
@given(data=st.data())
def test_damaged_feature_files(stored, part, data):
    with np.load(stored / "rows.npz") as file:
        arrays = dict(file)
    if part == "record":
        record = damaged_values(data, json.loads(arrays["record"].tobytes()))
        arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    else:
        key = data.draw(st.sampled_from(sorted(arrays)))
        arrays[key] = ARRAY_DAMAGE[data.draw(st.sampled_from(list(ARRAY_DAMAGE)))](arrays[key])
    np.savez(path := stored / "damaged.npz", **arrays)
    with suppress(InputError):
        assert fact_lines(feature_file_facts(path, with_digests=True))
        rows = FeatureSet.load(path)
        Classifier(None, method="image-only").teach(rows).save(stored / "taught")
        assert Classifier.load(stored / "taught").predict(rows.features).shape == (len(rows),)


@pytest.fixture(scope="module")
def cache_file(tmp_path_factory):
    with patch.dict(os.environ, FEWFORGE_CACHE=str(tmp_path_factory.mktemp("cache"))):
        with Cache("fuzz") as cache:
            cache.put(ENTRIES.items())
        return cache.path, cache.path.read_bytes()


@given(data=st.data())
def test_a_damaged_cache_gives_the_right_value_or_none(cache_file, data):
    path, content = cache_file
    filled = [position for position, byte in enumerate(content) if byte]  # Most of a page is unused.
    damaged = bytearray(content)
    for position, byte in data.draw(st.lists(st.tuples(st.sampled_from(filled), st.integers(0, 255)), max_size=20)):
        damaged[position] = byte
    path.write_bytes(damaged_bytes(data, damaged, reach=len(content)))
    with patch.dict(os.environ, FEWFORGE_CACHE=str(path.parent)):
        with Cache("fuzz") as cache:
            assert all(cache.get(key) in (value, None) for key, value in ENTRIES.items())
            cache.put([("new", b"value")])
        with patch.dict(os.environ, FEWFORGE_CACHE_GB="0.00002"), Cache("another") as cache:
            cache.put([("new", b"value")])  # This trims the damaged one.
        with suppress(InputError):
            purge(["\x01\x01"])
