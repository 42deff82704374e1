"""`make gpu`: every module and command on the accelerator at hand, in each precision, beside the CPU in float32.

All data is synthetic and nothing is downloaded. The status is 1 if any result is off.
"""

import argparse
import contextlib
import csv
import io
import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import torch

import cli
from benchmarks.twins import twin_ratios
from fewforge import Classifier
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, draw_images, kinds
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table
from fewforge.utils.devices import best_device, has_fast_bf16, named_device
from tests import samples

REFERENCE = ("cpu", "32-true")
# Devices draw different noise, so trained results agree only as two seeds would.
LOSS_TOLERANCE, ACCURACY_TOLERANCE = 0.25, 12
LEAST_COSINE, LEAST_AGREEMENT = 0.99, 0.9
# The loss that is compared, and whether the stage belongs to the image pipeline.
STAGES = {
    "encoder": ("train/loss", True),
    "tcgan": ("train/discriminator_loss", True),
    "contrastive": ("train/loss", True),
    "cptn": ("train/loss", False),
    "protogan": ("train/reconstruction", False),
    "protogan-sample": ("train/reconstruction", False),
    "classifier": ("train/loss", False),
}


def precisions(device):
    """On a CPU, Lightning turns 16-mixed into bf16-mixed. Emulated bfloat16 is slow, but still runs."""
    if device.type == "cpu":
        return ["bf16-mixed"]
    return ["32-true", "16-mixed", *["bf16-mixed"] * has_fast_bf16(device.type)]


def command(*words):
    """The command's standard output and its seconds."""
    start, output = time.perf_counter(), io.StringIO()
    with contextlib.redirect_stdout(output):
        cli.main([*map(str, words), "--debug"])
    return output.getvalue(), time.perf_counter() - start


def last_loss(stage_folder, name):
    rows = csv.DictReader((stage_folder / "logs/version_0/metrics.csv").read_text().splitlines())
    return float([row[name] for row in rows if row[name]][-1])


def train(root, device, precision, epochs):
    """Each stage's loss and each pipeline's accuracy, with the seconds that they took."""
    found, out = {}, root / f"{device}-{precision}".replace(":", "-")
    common = ["--device", device, "--trainer.precision", precision, "--data.validation_classes=3"]
    images = [*common, "--data.path", root / "images", "--data.novel_classes=5", "--out", out / "images"]
    videos = [*common, "--data.path", root / "clips.npz", "--data.runs=1", "--out", out / "videos"]
    for stage, (loss, on_images) in STAGES.items():
        config = ["--config", cli_config("demo-images" if on_images else "demo-videos", stage)]
        keys = [*config, *(images if on_images else videos), *["--model.image_size=32"] * (stage == "encoder")]
        limits = [] if stage == "classifier" else [f"--trainer.max_epochs={epochs}"]
        _, seconds = command("fit", *keys, *limits)
        found[f"fit {stage}"] = last_loss(keys[keys.index("--out") + 1] / stage, loss), LOSS_TOLERANCE, seconds
        for action in ("validate", "predict", *["test"] * (stage != "classifier")):
            command(action, *keys, *limits)
    _, seconds = command(
        "fit", "--config", cli_config("demo-images", "classifier"), *images, "--evaluation.episodes=50"
    )
    for side, metric in (("images", "top1"), ("videos", "harmonic")):
        rows = samples.results_of(out / side)
        found[f"{metric} on {side}, all rows"] = sum(row[metric] for row in rows) / len(rows), ACCURACY_TOLERANCE, None
    keys = "--runs=2", "--model.runs_at_once=2", "--evaluation.shots=[1]", "--evaluation.methods=[anchored-proto]"
    _, seconds = command(
        "pipeline", "demo-videos", "--data", root / "clips.npz", "--out", out / "stack", "--quick", *common[:4], *keys
    )
    found["pipeline, with stacked runs"] = samples.results_of(out / "stack")[0]["harmonic"], ACCURACY_TOLERANCE, seconds
    return found


def cli_config(experiment, stage):
    return samples.ROOT / "configs" / experiment / f"{stage}.yaml"


def training_rows(root, device, epochs):
    reference = train(root, *REFERENCE, epochs)
    for precision in precisions(device):
        for job, (value, tolerance, seconds) in train(root, str(device), precision, epochs).items():
            expected, _, cpu_seconds = reference[job]
            allowed = tolerance if tolerance > 1 else tolerance * abs(expected)
            yield (
                job,
                precision,
                f"{value:.3g}, CPU {expected:.3g}",
                abs(value - expected) <= allowed,
                ratio(cpu_seconds, seconds),
            )


