"""Every target, on small files in the official layouts, and the report that comes of it."""

import csv
import json
import os
import re
import shutil
import subprocess
from argparse import Namespace

import pytest
import torch

from commands.reproduce import inputs
from commands.runner.cli import StageCLI
from commands.runner.config_files import CONFIGS
from datamodules.datasets.cub import read_cub
from fewforge.backbones import DEFAULT_VIDEO_BACKBONE
from fewforge.media.synthetic import write_video
from fewforge.reports.page import write_report
from fewforge.reports.published import TITLES, datasets_of
from fewforge.reports.tables import Table
from tests import samples

SMALL = ["--quick", "--runs=1", "--trainer.max_epochs=1"]


def write_videos(root, classes, name):
    for label in range(classes):
        for clip in range(7):
            frames, path = [samples.picture(label, clip).resize((32, 32))] * 2, root / name(f"act_{label}", clip)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(samples.seq_bytes(frames)) if path.suffix == ".seq" else write_video(path, frames)


def write_c3d(path):
    layers = ("1", "2", "3a", "3b", "4a", "4b", "5a", "5b")
    weights = {f"conv{name}.weight": torch.randn(2, 3 if name == "1" else 2, 3, 3, 3).abs() / 40 for name in layers}
    weights |= {f"conv{name}.bias": torch.ones(2) for name in layers} | {
        "fc6.weight": torch.randn(32, 32),
        "fc6.bias": torch.ones(32),
    }
    torch.save(weights, path)


def made(out, dataset):
    names = {path.stem for path in (out / dataset).glob("*/*") if path.suffix in (".tex", ".pdf")}
    return names >= {name for name in TITLES if dataset in datasets_of(name)}


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    root = tmp_path_factory.mktemp("birds")
    samples.write_cub(root / "data/cub", classes=56, each=21, novel=50)
    samples.write_flowers(root / "data/flowers", classes=9, each=21, novel=5)
    keys = ["--data.text_encoder=hashed", "--model.image_size=16", "--model.episodes=3", "--model.snapshots=1"]
    done = samples.command("reproduce", "multimodal", "--data", root / "data", "--out", root, *SMALL, *keys)
    assert done.returncode == 0 and "Not made" not in done.stdout, done.stderr
    return root


def test_the_image_paper(birds):
    assert made(birds, "cub") and made(birds, "flowers")
    rows = list(csv.DictReader((birds / "cub/tables/multimodal-table-2.csv").read_text().splitlines()))
    row = next(row for row in rows if (row["method"], row["shot"]) == ("multimodal", "1"))
    ours = next(
        row
        for row in samples.results_of(birds / "cub")
        if (row["method"], row["way"], row["shot"]) == ("multimodal", 5, 1)
    )
    assert float(row["top1 paper"]) == 75.01
    assert float(row["top1 difference"]) == pytest.approx(ours["top1"] - 75.01, abs=0.01)
    assert str(birds) not in (birds / "cub/results.json").read_text()
    assert rows[0]["method"] == "MAML (quoted)" and rows[0]["top1 ours"] == ""


def test_the_video_paper(run, encoder, tmp_path):
    data = tmp_path / "data"
    write_videos(data / "ucf101/UCF-101", 4, lambda label, clip: f"{label}/v_{label}_g{clip + 1:02}_c01.avi")
    write_videos(data / "hmdb51", 4, lambda label, clip: f"{label}/#film_({clip})_{label}_u_nm_np1_ba_goo_0.avi")
    write_videos(data / "olympic", 4, lambda label, clip: f"{label}/-9t7-hXcl4{clip}_00648_00780.seq")
    common = ["--data", data, "--out", tmp_path, *SMALL, "--data.novel_classes=2", "--model.hidden=8"]
    backbones = [
        StageCLI(["fit", f"--config={CONFIGS / name}/cptn.yaml"]).build("data").backbone
        for name in ("ucf101", "hmdb51", "olympic", "jhmdb")
    ]
    assert backbones == [DEFAULT_VIDEO_BACKBONE] * 4
    assert inputs("ucf101", Namespace(data=data, features=None, backbone=None)) == ["--data", str(data / "ucf101")]
    write_c3d(data / "c3d.pickle")
    assert "protogan-figure-2.png" in run("reproduce", "protogan-figure-2", *common).out
    shutil.rmtree(data / "olympic")
    listing = run("reproduce", "all", *common, "--backbone", encoder).out
    assert all(made(tmp_path, dataset) for dataset in ("ucf101", "hmdb51", "olympic"))
    assert all(str(data / dataset) in listing.partition("Not made")[2] for dataset in ("cub", "flowers", "olympic"))
    assert "stand in for C3D" in (tmp_path / "ucf101/report.html").read_text()
    assert "stand in for C3D" not in (tmp_path / "olympic/report.html").read_text()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_has_every_target_and_passes_its_variables():
    variables = ["DATA=d", "FEATURES=f", "QUICK=1", "DEVICES=2", "PRECISION=16-mixed", "WANDB=1"]
    printed = subprocess.run(
        ["make", "--dry-run", "help", *TITLES, *variables], cwd=samples.ROOT, capture_output=True, text=True, check=True
    ).stdout
    for name in TITLES:
        line = " ".join(next(line for line in printed.splitlines() if f"reproduce {name} " in line).split())
        assert line.endswith(
            '--data "d" --features "f" --out "runs" --quick '
            "--trainer.devices 2 --trainer.precision 16-mixed --config wandb"
        )
        assert printed.count(f" {name}") >= 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(birds, tmp_path):
    results = json.loads((birds / "cub/results.json").read_text())
    hostile = r"<img src=x onerror=document.title='ran'> $\frac$"
    results["settings"]["split"]["novel"][0] = results["analysis"]["retrieval"][0]["shot"]["caption"] = hostile
    listing = read_cub(birds / "data/cub")
    write_report(results, tmp_path, [item for item in listing.items if item.label in listing.novel])
    probe = """<script>onload = () => document.title += ` ${[...document.images].filter(i => i.naturalWidth).length}
        of ${document.images.length}, ${document.documentElement.scrollWidth <= innerWidth},
        ${performance.getEntriesByType("resource").length}`</script>"""
    page = samples.write(tmp_path / "alone/report.html", (tmp_path / "report.html").read_text() + probe)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert " ".join(re.search("(?s)<title>(.*?)</title>", shown)[1].split()) == "fewforge report: cub 9 of 9, true, 0"
    assert "&lt;img src=x" in shown and "stand in for char-CNN-RNN" in shown and "image_size 16, not 224" in shown


def test_names_stay_text_in_csv_and_latex():
    table = Table("t", "50% & more", ["name", "gain"], [["=cmd()", -1.5], [r"[a_b] \input{x}", None]])
    assert table.csv().splitlines()[1] == "'=cmd(),-1.5"
    assert r"{[}a\_b] \textbackslash{}input\{x\} &  \\" in table.latex() and r"50\% \& more" in table.latex()
