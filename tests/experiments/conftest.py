import json
import shutil

import pytest
import yaml

import cli
from fewforge.reports import page
from tests import samples

CLIPS = {
    "class_path": "datamodules.video_features.VideoFeatureData",
    "init_args": {"path": "clips.npz", "backbone": "none", "novel_classes": 4, "split_by": "clip"},
}
GAN = {
    "class_path": "lightning_modules.protogan.ProtoGAN",
    "init_args": {"condition": "sample", "hidden": 8, "critic_steps": 1},
}
CLASSIFIER = {
    "class_path": "lightning_modules.classifier.FewShotClassifier",
    "init_args": {
        "generators": {"protogan-sample": "{out}/gan"},
        "methods": ["image-only"],
        "shots": [1],
        "saved_method": "image-only",
        "saved_shots": 2,
    },
}


def write_config(path, **config):
    return samples.write(path, yaml.safe_dump({"name": path.stem, **config}))


def settings_of(out):
    return json.loads((out / "results.json").read_text())["settings"]


def files_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr(page, "figures", lambda *_: ())


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder with the configs of one tiny GAN and its classifier, and the features `clips.npz`."""
    folder = tmp_path_factory.mktemp("small")
    samples.clip_features(classes=10, sources=5, width=8).save(folder / "clips.npz")
    trainer = {"max_epochs": 2, "precision": "32-true"}
    write_config(folder / "gan.yaml", data=CLIPS, model=GAN, trainer=trainer)
    write_config(folder / "classifier.yaml", data=CLIPS, model=CLASSIFIER, trainer=trainer)
    return folder


@pytest.fixture(scope="session")
def pipeline(small):
    return lambda out, *more: ["pipeline", str(small), f"--data={small / 'clips.npz'}", f"--out={out}", *more]


@pytest.fixture(scope="session")
def finished(tmp_path_factory, pipeline):
    out = tmp_path_factory.mktemp("finished")
    assert cli.main(pipeline(out)) == 0
    return out


@pytest.fixture
def out(finished, tmp_path):
    """A copy of the finished run."""
    return shutil.copytree(finished, tmp_path / "out")
