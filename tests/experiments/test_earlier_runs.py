"""No command destroys a finished run, a model that was taught further, or a user's own files."""

import numpy as np
import pytest

from fewforge import Classifier
from fewforge.features import FeatureSet
from tests import samples
from tests.experiments.conftest import files_of, settings_of


def teach_further(run, out, label):
    FeatureSet.from_arrays(np.eye(8)[:2], [label] * 2).save(out.parent / "more.npz")
    run("teach", out.parent / "more.npz", "--from", out / "model", "--out", out / "model")


def test_a_changed_setting_keeps_the_earlier_run_whole(run, pipeline, out):
    before = {name: content for name, content in files_of(out).items() if "logs" not in name}
    run(*pipeline(out, "--gan.trainer.max_epochs=1"))
    assert settings_of(out)["stages"]["gan"]["trainer"]["max_epochs"] == 1
    assert [path.name for path in (out / "earlier").iterdir()] == ["version_0"]
    assert files_of(out / "earlier/version_0") == before

    second = (out / "results.json").read_bytes()
    run("test", "--config", out / "classifier/config.yaml", "--model.shots=[2]")
    assert (out / "earlier/version_1/results.json").read_bytes() == second
    assert files_of(out / "earlier/version_0") == before


def test_a_fast_dev_run_changes_nothing(run, pipeline, out):
    before = files_of(out)
    for arguments in (
        pipeline(out, "--trainer.fast_dev_run=true"),
        pipeline(out, "--gan.trainer.fast_dev_run=true"),
        ["fit", "--config", out / "classifier/config.yaml", "--out", out, "--trainer.fast_dev_run=true"],
    ):
        outcome = run(*arguments)
        assert "Stage classifier" in outcome.err and not outcome.out
        assert files_of(out) == before


@pytest.mark.parametrize("is_new_class", [True, False])
def test_a_model_that_was_taught_further_is_never_lost(run, pipeline, out, is_new_class):
    teach_further(run, out, label := "mine" if is_new_class else settings_of(out)["split"]["novel"][0])
    before, taught = files_of(out), files_of(out / "model")
    refusal = run(*pipeline(out, "--gan.trainer.max_epochs=1"), status=2).err
    assert label in refusal and "--replace" in refusal and files_of(out) == before
    if is_new_class:
        run("test", "--config", out / "classifier/config.yaml", "--out", out, status=2)
        run(*pipeline(out))  # Nothing has changed, so nothing is replaced.
        assert files_of(out) == before
        run(*pipeline(out, "--model.shots=[2]", "--replace"))
        assert files_of(out / "earlier/version_0/model") == taught
        assert "mine" not in Classifier.load(out / "model").classes_
        assert "replace" not in (out / "classifier/config.yaml").read_text().replace(str(out), "")


@pytest.mark.parametrize("name", ["results.json", "report.html", "tables/results.csv"])
def test_a_folder_with_the_users_own_results_is_refused(run, pipeline, tmp_path, name):
    samples.write(tmp_path / name, '{"settings": {"mine": 1}}')
    before = files_of(tmp_path)
    assert name in run(*pipeline(tmp_path), status=2).err
    assert files_of(tmp_path) == before
