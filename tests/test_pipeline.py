import json
import shutil
from dataclasses import replace

import pytest
import torch

from commands.runner.cli import StageCLI
from commands.runner.config_files import CONFIGS
from commands.runner.experiments import experiment_names
from datamodules.image_text import ImageTextData
from datamodules.video_features import VideoFeatureData
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, kinds
from lightning_modules.base import Stage
from tests import samples
from tests.samples import image_pipeline, results_of, video_pipeline, weights_of

VIDEO_STAGES = ("cptn", "protogan", "protogan-sample")


def assert_same_weights(one, other, stages, run=0, tolerance=0.0):
    for stage in stages:
        torch.testing.assert_close(weights_of(one, stage, run), weights_of(other, stage, run), atol=tolerance, rtol=0)


@pytest.mark.parametrize("experiment", experiment_names())
def test_every_shipped_config_parses_and_names_stages_that_exist(experiment):
    stages = {path.stem for path in (CONFIGS / experiment).glob("*.yaml")} - {"data"}
    for name in stages:
        config = StageCLI(["fit", f"--config={CONFIGS / experiment / name}.yaml"])
        assert config.options.name == name and config.options.out == f"runs/{experiment}"
        assert set(config.stages_named_in("data", "model", "evaluation")) <= stages


def test_the_image_pipeline_writes_every_row(image_experiment):
    rows = results_of(image_experiment)
    assert [(row["method"], row["way"], row["shot"]) for row in rows] == [
        (method, 3, shot) for shot in (1, 5) for method in ("image-only", "text-only", "multimodal", "auto")
    ]
    assert all(40 < row["top1"] <= 100 and row["top1_ci95"] < 10 for row in rows if row["method"] == "auto")
    assert (image_experiment / "tables/results.csv").read_text().splitlines()[0] == "method,way,shot,top1,gain"
    assert "train/generator_loss" in (image_experiment / "tcgan/logs/version_0/metrics.csv").read_text()


def test_captions_help_through_a_trained_tcgan(run, tmp_path):
    samples.captioned_features(classes=130, each=8, width=16).save(captioned_features := tmp_path / "rows.npz")
    keys = [
        "--tcgan.trainer.max_epochs=25",
        "--tcgan.model.learning_rate=1e-3",
        "--tcgan.model.body=mlp",
        "--contrastive.trainer.max_epochs=20",
    ]
    run("pipeline", "image-folder", "--data", captioned_features, "--out", tmp_path, "--quick", *keys)
    top1 = {row["method"]: row["top1"] for row in results_of(tmp_path) if row["shot"] == 1}
    assert top1["auto"] > top1["multimodal"] > top1["image-only"] + 3
    assert not (tmp_path / "encoder").exists()
    again = run(
        "evaluate", captioned_features, "--method=multimodal", "--from", tmp_path / "model", "--episodes=100", "--json"
    ).json()
    assert again["results"][1]["top1"] == pytest.approx(top1["multimodal"], abs=0.01)


def test_no_novel_or_validation_image_or_caption_reaches_training(run, pictures, image_experiment, tmp_path):
    changed = shutil.copytree(pictures, tmp_path / "changed")
    split = json.loads((image_experiment / "results.json").read_text())["settings"]["split"]
    for number, path in enumerate(
        path for name in split["novel"] + split["validation"] for path in (changed / name).glob("*.png")
    ):
        samples.picture(number, seed=9).save(path)
        path.with_suffix(".txt").write_text("something else\nentirely\nhere\n")
    run(*image_pipeline(changed, tmp_path / "out"))
    assert_same_weights(image_experiment, tmp_path / "out", ("encoder", "tcgan", "contrastive"))
    assert results_of(image_experiment) != results_of(tmp_path / "out")


def test_no_test_clip_or_novel_clip_reaches_training(run, clip_features, video_experiment, tmp_path):
    data = VideoFeatureData(path=str(clip_features), backbone="", novel_classes=6)
    rows = torch.randn_like(data.features.features)
    rows[data.runs[0].train] = data.features.features[data.runs[0].train]
    replace(data.features, features=rows).save(tmp_path / "changed.npz")
    run(*video_pipeline(tmp_path / "changed.npz", tmp_path / "out"))
    assert_same_weights(video_experiment, tmp_path / "out", VIDEO_STAGES)


def test_runs_do_not_depend_on_their_stack(run, clip_features, tmp_path):
    for size in (1, 3):
        keys = "--runs=3", "--config=fp32", f"--model.runs_at_once={size}"
        log = run(*video_pipeline(clip_features, tmp_path / str(size), *keys)).err
        assert log.count("runs 1 to 3") == (len(VIDEO_STAGES) if size == 3 else 0)
    for index in range(3):
        assert_same_weights(tmp_path / "1", tmp_path / "3", VIDEO_STAGES, index, tolerance=2e-3)


