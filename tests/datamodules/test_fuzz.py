"""Damaged files end in an InputError, never in another error. FEWFORGE_EXAMPLES sets how many are tried."""

import io
import json
import pickle
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.formats.caffe import read_blob
from datamodules.formats.pickles import read_pickle
from datamodules.formats.xian import read_xian
from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.images import read_image
from fewforge.media.videos import sample_pictures
from fewforge.utils.storage import load_network
from tests import samples
from tests.datamodules.matlab import SAVERS, cells, column
from tests.media.drawing import tiff_bytes, write_clip

STORED = samples.ROOT / "tests/format-1"
FRAMES = [samples.picture(number).resize((8, 8)) for number in range(2)]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def npz(save=np.savez):
    save(data := io.BytesIO(), features=np.ones((2, 2)), labels=["a", "b"], novel=[True, False], blocks=[1, 1])
    return data.getvalue()


def mat(version):
    variables = {"features": np.ones((2, 3)), "labels": column([0, 0, 1]), "allclasses_names": cells(["a", "b"])}
    variables |= {"att": np.eye(2), "trainval_loc": column([0, 1]), "test_unseen_loc": column([2])}
    with tempfile.TemporaryDirectory() as folder:
        SAVERS[version](path := Path(folder, "both.mat"), variables)
        return path.read_bytes()


PARSERS = {
    **{f"version-{version}.mat": (mat(version), lambda path: read_xian(path, path)) for version in SAVERS},
    "jpeg.seq": (samples.seq_bytes(FRAMES), lambda path: sample_pictures(path, 2)),
    "raw.seq": (samples.seq_bytes(FRAMES, 200, counted=False), lambda path: sample_pictures(path, 2)),
    "a.fc6-1": (samples.blob_bytes([1, 2, 3]), read_blob),
    "text.pickle": (pickle.dumps([np.int64(3), "a"], 0), read_pickle),
    "binary.pickle": (pickle.dumps([np.ones((2, 2))] * 2, 2), read_pickle),
    "plain.npz": (npz(), FeatureSet.load),
    "packed.npz": (npz(np.savez_compressed), FeatureSet.load),
    "a.png": (samples.encoded(FRAMES[0], "PNG"), read_image),
    "a.tiff": (samples.encoded(FRAMES[0], "TIFF"), read_image),
    "deep.tiff": (tiff_bytes(np.arange(96, dtype="f4").reshape(2, 6, 8), compression="lzw"), read_image),
    "stack.tiff": (
        tiff_bytes(np.ones((3, 2, 4, 6), "u2"), imagej=True, metadata={"axes": "TCYX"}),
        lambda path: sample_pictures(path, 2),
    ),
    "deep.png": (imagecodecs.png_encode(np.arange(48, dtype="u2").reshape(4, 4, 3)), read_image),
    "unended.jpg": (samples.encoded(FRAMES[0])[:-2], read_image),
    "a.gif": (
        samples.encoded(FRAMES[0], "GIF", save_all=True, append_images=FRAMES[1:]),
        lambda path: sample_pictures(path, 2),
    ),
    **{
        f"a.{container}": (
            write_clip(io.BytesIO(), FRAMES * 15, "mpeg4", rate=1, container=container).getvalue(),
            lambda path: sample_pictures(path, 2),
        )
        for container in ("mp4", "matroska", "mpegts")
    },
    "network.safetensors": (next(STORED.glob("model/protogan.*")).read_bytes(), load_network),
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_damaged_bytes(scratch, name, data):
    content, parse = PARSERS[name]
    parse(samples.write(scratch / name, content))
    damaged, positions = bytearray(content), st.integers(0, min(len(content), 2000) - 1)
    for position, patch in data.draw(
        st.lists(st.tuples(positions | st.integers(548, 590), st.binary(min_size=1, max_size=4)), max_size=4)
    ):
        damaged[position : position + len(patch)] = patch
    with suppress(InputError):
        parse(samples.write(scratch / name, bytes(damaged[: data.draw(st.none() | positions)])))


@given(data=st.data())
def test_damaged_model_manifests(scratch, data):
    folder = shutil.copytree(STORED / "model", scratch / "model", dirs_exist_ok=True)
    entry = manifest = json.loads((folder / "model.json").read_text())
    key = data.draw(st.sampled_from(sorted(manifest)))
    while isinstance(entry[key], dict) and data.draw(st.booleans()):
        entry, key = entry[key], data.draw(st.sampled_from(sorted(entry[key])))
    entry[key] = data.draw(JUNK)
    (folder / "model.json").write_text(json.dumps(manifest))
    with suppress(InputError):
        model = Classifier.load(folder)
        assert model.predict_proba(np.ones((1, manifest["width"]))).shape == (1, len(model.classes_))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_claims_past_the_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(tmp_path / "plain.npz", "w") as archive:
        archive.writestr("features.npy", header.getvalue())
    raw, weights = bytearray(PARSERS["raw.seq"][0]), PARSERS["network.safetensors"][0]
    raw[548:556] = struct.pack("<II", 60_000, 60_000)
    length = int.from_bytes(weights[:8], "little")
    settings = weights[8 : 8 + length].replace(b'hidden\\": 8', b'hidden\\": 800000000')
    claims = {
        "raw.seq": bytes(raw),
        "a.fc6-1": struct.pack("<6i", *[2**30] * 6),
        "version-5.mat": PARSERS["version-5.mat"][0].replace(struct.pack("<2i", 2, 1), struct.pack("<2i", 2**30, 9)),
        "binary.pickle": b"\x80\x02]r\xff\xff\xff\x7f.",
        "text.pickle": b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b".",
        "network.safetensors": struct.pack("<Q", len(settings)) + settings + weights[8 + length :],
    }
    for name, content in claims.items():
        samples.write(tmp_path / name, content)
    script = f"""
import resource, pathlib, pytest
from tests.datamodules.test_fuzz import PARSERS, InputError
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for path in pathlib.Path({str(tmp_path)!r}).iterdir():
    with pytest.raises(InputError, match=path.name):
        PARSERS[path.name][1](path)
"""
    subprocess.run([sys.executable, "-c", script], cwd=samples.ROOT, check=True)
