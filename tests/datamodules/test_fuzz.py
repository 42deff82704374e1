"""Damaged files end in an InputError, never in another error. FEWFORGE_EXAMPLES sets how many are tried."""

import io
import json
import pickle
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import imagecodecs
import numpy as np
import pillow_heif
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
from tests.damage import damaged_bytes, damaged_values
from tests.datamodules.matlab import SAVERS, cells, column
from tests.media.drawing import tiff_bytes, write_clip

STORED = samples.ROOT / "tests/format-1"
FRAMES = [samples.picture(number).resize((8, 8)) for number in range(2)]


def npz(save=np.savez):
    save(data := io.BytesIO(), features=np.ones((2, 2)), labels=["a", "b"], novel=[True, False], blocks=[1, 1])
    return data.getvalue()


def mat(version):
    variables = {"features": np.ones((2, 3)), "labels": column([0, 0, 1]), "allclasses_names": cells(["a", "b"])}
    variables |= {"att": np.eye(2), "trainval_loc": column([0, 1]), "test_unseen_loc": column([2])}
    with tempfile.TemporaryDirectory() as folder:
        SAVERS[version](path := Path(folder, "both.mat"), variables)
        return path.read_bytes()


def heic():
    pillow_heif.from_pillow(FRAMES[0]).save(data := io.BytesIO())
    return data.getvalue()


def animation(kind, **options):
    return samples.encoded(FRAMES[0], kind, save_all=True, append_images=FRAMES[1:], **options)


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
    "tiled.tiff": (tiff_bytes(np.ones((32, 32, 3), "u2"), tile=(16, 16), bigtiff=True, compression="zlib"), read_image),
    "ome.tiff": (
        tiff_bytes(np.ones((2, 2, 4, 6), "u2"), ome=True, metadata={"axes": "TCYX"}),
        lambda path: sample_pictures(path, 2),
    ),
    "a.heic": (heic(), read_image),
    **{
        f"moving.{kind.lower()}": (animation(kind), lambda path: sample_pictures(path, 2))
        for kind in ("GIF", "PNG", "WEBP", "AVIF")
    },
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
    # A damaged size often gives a huge picture that is within the real limit, and takes seconds.
    with suppress(InputError), patch("fewforge.media.sizes.MAX_PIXELS", 10**6):
        parse(samples.write(scratch / name, damaged_bytes(data, content)))


@given(data=st.data())
def test_damaged_model_manifests(scratch, data):
    folder = shutil.copytree(STORED / "model", scratch / "model", dirs_exist_ok=True)
    manifest = damaged_values(data, json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(manifest))
    with suppress(InputError):
        model = Classifier.load(folder)
        assert model.predict_proba(np.ones((1, manifest["width"]))).shape == (1, len(model.classes_))
