"""What a script that calls `fit` or `pipeline` relies on."""

import signal

import pytest

from commands.runner.cli import StageCLI
from commands.runner.saved_config import config_text
from lightning_modules.base import Stage
from tests.samples import results_of


def test_a_saved_config_loads_again(run, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = ["--name=1e-3", "--out=2E5", "--data.path", small / "clips.npz", "--model.learning_rate=1e-5"]
    run("fit", "--config", small / "gan.yaml", *keys)
    assert "up to date" in run("fit", "--config", "2E5/1e-3/config.yaml").err


@pytest.mark.parametrize("text", ["1e-3", "1.5e3", "-.5", "007", "no"])
def test_text_in_a_saved_config_stays_text(small, tmp_path, text):
    first = StageCLI(["fit", f"--config={small / 'gan.yaml'}", f"--name={text}", f"--data.path={text}"])
    (tmp_path / "config.yaml").write_text(config_text(first.plain), encoding="utf-8")
    again = StageCLI(["fit", f"--config={tmp_path / 'config.yaml'}"])
    assert again.options.name == again.build("data").path.name == text
    assert again.plain == first.plain


@pytest.mark.parametrize("command", ["fit", "pipeline"])
def test_ctrl_c_ends_with_status_130_and_says_how_to_resume(run, small, pipeline, finished, tmp_path, command):
    fit = ["fit", "--config", small / "gan.yaml", "--data.path", small / "clips.npz", "--out", tmp_path]
    arguments = [*(fit if command == "fit" else pipeline(tmp_path)), "--checkpoint_seconds=0"]

    def press_in_the_second_epoch(module, batch, index):
        if module.current_epoch == 1:
            signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Stage, "on_train_batch_start", press_in_the_second_epoch)
            assert "same command again" in run(*arguments, status=130).err
    finally:
        signal.signal(signal.SIGINT, handler)  # Lightning ignores any further Ctrl-C.
    assert "Resuming" in run(*arguments).err and not (tmp_path / "earlier").exists()
    assert command == "fit" or results_of(tmp_path) == results_of(finished)
