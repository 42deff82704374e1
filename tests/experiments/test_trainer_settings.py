"""On the command line, Trainer settings mean what Lightning says they mean."""

import json
import shutil

import pytest
import torch

import cli
from commands.runner.cli import StageCLI
from commands.runner.config_files import CONFIGS
from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.utils import devices
from fewforge.utils.storage import load_network
from lightning_modules import stacks
from lightning_modules.checkpoints import read_checkpoint
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.cptn import CPTN
from tests import samples
from tests.experiments.conftest import settings_of
from tests.samples import results_of

LINEAR = ["--evaluation.methods=[base-balanced]", "--evaluation.saved_method=base-balanced"]
STEPPED_ASIDE = "a Trainer of its own"


@pytest.fixture
def fit_cptn(run, small, tmp_path):
    def fit(*keys, action="fit"):
        common = ["--data.path", small / "clips.npz", "--data.novel_classes=3", "--data.runs=1", "--model.batch_size=8"]
        return run(action, "--config", CONFIGS / "demo-videos/cptn.yaml", *common, "--out", tmp_path, *keys)

    return fit


def callback(name, **settings):
    return f"--trainer.callbacks+={json.dumps({'class_path': name, 'init_args': settings})}"


def test_clipping_and_accumulation_reach_the_gans_too(run, pipeline, tmp_path):
    keys = "--trainer.gradient_clip_val=0.5", "--trainer.accumulate_grad_batches=2", "--config=bf16"
    run(*pipeline(tmp_path, *keys, "--gan.model.batch_size=8", *LINEAR))
    checkpoint = read_checkpoint(tmp_path / "gan/last.ckpt")
    assert checkpoint["hyper_parameters"]["gradient_clip_val"] == 0.5
    assert checkpoint["global_step"] == 2 * 2 * 5  # Epochs, optimizers, and 9 batches taken two at a time.
    assert "up to date" in run("fit", "--config", tmp_path / "gan/config.yaml").err


def test_max_steps_ends_a_fit_and_leaves_its_checkpoint(fit_cptn, tmp_path):
    fit_cptn("--trainer.max_steps=3")
    assert read_checkpoint(tmp_path / "cptn/last.ckpt")["global_step"] == 3


def test_a_profiler_a_progress_bar_and_a_root_folder(fit_cptn, tmp_path):
    keys = "--trainer.profiler=simple", "--trainer.callbacks+=TQDMProgressBar", "--trainer.max_epochs=1"
    outcome = fit_cptn(*keys, "--trainer.default_root_dir", tmp_path / "root")
    assert "Profiler Report" in outcome.err and "Epoch 0" in outcome.out
    assert list(tmp_path.glob("root/cptn/logs/*/metrics.csv")) and not (tmp_path / "cptn/logs").exists()


def test_without_checkpointing_and_a_logger_only_the_network_is_written(fit_cptn, tmp_path):
    fit_cptn("--trainer.enable_checkpointing=false", "--trainer.logger=false", "--trainer.max_epochs=1")
    assert sorted(path.name for path in (tmp_path / "cptn").iterdir()) == ["config.yaml", "network-0.safetensors"]


def test_the_best_weights_are_exported(fit_cptn, tmp_path):
    worst = callback("ModelCheckpoint", monitor="train/loss", mode="max")
    fit_cptn("--trainer.max_epochs=3")
    assert "Stage" in fit_cptn("--trainer.max_epochs=3", worst).err
    (chosen,) = tmp_path.glob("cptn/checkpoints/run-0/epoch=0*.ckpt")
    exported = load_network(tmp_path / "cptn/network-0.safetensors").layers[0].weight
    for path, is_same in ((chosen, True), (tmp_path / "cptn/last.ckpt", False)):
        assert torch.equal(CPTN.load_from_checkpoint(path).cptn.layers[0].weight, exported) == is_same


def test_every_run_of_every_stack_has_a_checkpoint(fit_cptn, tmp_path):
    keys = "--data.runs=3", "--model.runs_at_once=2", "--trainer.max_epochs=1"
    assert "runs 1 to 2" in fit_cptn(*keys).err
    for run, name in enumerate(("last.ckpt", "last-1.ckpt", "last-2.ckpt")):
        network = load_network(tmp_path / f"cptn/network-{run}.safetensors")
        torch.testing.assert_close(
            CPTN.load_from_checkpoint(tmp_path / "cptn" / name).cptn.state_dict(), network.state_dict()
        )
    assert "novel/loss" in fit_cptn(*keys, action="test").out and not (tmp_path / "cptn/stack.ckpt").exists()
    assert "epoch 2 of 2" in fit_cptn(*keys, "--trainer.max_epochs=2", "--ckpt_path", tmp_path / "cptn/last-1.ckpt").err


