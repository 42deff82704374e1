"""Writes `tests/format-2` from synthetic data. Once a format is released, its files must never be written again."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

import cli
from fewforge import Classifier
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, draw_images, kinds
from fewforge.utils.storage import load_network
from tests import samples

STORED = samples.ROOT / "tests/format-2"
# Each model, with the feature file that it is asked about.
MODELS = {
    "bundle": "photos.npz",
    "detector": "photos.npz",
    "clip-model": "motion.npz",
    "images/model": "captioned.npz",
    "videos/model": "clips.npz",
}
STAGES = ("images/tcgan", "images/contrastive", "videos/cptn", "videos/protogan", "videos/classifier")


def run(*words):
    assert cli.main(list(map(str, words))) == 0


def sizes_of(weights):
    return {name: tensor.float().abs().sum().item() for name, tensor in weights.items()}


def write_models(scratch):
    draw_images(scratch / "photos", kinds(3), each=3)
    draw_clips(scratch / "clips", kinds(2), sources=2)
    pair = f"{samples.tiny_dino(scratch / 'dino')}+{samples.tiny_siglip(scratch / 'siglip')}"
    run("teach", scratch / "photos", "--backbone", pair, "--classes=green square", "--out", scratch / "model")
    run("export", scratch / "model", "--bundle", "bundle")
    run("extract", scratch / "photos", "--backbone=bundle", "--text-encoder=hashed", "--out=photos.npz")
    rows = FeatureSet.load(Path("photos.npz"))
    Classifier(None).teach(rows.features[:3], ["good"] * 3).save("detector")
    run("extract", scratch / "clips", "--backbone=opencv/optical-flow", "--out=motion.npz")
    run("teach", "motion.npz", "--out=clip-model")


def write_experiments():
    samples.captioned_features(classes=10, each=7, width=8, novel=3).save(Path("captioned.npz"))
    samples.clip_features(classes=10, sources=4, width=8).save(Path("clips.npz"))
    small = ("--quick", "--trainer.precision=32-true", "--trainer.max_epochs=2", "--model.hidden=8")
    images = ("--data=captioned.npz", "--out=images", "--data.validation_classes=0", "--tcgan.model.snapshots=1")
    run("pipeline", "demo-images", *images, *small, "--model.batch_size=8")
    run("pipeline", "demo-videos", "--data=clips.npz", "--out=videos", "--runs=1", "--data.novel_classes=3", *small)
    kept = {Path(folder) for folder in (*MODELS, *STAGES)}
    for path in (*Path("images").iterdir(), *Path("videos").iterdir()):
        if path not in kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in (*Path().rglob("config.yaml"), *Path().rglob(".lock")):  # A config holds the paths of this machine.
        path.unlink()
    for path in list(Path().rglob("logs")):
        shutil.rmtree(path)


def main():
    STORED.mkdir()
    os.chdir(STORED)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FEWFORGE_PRECISION="float32", FEWFORGE_CACHE=scratch)
        write_models(Path(scratch))
        write_experiments()
        expected = {
            name: Classifier.load(name).predict_proba(FeatureSet.load(Path(file)).features[::7]).tolist()
            for name, file in MODELS.items()
        }
        expected["pictures"] = Classifier.load("bundle").predict_proba([samples.picture(1)]).tolist()
    expected |= {file: FeatureSet.load(Path(file)).fingerprint for file in MODELS.values()}
    for stage in STAGES:
        expected[f"{stage}/last.ckpt"] = sizes_of(torch.load(f"{stage}/last.ckpt", weights_only=True)["state_dict"])
    for file in sorted(Path().glob("*/*/network-0.safetensors")):
        expected[file.as_posix()] = sizes_of(load_network(file).state_dict())
    Path("expected.json").write_text(json.dumps(expected, indent=0) + "\n")


if __name__ == "__main__":
    main()