def extraction_rows(root, device, backbones):
    for name, (backbone, folder) in backbones.items():
        results = {}
        for place, precision in (REFERENCE, *((device, precision) for precision in precisions(device))):
            keys = ["--device", place, "--trainer.precision", precision, "--text-encoder=hashed"]
            _, seconds = command("extract", root / folder, "--backbone", backbone, "--out", root / "rows.npz", *keys)
            results[str(place), precision] = FeatureSet.load(root / "rows.npz").features, seconds
        expected, cpu_seconds = results.pop(REFERENCE)
        for (_, precision), (features, seconds) in results.items():
            cosine = torch.cosine_similarity(features, expected).min().item()
            yield (
                f"extract, {name}",
                precision,
                f"least cosine {cosine:.4f}",
                cosine >= LEAST_COSINE,
                ratio(cpu_seconds, seconds),
            )


def answers(root, device, backbone):
    """What each of the practitioner's commands answers, as a list, and its seconds."""
    model, on, found = root / f"model-{device}".replace(":", "-"), ("--device", device), {}
    text, seconds = command("teach", root / "examples", "--out", model, "--backbone", backbone, "--json", *on)
    found["teach"] = list(json.loads(text)["recall"]), seconds
    for words in (("classify", model, root / "unseen"), ("suggest", model, root / "unseen", "--count=40")):
        text, seconds = command(*words, "--json", *on)
        found[words[0]] = sorted((line["path"], line["label"]) for line in map(json.loads, text.splitlines())), seconds
    text, seconds = command("score", model, root / "unseen", "--json", *on)
    found["score"] = [json.loads(text)["accuracy"] > 50], seconds
    text, seconds = command("check", root / "examples", "--backbone", backbone, "--json", *on)
    found["check"] = [len(text.splitlines()) < 3], seconds
    text, seconds = command("evaluate", root / "clips.npz", "--generalized", "--runs=1", "--json", *on)
    found["evaluate"] = [row["harmonic"] > 50 for row in json.loads(text)["results"]], seconds
    _, seconds = command("export", model, "--bundle", bundle := model.with_name(f"{model.name}-bundle"), *on)
    files = sorted((root / "unseen").glob("*/*.png"))
    found["export, and predict in Python"] = Classifier.load(bundle, device=device).predict(files).tolist(), seconds
    found["info"] = [command("info", model, *on)[0].count(kinds(4)[0].name)], None
    return found


def command_rows(root, device, backbone):
    reference = answers(root, "cpu", backbone)
    for job, (own, seconds) in (reference if device.type == "cpu" else answers(root, str(device), backbone)).items():
        expected, cpu_seconds = reference[job]
        share = sum(one == other for one, other in zip(own, expected, strict=True)) / len(own)
        if device.type == "cpu":  # There is nothing to compare with, so the answers only have to be sound.
            yield job, "default", "ran", all(own), ""
        else:
            yield (
                job,
                "default",
                f"{share:.0%} as on the CPU",
                all(own) and share >= LEAST_AGREEMENT,
                ratio(cpu_seconds, seconds),
            )


def ratio(cpu_seconds, seconds):
    return f"{cpu_seconds / seconds:.1f}" if seconds else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=named_device, default=best_device())
    parser.add_argument("--backbone", action="append", default=[], help="also check this pretrained backbone")
    parser.add_argument("--small", action="store_true", help="fewer epochs and steps, for a test")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        os.environ.update(FEWFORGE_CACHE=str(root / "cache"), FEWFORGE_CACHE_GB="0")
        draw_images(root / "images", kinds(14), each=12)
        draw_images(root / "examples", kinds(4), each=3, seed=1, captions=False)
        draw_images(root / "unseen", kinds(4), each=10, seed=2, captions=False)
        draw_clips(root / "videos", kinds(2), sources=2)
        samples.clip_features(classes=18).save(root / "clips.npz")
        for name in ("dino", "siglip"):
            (root / name).mkdir()
        pair = f"{samples.tiny_dino(root / 'dino')}+{samples.tiny_siglip(root / 'siglip')}"
        encoder = root / "-".join(REFERENCE) / "images/encoder/network-0.safetensors"
        backbones = {"small random DINOv2 and SigLIP": (pair, "videos"), "the trained encoder": (encoder, "unseen")}
        backbones |= {name: (name, "videos") for name in options.backbone}
        rows = [
            *training_rows(root, options.device, epochs=2 if options.small else 10),
            *extraction_rows(root, options.device, backbones),
            *command_rows(root, options.device, f"{encoder}+{pair}"),
        ]
    cells = [
        [job, precision, result, "yes" if agrees else "NO", speed] for job, precision, result, agrees, speed in rows
    ]
    header = ["job", "precision", "result", "agrees", "times the CPU's speed"]
    print_table(Table("", f"{options.device} beside the CPU in float32, on synthetic data", header, cells))
    print_table(twin_ratios(options.device, options.small))
    sys.exit(not all(row[3] for row in rows))


if __name__ == "__main__":
    main()
