"""Bars show the time left, and errors name the next step."""

import errno
import io
import os
import re
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from fewforge.features import FeatureSet
from fewforge.utils.download_bar import DownloadBar
from fewforge.utils.progress import progress
from tests.backbones.test_hub import NAME, hub  # noqa: F401
from tests.datamodules.test_download import served  # noqa: F401
from tests.samples import write

# tqdm puts the time left after the time so far, and has a question mark until it knows a rate.
TIME_LEFT = re.compile(r"\[\d\d:\d\d<(\d\d:\d\d|\?)")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    return terminal


def test_work_shows_the_time_left(monkeypatch):
    terminal = on_a_terminal(monkeypatch)
    assert list(progress(iter("abc"), "Working", 3)) == list("abc")
    assert re.search(r"Working.*%.*[-\d]:[-\d]{2}:[-\d]{2}", terminal.getvalue())


def test_a_data_sets_download_shows_the_time_left(run, served, tmp_path, monkeypatch):  # noqa: F811
    terminal = on_a_terminal(monkeypatch)
    assert served.name in run("download", "cub", "--out", tmp_path).err
    assert TIME_LEFT.search(terminal.getvalue())


def test_a_models_download_shows_one_bar_with_the_time_left_and_only_on_a_terminal(hub, monkeypatch, capsys):  # noqa: F811
    write(hub.folder / "model.safetensors", bytes(5000))
    snapshot_download(NAME, tqdm_class=DownloadBar)
    assert "Download" not in capsys.readouterr().err
    terminal = on_a_terminal(monkeypatch)
    snapshot_download(NAME, tqdm_class=DownloadBar, force_download=True)
    shown = terminal.getvalue()
    assert TIME_LEFT.search(shown) and "/5.00k" in shown and "files" not in shown and "bytes" not in shown


@pytest.mark.parametrize(
    "code, step", [(errno.ENOSPC, "Free some space"), (errno.EACCES, "close any program"), (errno.EIO, "--debug")]
)
def test_the_systems_errors_name_the_real_file_and_a_next_step(run, tmp_path, monkeypatch, code, step):
    def fail(_):
        raise OSError(code, os.strerror(code))

    FeatureSet.from_arrays([[1, 0], [0, 1]], ["a", "b"]).save(rows := tmp_path / "rows.npz")
    monkeypatch.setattr(os, "fsync", fail)
    message = run("teach", rows, "--out", tmp_path / "model", status=2).err
    assert step in message and str(Path(tmp_path, "model", "examples")) in message and "Errno" not in message


def test_a_full_disk_is_not_blamed_on_the_link(run, served, tmp_path, monkeypatch):  # noqa: F811
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.move", fail)
    message = run("download", "cub", "--out", tmp_path, status=2).err
    assert "Free some space" in message and "--archive" not in message
