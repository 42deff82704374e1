"""Only whole results of the present settings, data and code count as up to date."""

import shutil
from dataclasses import replace

import pytest

from fewforge.features import FeatureSet
from fewforge.utils.storage import stored_provenance
from tests import samples
from tests.experiments.conftest import files_of, settings_of
from tests.samples import results_of

OWN_STAGE = """
from lightning_modules.protogan import ProtoGAN
from own_losses import weighted

class OwnGAN(ProtoGAN):
    def update(self, optimizer, loss):
        super().update(optimizer, weighted(loss))
"""


def fit(out, stage, *keys):
    return ["fit", "--config", out / stage / "config.yaml", "--out", out, *keys]


@pytest.mark.parametrize("limit", ["1", "0.5"])
def test_a_limit_on_test_batches_leaves_the_results_whole(run, pipeline, finished, tmp_path, limit):
    run(*pipeline(tmp_path, f"--trainer.limit_test_batches={limit}"))
    assert results_of(tmp_path) == results_of(finished)


def test_a_checkpoint_does_not_pass_for_other_settings(run, pipeline, out):
    before, start = files_of(out), ["--ckpt_path", out / "gan/last.ckpt"]
    assert "learning_rate 0.001, not 0.5" in run(*fit(out, "gan", *start, "--model.learning_rate=0.5"), status=2).err
    assert "2 epochs already" in run(*fit(out, "gan", *start, "--trainer.max_epochs=1"), status=2).err
    assert files_of(out) == before

    run(*fit(out, "gan", *start, "--trainer.max_epochs=3"))
    recipe = stored_provenance(out / "gan/network-0.safetensors")["recipe"]
    assert (recipe["continued_from"]["trainer"]["max_epochs"], recipe["trainer"]["max_epochs"]) == (2, 3)
    assert "ckpt_path" not in (out / "gan/config.yaml").read_text()
    assert (out / "earlier/version_0/gan/last.ckpt").read_bytes() == before["gan/last.ckpt"]
    assert "Stage gan" in run(*pipeline(out, "--gan.trainer.max_epochs=3")).err


def test_an_edited_loss_is_trained_again_but_an_edited_comment_is_not(run, out, tmp_path, monkeypatch):
    samples.write(tmp_path / "code/own_stage.py", OWN_STAGE)
    losses = samples.write(tmp_path / "code/own_losses.py", "def weighted(loss):\n    return loss\n")
    monkeypatch.syspath_prepend(tmp_path / "code")
    arguments = fit(out, "gan", "--model=own_stage.OwnGAN")
    assert "Stage gan" in run(*arguments).err
    losses.write_text('def weighted(loss):\n    """As it is."""\n    return loss  # For now.\n')
    assert "up to date" in run(*arguments).err
    losses.write_text("def weighted(loss):\n    return loss.square()\n")
    assert "Stage gan" in run(*arguments).err


def test_only_a_callback_that_can_change_the_result_makes_it_stale(run, pipeline, out):
    assert "Stage" not in run(*pipeline(out, "--trainer.callbacks+=LearningRateMonitor")).err
    stopping = ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=train/penalty"]
    assert "Stage gan" in run(*fit(out, "gan", *stopping)).err


def test_other_groups_make_the_results_stale(run, small, tmp_path):
    rows = FeatureSet.load(small / "clips.npz")
    keys = ["--data.path", tmp_path / "rows.npz", "--data.split_by=source", "--model.generators=null"]
    arguments = ["fit", "--config", small / "classifier.yaml", "--out", tmp_path / "out", *keys]
    rows.save(tmp_path / "rows.npz")
    run(*arguments)
    groups, novel = rows.groups.copy(), rows.classes.index(settings_of(tmp_path / "out")["split"]["novel"][0])
    own = rows.rows_by_class[novel].numpy()
    groups[own[:6]] = groups[own[0]]
    replace(rows, groups=groups).save(tmp_path / "rows.npz")
    assert "Stage classifier" in run(*arguments).err


def test_runs_of_different_settings_do_not_share_a_row(run, pipeline, out):
    run(*fit(out, "gan", "--data.runs=2", "--trainer.max_epochs=1"))
    shutil.copy(out / "earlier/version_0/gan/network-0.safetensors", out / "gan")
    assert "different settings" in run(*fit(out, "classifier", "--data.runs=2"), status=2).err


def test_a_quick_runs_latex_table_says_so(run, pipeline, out):
    assert "quick" not in (out / "tables/results.tex").read_text()
    run(*pipeline(out, "--quick"))
    assert "a quick run" in (out / "tables/results.tex").read_text()