def test_force_redoes_what_is_up_to_date_and_keeps_it(run, pipeline, finished, out):
    log = run(*pipeline(out, "--force")).err
    assert "Stage gan" in log and "Stage classifier" in log and "Resuming" not in log
    assert results_of(out) == results_of(out / "earlier/version_0") == results_of(finished)
    assert "Stage gan" in run("fit", "--config", out / "gan/config.yaml", "--force").err
    assert "Stage" not in run("fit", "--config", out / "gan/config.yaml").err


def test_debug_shows_the_traceback(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        cli.main(["pipeline", "jhmdb", f"--data={tmp_path / 'none'}", f"--out={tmp_path}", "--debug"])


def test_the_saved_model_is_the_layer_that_the_module_trained(run, pipeline, small, out):
    assert STEPPED_ASIDE not in run(*pipeline(out, *LINEAR, "--classifier.model.learning_rate=0.02")).err
    module, model = FewShotClassifier.load_from_checkpoint(out / "classifier/last.ckpt"), Classifier.load(out / "model")
    features = FeatureSet.load(small / "clips.npz").features
    assert module.hparams.learning_rate == 0.02
    torch.testing.assert_close(model.contents.predictor.head.scores(features), module(features))
    assert "test/harmonic_mean" in max(out.glob("classifier/logs/*/metrics.csv")).read_text()


def test_every_linear_fit_follows_a_changed_classifier(run, pipeline, out, monkeypatch):
    keys = [*LINEAR, "--classifier.trainer.max_epochs=4", "--classifier.model.learning_rate=0.05"]
    run(*pipeline(out, *keys))
    (twin,) = results_of(out)
    assert STEPPED_ASIDE in run(*pipeline(out, *keys, "--classifier.trainer.gradient_clip_val=1e9")).err
    assert results_of(out) == [twin] and twin["harmonic"] > 30

    usual = FewShotClassifier.training_step
    monkeypatch.setattr(FewShotClassifier, "training_step", lambda module, batch: -usual(module, batch))
    assert STEPPED_ASIDE in run(*pipeline(out, *keys)).err and results_of(out)[0]["harmonic"] < 5


def test_results_record_the_rate_and_lambda_and_no_spread_of_one_run(finished):
    recipe = settings_of(finished)["stages"]["classifier"]
    assert (recipe["model"]["init_args"]["learning_rate"], recipe["evaluation"]["text_weight"]) == (1e-3, 1)
    assert results_of(finished)[0]["harmonic_std"] is None and "±" not in (finished / "tables/results.csv").read_text()


def test_lambda_weighs_the_captions(run, image_experiment, pictures, tmp_path):
    out = shutil.copytree(image_experiment, tmp_path / "out")
    run(*samples.image_pipeline(pictures, out, "--evaluation.text_weight=0"))
    assert {row["gain"] for row in results_of(out) if row["method"] == "multimodal"} == {0}


def test_signed_comes_from_the_training_rows_alone(run, small, tmp_path):
    rows = samples.clip_features(classes=10, sources=5, width=8, signed=False)
    rows.features[rows.labels == 9] -= 1
    rows.save(tmp_path / "rows.npz")
    split = samples.write(tmp_path / "novel.txt", "action 008\naction 009")
    run(
        "fit",
        "--config",
        small / "gan.yaml",
        "--data.path",
        tmp_path / "rows.npz",
        "--data.split",
        split,
        "--out",
        tmp_path,
    )
    assert not load_network(tmp_path / "gan/network-0.safetensors").settings["signed"]


def test_one_device_policy(small, monkeypatch):
    """With imitated devices."""
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 2**33)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.best_device().type == "mps" and devices.fast_dtype(devices.best_device()) == torch.float32
    assert stacks.runs_that_fit(CPTN(), 0, torch.device("mps")) > 20

    def trainer_settings(device):
        with devices.using_device(device):
            settings = StageCLI(["fit", f"--config={CONFIGS / 'jhmdb/cptn.yaml'}"]).options.trainer
        return settings.accelerator, settings.devices

    assert trainer_settings("cpu") == ("cpu", 1) and trainer_settings("mps") == ("mps", 1)
    monkeypatch.setattr(devices, "_device_count", lambda kind: 2)
    assert trainer_settings("cuda:1") == ("cuda", [1])
    with pytest.raises(InputError, match="no device cuda:2"):
        trainer_settings("cuda:2")


def test_a_config_extends_another(tmp_path):
    samples.write(tmp_path / "base.yaml", "extends: protogan-max\nmodel: {init_args: {hidden: 7}}")
    mine = samples.write(tmp_path / "mine.yaml", f"extends: base.yaml\ndata: {CONFIGS / 'jhmdb/data.yaml'}\nname: mine")
    plain = StageCLI(["fit", "--config", str(mine)]).plain
    settings = plain["model"]["init_args"]
    assert (plain["name"], settings["hidden"], settings["pooling"], plain["trainer"]["max_epochs"]) == (
        "mine",
        7,
        "max",
        25,
    )
    samples.write(tmp_path / "base.yaml", "extends: mine.yaml")
    with pytest.raises(InputError, match="cannot extend"):
        StageCLI(["fit", "--config", str(mine)])
