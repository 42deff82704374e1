"""Nothing that a network was trained on, and no look-alike of a shot, is scored."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.video_features import VideoFeatureData
from fewforge.backbones.resnet import HalfResNet
from fewforge.evaluation import evaluator
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_images, kinds
from fewforge.utils.storage import save_network
from tests import samples
from tests.experiments.conftest import CLASSIFIER, settings_of, write_config

EPISODES = ["--method=image-only", "--episodes=5", "--json"]
RUNS = ["--method=sample-proto", "--generalized", "--runs=1", "--json"]
NO_GENERATOR = CLASSIFIER | {"init_args": CLASSIFIER["init_args"] | {"generators": None}}


def fit_classifier(folder, data_class, **data):
    data = {"class_path": data_class, "init_args": {"backbone": "none"} | {key: str(one) for key, one in data.items()}}
    config = write_config(folder / "classifier.yaml", data=data, model=NO_GENERATOR, out=str(folder / "out"))
    return ["fit", "--config", config]


def on_images(folder, **data):
    return fit_classifier(folder, "datamodules.image_text.ImageTextData", **data)


def on_videos(folder, **data):
    return fit_classifier(folder, "datamodules.video_features.VideoFeatureData", **data)


def test_extracted_features_know_the_classes_of_their_encoder(run, tmp_path):
    draw_images(tmp_path / "pictures", kinds(8), each=5, captions=False)
    names = sorted(kind.name for kind in kinds(8))
    network = HalfResNet(16, dense_layers=0)
    network.provenance = {"classes": names[:5]}
    save_network(network, encoder := tmp_path / "encoder.safetensors")
    run("extract", tmp_path / "pictures", "--backbone", encoder, "--out", rows := tmp_path / "rows.npz")
    assert run("evaluate", rows, *EPISODES).json()["settings"]["split"]["novel"] == names[5:]

    split = samples.write(tmp_path / "split.txt", "\n".join(names[4:]))
    for arguments in (
        ["evaluate", rows, "--split", split],
        ["evaluate", rows, "--split", split, "--generalized"],
        on_videos(tmp_path / "stored", path=rows, split=split),
        on_videos(tmp_path / "files", path=tmp_path / "pictures", backbone=encoder, split=split),
    ):
        assert f"trained on {names[4]}, so" in run(*arguments, status=2).err
    assert not list(tmp_path.rglob("results.*"))


@pytest.mark.parametrize(
    ("record", "status"),
    [
        ({"backbone": "half-width ResNet-18, trained on the base classes"}, 2),
        ({"backbone": "encoders/mine.safetensors"}, 2),
        ({}, 2),
        ({"backbone": "facebook/dinov2-small"}, 0),
        ({"backbone": "c3d:/weights/c3d.pickle"}, 0),
        ({"backbone": "mine", "trained_classes": np.array([], str)}, 0),
        ({"backbone": "mine", "validation": np.arange(6).repeat(4) == 0}, 0),
    ],
)
def test_without_a_record_rows_that_are_not_novel_count_as_trained(run, tmp_path, record, status):
    labels, rows = np.arange(6).repeat(4), tmp_path / "rows.npz"
    np.savez(rows, features=np.eye(6)[labels], labels=labels, novel=labels > 3, **record)
    assert run("evaluate", rows, *EPISODES).json()["settings"]["split"]["novel"] == [4, 5]
    run("evaluate", rows, *EPISODES, "--split", samples.write(tmp_path / "split.txt", "0\n5"), status=status)


def test_a_stages_outputs_carry_its_training_classes(run, out):
    run("predict", "--config", out / "gan/config.yaml", "--out", out)
    assert list(FeatureSet.load(out / "gan/predictions.npz").trained_classes) == settings_of(out)["split"]["base"]


@pytest.mark.parametrize("validation_classes", [0, 2])
def test_a_generators_training_rows_are_never_tested(run, small, pipeline, out, monkeypatch, validation_classes):
    run(*pipeline(out, f"--data.validation_classes={validation_classes}"))
    data = VideoFeatureData(str(small / "clips.npz"), "", novel_classes=4, validation_classes=validation_classes)
    data.by_source, scored, score_runs = False, [], evaluator.score_runs
    monkeypatch.setattr(evaluator, "score_runs", lambda *job: scored.extend(job[1]) or score_runs(*job))
    settings = run("evaluate", small / "clips.npz", "--from", out / "model", *RUNS).json()["settings"]
    assert (settings["split_by"], settings["split"]) == ("clip", settings_of(out)["split"])
    assert scored and all(torch.equal(one.seen_test, data.runs[0].seen_test) for one in scored)


def test_a_generator_is_refused_where_its_training_rows_cannot_be_kept_out(run, small, finished, tmp_path):
    model, rows = ["--from", finished / "model", *RUNS], FeatureSet.load(small / "clips.npz")
    assert "split by clip" in run("evaluate", small / "clips.npz", *model, "--split-by=source", status=2).err
    rows.take(torch.arange(len(rows)).flip(0)).save(tmp_path / "reordered.npz")
    assert "held out" in run("evaluate", tmp_path / "reordered.npz", *model, status=2).err


def test_pipeline_episodes_keep_a_group_on_one_side(run, tmp_path):
    """Only a shot's own group resembles it, so all else is chance."""
    groups = np.arange(36).repeat(8)
    features = np.random.default_rng(0).normal(size=(36, 64))[groups]
    FeatureSet.from_arrays(features, groups // 3, groups=groups).save(rows := tmp_path / "rows.npz")
    run(*on_images(tmp_path, path=rows))
    results = json.loads((tmp_path / "out/results.json").read_text())
    top1 = results["results"][0]["top1"]
    assert results["settings"]["split_by"] == "source" and top1 == pytest.approx(100 / 6, abs=10)
    assert top1 == run("evaluate", rows, "--method=image-only", "--json").json()["results"][0]["top1"]


@pytest.mark.parametrize("groups", [None, np.arange(150)])
def test_a_split_that_grouped_nothing_is_not_called_one_by_source(run, small, tmp_path, groups):
    replace(FeatureSet.load(small / "clips.npz"), groups=groups).save(rows := tmp_path / "rows.npz")
    run(*on_videos(tmp_path, path=rows, split_by="source"))
    assert settings_of(tmp_path / "out")["split_by"] == "clip"
    assert run("evaluate", rows, *EPISODES).json()["settings"]["split_by"] == "clip"