def test_only_what_changed_is_redone(run, pictures, image_experiment, tmp_path):
    data, out = shutil.copytree(pictures, tmp_path / "data"), shutil.copytree(image_experiment, tmp_path / "out")

    def redone(*keys):
        log = run(*image_pipeline(data, out, *keys)).err
        return [name for name in ("encoder", "tcgan", "contrastive", "classifier") if f"Stage {name}" in log]

    assert redone() == []
    assert redone("--model.episodes=20") == ["classifier"]
    assert redone("--tcgan.model.kl_weight=1") == ["tcgan", "classifier"]
    base = data / json.loads((out / "results.json").read_text())["settings"]["split"]["base"][0]
    samples.picture(1, seed=5).save(base / "000.png")
    assert redone("--tcgan.model.kl_weight=1") == ["encoder", "tcgan", "contrastive", "classifier"]


@pytest.mark.parametrize("stage", ["encoder", "tcgan", "contrastive", *VIDEO_STAGES])
def test_a_stopped_pipeline_ends_like_an_unbroken_one(run, request, monkeypatch, tmp_path, stage):
    on_videos = stage in VIDEO_STAGES
    unbroken = request.getfixturevalue("video_experiment" if on_videos else "image_experiment")
    data = request.getfixturevalue("clip_features" if on_videos else "pictures")
    out = shutil.copytree(
        unbroken, tmp_path / "out", ignore=lambda folder, names: names if folder.endswith(stage) else ["results.json"]
    )
    arguments = (video_pipeline if on_videos else image_pipeline)(data, out, "--checkpoint_seconds=0")

    def stop_in_the_second_epoch(module, batch, index):
        if module.current_epoch == 1 and index == 1:
            raise OSError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(Stage, "on_train_batch_start", stop_in_the_second_epoch)
        run(*arguments, status=2)
    assert "Resuming" in run(*arguments).err
    assert_same_weights(unbroken, out, [stage])
    assert results_of(out) == results_of(unbroken)


@pytest.mark.parametrize("stage", ["encoder", "tcgan", "contrastive", "classifier"])
def test_image_stages_validate_test_and_predict_from_their_saved_config(run, image_experiment, tmp_path, stage):
    out = shutil.copytree(image_experiment, tmp_path / "out")
    config = ["--config", out / stage / "config.yaml", "--out", out]
    assert "validation/" in run("validate", *config).out
    assert ("multimodal" if stage == "classifier" else "novel/") in run("test", *config).out
    run("predict", *config)
    assert len(FeatureSet.load(out / stage / "predictions.npz").classes) == 3


def test_video_stages_run_one_by_one(run, clip_features, tmp_path):
    common = [
        "--data.path",
        clip_features,
        "--out",
        tmp_path,
        "--data.runs=1",
        "--data.validation_classes=2",
        "--trainer.max_epochs=1",
    ]
    assert "cptn" in run("fit", "--config", CONFIGS / "demo-videos/protogan.yaml", *common, status=2).err
    for stage in VIDEO_STAGES:
        for action, sign in (
            ("fit", ""),
            ("validate", "validation/"),
            ("test", "novel/"),
            ("predict", "predictions.npz"),
        ):
            assert sign in run(action, "--config", CONFIGS / f"demo-videos/{stage}.yaml", *common).out
    assert "learned-proto" in run("fit", "--config", CONFIGS / "demo-videos/classifier.yaml", *common).out


@pytest.mark.parametrize(("width", "signed"), [(4096, False), (384, True)])
def test_wide_non_negative_and_narrow_signed_features(run, tmp_path, width, signed):
    samples.clip_features(classes=12, sources=6, width=width, signed=signed).save(tmp_path / "clips.npz")
    run(*video_pipeline(tmp_path / "clips.npz", tmp_path, "--runs=1", "--model.shots=[1]"))
    rows = {row["method"]: row for row in results_of(tmp_path)}
    assert len(rows) == 7 and rows["auto"]["harmonic"] > 90 and rows["learned-proto"]["seen"] > 90
    run("predict", "--config", tmp_path / "protogan/config.yaml")
    assert bool(FeatureSet.load(tmp_path / "protogan/predictions.npz").features.min() < 0) == signed


