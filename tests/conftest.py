import json
import os
from dataclasses import dataclass

os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")

import pytest
from hypothesis import settings

import cli
from fewforge.media.synthetic import draw_images, kinds
from tests import samples

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=int(os.environ.get("FEWFORGE_EXAMPLES", "30")),
    deadline=None,
    database=None,
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    for name in ("FEWFORGE_CACHE", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(capsys, caplog):
    """Run a command in this process, and require the given exit status."""

    def run_command(*arguments, status=0):
        capsys.readouterr()
        caplog.clear()
        code = cli.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert code == status, err
        return Outcome(code, out, err + caplog.text)

    return run_command


@pytest.fixture(scope="session")
def captioned_features(tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "captioned.npz"
    samples.captioned_features().save(path)
    return path


@pytest.fixture(scope="session")
def clip_features(tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "clips.npz"
    samples.clip_features().save(path)
    return path


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    draw_images(root, kinds(10), each=8)
    return root


@pytest.fixture(scope="session")
def image_experiment(tmp_path_factory, pictures):
    out = tmp_path_factory.mktemp("image-experiment")
    assert cli.main(samples.image_pipeline(pictures, out)) == 0
    return out


@pytest.fixture(scope="session")
def video_experiment(tmp_path_factory, clip_features):
    out = tmp_path_factory.mktemp("video-experiment")
    assert cli.main(samples.video_pipeline(clip_features, out)) == 0
    return out


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return samples.random_encoder(tmp_path_factory.mktemp("encoder") / "encoder.safetensors")


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    return samples.tiny_dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return samples.tiny_siglip(tmp_path_factory.mktemp("siglip"))
