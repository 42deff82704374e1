"""`make stress`: kills commands at random moments, runs them in pairs, and fills their disk.

After each fault, whatever is there must load, and running the command again must end as an unbroken run does.
The full disk is a small tmpfs, so that part needs Linux and the right to mount one in a user namespace.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Forking is safe only without thread pools.

import numpy as np
import torch

import cli
import commands.stage  # noqa: F401
import fewforge.reports.page  # noqa: F401  Imported before forking, so that kills fall in the work and not in imports.
from fewforge import Classifier
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_images, kinds
from fewforge.utils.storage import load_network
from lightning_modules.callbacks import read_checkpoint
from tests import samples


def start(arguments, cache):
    if child := os.fork():
        return child
    os.environ["FEWFORGE_CACHE"] = str(cache)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    status = 1
    try:
        status = cli.main(list(map(str, arguments)))
    finally:
        os._exit(status)


def wait(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def check_whole(out):
    """Every file that has its real name must load."""
    loaders = {"*.npz": FeatureSet.load, "*.ckpt": read_checkpoint, "network-*": load_network}
    loaders |= {
        "model.json": lambda path: Classifier.load(path.parent),
        "results.json": lambda path: samples.results_of(path.parent),
    }
    for pattern, load in loaders.items():
        for path in out.rglob(pattern):
            if not path.name.startswith("."):
                load(path)


def jobs(root):
    """For each command: its arguments for an output folder, and how to read its result."""
    draw_images(root / "pictures", kinds(10), each=24)
    draw_images(root / "more", kinds(16)[10:], each=20, captions=False)
    samples.clip_features().save(root / "clips.npz")
    encoder = samples.random_encoder(root / "encoder.safetensors")
    Classifier(str(encoder)).teach([samples.picture(0), samples.picture(1)], ["a", "b"]).save(root / "first")
    config = samples.ROOT / "configs/demo-videos/protogan-sample.yaml"

    def teach(out):
        if not (out / "model").exists():
            shutil.copytree(root / "first", out / "model")
        return ["teach", root / "more", "--from", out / "model", "--out", out / "model"]

    return {
        "extract": (
            lambda out: [
                "extract",
                root / "pictures",
                "--out",
                out / "rows.npz",
                "--backbone",
                encoder,
                "--text-encoder=hashed",
            ],
            lambda out: FeatureSet.load(out / "rows.npz").features,
        ),
        "fit": (
            lambda out: [
                "fit",
                "--config",
                config,
                "--data.path",
                root / "clips.npz",
                "--out",
                out,
                "--trainer.max_epochs=6",
                "--model.runs_at_once=2",
                "--checkpoint_seconds=0",
            ],
            lambda out: [samples.weights_of(out, "protogan-sample", run) for run in range(3)],
        ),
        "pipeline": (
            lambda out: samples.image_pipeline(
                root / "pictures", out, "--checkpoint_seconds=0", "--model.batch_size=32"
            ),
            lambda out: torch.tensor([row["top1"] for row in samples.results_of(out)]),
        ),
        "teach --from": (teach, lambda out: Classifier.load(out / "model").predict_proba(np.ones((1, 256)))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="in all, shared among the four commands")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp(
            "unshare",
            ["unshare", "--map-root-user", "--mount", sys.executable, "-m", "tests.stress", "--inside", *sys.argv[1:]],
        )
    rng, counts = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["FEWFORGE_CACHE"] = str(root / "cache")
        for job, (arguments, result) in jobs(root).items():
            out, began = root / job / "unbroken", time.monotonic()
            assert wait(start(arguments(out), out / "cache")) == 0
            seconds, expected = time.monotonic() - began, result(out)
            size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())

            def recover(out, arguments=arguments, result=result, expected=expected):
                check_whole(out)
                assert wait(start(arguments(out), out / "cache")) == 0
                torch.testing.assert_close(result(out), expected)

            while counts[job, "kills"] < -(-options.kills // 4):
                out = Path(tempfile.mkdtemp(dir=root / job))
                child = start(arguments(out), out / "cache")
                time.sleep(rng.uniform(0, seconds))
                finished = {path: path.stat().st_mtime_ns for path in out.rglob("network-*")}
                os.kill(child, signal.SIGKILL)
                counts[job, "kills"] += wait(child) == -signal.SIGKILL
                recover(out)
                assert finished == {path: path.stat().st_mtime_ns for path in finished}, "finished work was redone"
                shutil.rmtree(out)

            out = root / job / "shared"
            assert [wait(child) for child in [start(arguments(out), out / "cache") for _ in range(2)]] == [0, 0]
            recover(out)
            counts[job, "pairs"] += 1

            for share in (0.02, 0.15, 0.5, 0.9):
                (out := root / job / f"full-{share}").mkdir()
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", out], check=True)
                words = arguments(out)
                used = shutil.disk_usage(out).used
                subprocess.run(
                    ["mount", "-o", f"remount,size={used + 4096 + int(share * (size - used))}", out], check=True
                )
                status = wait(start(words, out / "cache"))
                assert status in (0, 2), f"{job} ended without a message on a full disk"
                counts[job, "full disks"] += status == 2
                subprocess.run(["mount", "-o", "remount,size=1g", out], check=True)
                recover(out)
                subprocess.run(["umount", "--lazy", out], check=True)
            print(
                job,
                "survived",
                ", ".join(f"{count} {fault}" for (own, fault), count in counts.items() if own == job),
                flush=True,
            )


if __name__ == "__main__":
    main()