def test_video_files_to_a_model_that_classifies_and_grows(run, encoder, tmp_path):
    draw_clips(tmp_path / "clips", kinds(5), sources=7)
    run(*video_pipeline(tmp_path / "clips", tmp_path, "--data.backbone", encoder, "--data.novel_classes=2", "--runs=1"))
    draw_clips(tmp_path / "new", kinds(6)[5:], sources=1)
    run("teach", tmp_path / "new", "--from", tmp_path / "model", "--out", tmp_path / "grown")
    answer = run("classify", tmp_path / "grown", tmp_path / "new", "--json", "--top=9").lines()[0]
    assert {entry["label"] for entry in answer["top"]} == {kind.name for kind in kinds(6)}
    assert json.loads((tmp_path / "grown/model.json").read_text())["method"] == "learned-proto"


@pytest.mark.parametrize(
    ("damage", "keys", "named"),
    [
        (lambda data: shutil.rmtree(data), [], "data does not exist"),
        (lambda data: next(data.glob("*/003.txt")).unlink(), [], "003.png"),
        (lambda data: (data / "empty").mkdir(), [], "empty"),
        (lambda data: None, ["--model.shots=[8]"], " (8)"),
        (lambda data: None, ["--trainer.max_epoch=3"], "max_epoch"),
        (lambda data: None, ["--model.lerning_rate=3"], "lerning_rate"),
        (lambda data: None, ["--tcgan.model.body=wide"], "wide"),
        (lambda data: None, ["--config=nowhere.yaml"], "nowhere.yaml"),
        (lambda data: None, ["--model.saved_method=best"], "best"),
    ],
)
def test_bad_input_is_named_before_any_training(run, pictures, tmp_path, damage, keys, named):
    damage(shutil.copytree(pictures, tmp_path / "data"))
    outcome = run(*image_pipeline(tmp_path / "data", tmp_path / "out", *keys), status=2)
    assert named in outcome.err and "Stage" not in outcome.err


def test_a_later_stage_refuses_another_split_or_other_features(run, image_experiment, video_experiment, tmp_path):
    out = shutil.copytree(image_experiment, tmp_path / "images")
    for stage in ("tcgan", "classifier"):
        assert (
            "another class split"
            in run("fit", "--config", out / stage / "config.yaml", "--out", out, "--seed_everything=1", status=2).err
        )
    config = ["--config", out / "encoder/config.yaml", "--ckpt_path", out / "encoder/last.ckpt", "--out", out]
    assert "another class split" in run("test", *config, "--seed_everything=1", status=2).err

    out = shutil.copytree(video_experiment, tmp_path / "videos")
    samples.clip_features(width=48).save(tmp_path / "wider.npz")
    refusal = run(
        "fit", "--config", out / "protogan/config.yaml", "--out", out, "--data.path", tmp_path / "wider.npz", status=2
    )
    assert "32 there, 48 here" in refusal.err


def test_a_diverging_gan_leaves_no_result(run, clip_features, tmp_path):
    outcome = run(*video_pipeline(clip_features, tmp_path, "--protogan.model.learning_rate=1e20"), status=2)
    assert "diverged" in outcome.err
    assert not (tmp_path / "results.json").exists() and not list(tmp_path.glob("protogan/*.safetensors"))


def test_a_checkpoint_cannot_run_code(run, video_experiment, tmp_path):
    torch.save({"fewforge": samples.RunsCode(tmp_path / "ran")}, tmp_path / "bad.ckpt")
    outcome = run(
        "test", "--config", video_experiment / "cptn/config.yaml", "--ckpt_path", tmp_path / "bad.ckpt", status=2
    )
    assert "bad.ckpt" in outcome.err and not (tmp_path / "ran").exists()


def test_captions_are_cached_by_their_text(pictures, tiny_siglip, tmp_path):
    data = shutil.copytree(pictures, tmp_path / "data")
    before = ImageTextData(path=str(data), backbone="", text_encoder=str(tiny_siglip)).text
    min(data.glob("*/000.txt")).write_text("red star\n")
    after = ImageTextData(path=str(data), backbone="", text_encoder=str(tiny_siglip)).text
    assert torch.equal(before[1:], after[1:]) and not torch.equal(before[0, 0], after[0, 0]) and not after[0, 1:].any()


def test_odd_paths_and_several_image_runs(run, captioned_features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(captioned_features, "[my] rows: é #1.npz")
    run(*image_pipeline("[my] rows: é #1.npz", "2024", "--runs=2", "--model.batch_size=256"))
    first, second = (weights_of(tmp_path / "2024", "tcgan", index)["snapshots.0.augmentation.bias"] for index in (0, 1))
    assert not torch.equal(first, second) and len(results_of(tmp_path / "2024")) == 8
