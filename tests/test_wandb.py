"""Reads back what offline runs recorded."""

import json
import struct

import yaml
from wandb.proto.wandb_internal_pb2 import Record

from commands.dashboard import workspace
from commands.runner.cli import StageCLI
from commands.runner.config_files import CONFIGS
from tests.samples import image_pipeline, video_pipeline

BLOCK = 32768


def records(folder):
    """A run's file is a LevelDB log: after a header of 7 bytes, records in pieces that never cross a block."""
    data, position, pieces = next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes(), 7, b""
    while position + 7 <= len(data):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pieces, position = pieces + data[position + 7 : position + 7 + length], position + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_offline_runs_hold_all_that_the_dashboard_shows(run, pictures, clip_features, tmp_path):
    every_epoch = ["--config=wandb", "--trainer.check_val_every_n_epoch=1", "--data.validation_classes=2"]
    run(*image_pipeline(pictures, tmp_path / "images", *every_epoch))
    run(*video_pipeline(clip_features, tmp_path / "videos", *every_epoch))
    logged, groups, artifacts = set(), {}, {}
    for folder in (path.parent for path in tmp_path.glob("*/*/wandb")):
        for record in records(folder):
            logged |= {item.key or item.nested_key[0] for item in record.history.item}
            if record.HasField("run"):
                groups.setdefault(record.run.run_group, set()).add(record.run.job_type)
                assert "data" in {item.key for item in record.run.config.update}
            if record.artifact.type == "model":
                files = {entry.path for entry in record.artifact.manifest.contents}
                artifacts[folder.name] = record.artifact.name, json.loads(record.artifact.metadata)["parents"], files
    assert sorted(map(sorted, groups.values())) == [
        ["classifier", "contrastive", "encoder", "tcgan"],
        ["classifier", "cptn", "protogan", "protogan-sample"],
    ]
    assert artifacts["tcgan"][1] == [artifacts["encoder"][0]] and artifacts["protogan"][1] == [artifacts["cptn"][0]]
    assert {"last.ckpt", "network-1.safetensors"} <= artifacts["protogan"][2] and "model/model.json" in artifacts[
        "classifier"
    ][2]
    (table,) = (tmp_path / "videos").glob("classifier/wandb/offline-run-*/files/media/table/tables/results*")
    table = json.loads(table.read_text())
    assert isinstance(table["data"][0][table["columns"].index("harmonic")], float)
    sections = yaml.safe_load((CONFIGS / "wandb/dashboard.yaml").read_text())["sections"]
    shown = {key for section in sections.values() for keys in section.values() for key in keys}
    assert shown | {"epoch"} <= logged
    assert sum(len(section.panels) for section in workspace("team", "project").sections) == len(shown)


def test_nothing_is_logged_to_wandb_by_default(video_experiment):
    assert list(video_experiment.rglob("metrics.csv")) and not list(video_experiment.rglob("wandb"))


def test_the_sweeps_command_is_valid(monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    sweep = yaml.safe_load((CONFIGS / "wandb/sweep.yaml").read_text())
    values = [f"--{key}={options.get('min') or options['values'][-1]}" for key, options in sweep["parameters"].items()]
    assert StageCLI([word for word in sweep["command"] if "$" not in word] + values).module().hparams.body == "mlp"
