"""Real processes on loopback."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import torch
from pytorch_lightning import Callback
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.trainer.connectors.accelerator_connector import _AcceleratorConnector

from fewforge.features import FeatureSet
from tests import samples
from tests.samples import command, image_pipeline, results_of, video_pipeline


class RankRecorder(Callback):
    """Each rank writes the sum of each row of its first epoch and its last weights."""

    def __init__(self):
        self.rows = []

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.current_epoch == 0:
            self.rows.append(
                batch["images" if "images" in batch else "features"].flatten(batch["labels"].ndim).float().sum(-1)
            )

    def on_train_end(self, trainer, module):
        torch.save(
            {"rows": torch.cat(self.rows), "weights": module.state_dict()},
            Path(trainer.default_root_dir) / f"rank-{trainer.global_rank}.pt",
        )


RECORDED = f"--trainer.callbacks+={RankRecorder.__module__}.RankRecorder"


def check_ranks(out, stages):
    for stage in stages:
        first, second = (torch.load(out / stage / f"rank-{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
        assert len(first["rows"]) == len(second["rows"]) and not torch.equal(first["rows"], second["rows"])
        if stage in ("encoder", "tcgan", "contrastive"):
            assert not torch.isin(first["rows"], second["rows"]).any()


def check_one_rank_scores_alike(run, out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    run(
        "test",
        "--config",
        copy / "classifier/config.yaml",
        "--out",
        copy,
        "--trainer.devices=1",
        "--trainer.num_nodes=1",
        "--trainer.strategy=auto",
    )
    assert (
        json.loads((copy / "results.json").read_text())["settings"]["stages"]["classifier"]["trainer"]["devices"] == 1
    )
    assert results_of(copy) == results_of(out)


def test_the_image_pipeline_on_two_processes(run, pictures, tmp_path):
    done = command(*image_pipeline(pictures, tmp_path / "out", "--config=ddp-cpu", "--model.episodes=30000", RECORDED))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    check_ranks(tmp_path / "out", ("encoder", "tcgan", "contrastive"))
    check_one_rank_scores_alike(run, tmp_path / "out", tmp_path)


def test_the_video_pipeline_on_two_nodes_through_torchrun(run, clip_features, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    arguments = video_pipeline(
        clip_features,
        tmp_path / "out",
        "--trainer.accelerator=cpu",
        "--trainer.num_nodes=2",
        "--model.runs_at_once=1",
        RECORDED,
    )
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={rank}", samples.ROOT / "cli.py", *arguments]) for rank in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    check_ranks(tmp_path / "out", ("cptn", "protogan", "protogan-sample"))
    check_one_rank_scores_alike(run, tmp_path / "out", tmp_path)


def test_extraction_on_two_processes(run, pictures, encoder, tmp_path):
    arguments = ["extract", pictures, "--backbone", encoder, "--text-encoder=hashed", "--out"]
    done = command(
        *arguments,
        tmp_path / "two.npz",
        "--trainer.accelerator=cpu",
        "--trainer.devices",
        "2",
        FEWFORGE_CACHE=str(tmp_path),
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    run(*arguments, tmp_path / "one.npz")
    one, two = (FeatureSet.load(tmp_path / name) for name in ("one.npz", "two.npz"))
    assert one.ids.tolist() == two.ids.tolist()
    torch.testing.assert_close(one.features, two.features, atol=0.02, rtol=0.02)


def test_every_stage_trains_in_fp16_with_a_gradient_scaler(run, pictures, clip_features, tmp_path, monkeypatch):
    """Lightning would turn 16-mixed into bf16 on a CPU, and never reach the scaler. `make gpu` covers the others."""
    keys = ["--trainer.accelerator=cpu"]
    monkeypatch.setattr(
        _AcceleratorConnector,
        "_check_and_init_precision",
        lambda _: MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 256)),
    )
    run(*image_pipeline(pictures, tmp_path / "images", *keys))
    run(*video_pipeline(clip_features, tmp_path / "videos", *keys, "--runs=1"))
    assert results_of(tmp_path / "images")[-1]["top1"] > 60
    assert all(row["seen"] > 50 for row in results_of(tmp_path / "videos"))
