"""Checks on real birds, flowers and clips. They run when FEWFORGE_DATA names a folder that holds them."""

import os
import shutil
from pathlib import Path

import pytest

from fewforge import Classifier
from fewforge.backbones import DEFAULT_WIDTHS
from fewforge.features import FeatureSet, widths_of
from tests import samples

DATA = Path(os.environ.get("FEWFORGE_DATA", ""))
pytestmark = pytest.mark.skipif("FEWFORGE_DATA" not in os.environ, reason="FEWFORGE_DATA is not set")


def test_captions_gain_three_points_on_birds(run, tmp_path):
    keys = ["--model.shots=[1]", "--model.ways=[null]", "--model.ablations=[]", "--model.figures=false"]
    run("pipeline", "cub", "--data", DATA / "features/cub_halfresnet18.npz", "--out", tmp_path, "--quick", *keys)
    gains = {row["method"]: row.get("gain") for row in samples.results_of(tmp_path)}
    assert gains["auto"] > gains["multimodal"] >= 3


@pytest.mark.parametrize(
    ("name", "shot", "least"),
    [("cub_halfresnet18", 1, 35.5), ("flowers_halfresnet18", 5, 69.5), ("cub_dinov2s", 5, 92.8)],
)
def test_auto_on_images(run, name, shot, least):
    assert (
        run("evaluate", DATA / f"features/{name}.npz", "--shot", shot, "--json").json()["results"][1]["top1"] >= least
    )


def test_auto_on_ucf101(run):
    auto = run(
        "evaluate", DATA / "features/ucf101_dinov2s.npz", "--generalized", "--runs=2", "--split-by=clip", "--json"
    ).json()["results"][1]
    assert auto["harmonic"] > 70 and auto["gain"] > 30


def test_the_official_layouts_give_the_published_splits():
    from datamodules.image_text import ImageTextData

    for layout, base, novel in (("cub", 8855, 2933), ("flowers", 7034, 1155)):
        data = ImageTextData(layout=layout, path=str(DATA / layout), backbone="")
        assert [len(data.rows(data.runs[0], part)) for part in ("base", "novel")] == [base, novel]


def test_original_hmdb51_files_extract(run, tmp_path):
    run(
        "extract", DATA / "videos/hmdb51_originals", "--out", tmp_path / "clips.npz", "--backbone=facebook/dinov2-small"
    )
    rows = FeatureSet.load(tmp_path / "clips.npz")
    assert rows.outputs().features.shape == (5, 384) and "IamLegend_jump" in rows.groups


def test_teach_with_the_default_backbones_knows_a_class_by_its_name(run, tmp_path):
    for name in ("017.Cardinal", "073.Blue_Jay", "087.Mallard", "188.Pileated_Woodpecker"):
        photos = sorted((DATA / "cub/CUB_200_2011/images" / name).iterdir())
        for side, chosen in (("taught", photos[: 2 * ("Mallard" not in name)]), ("unseen", photos[2:7])):
            (tmp_path / side / name).mkdir(parents=True)
            for photo in chosen:
                shutil.copy(photo, tmp_path / side / name)
    run("teach", tmp_path / "taught", "--out", tmp_path / "model")
    assert run("score", tmp_path / "model", tmp_path / "unseen", "--json").json()["accuracy"] >= 95


def test_teach_and_score_on_traffic_signs_with_no_flags(run, tmp_path):
    for name in ("30_kmh", "80_kmh", "vorbeifahren_rechts"):
        files = sorted((DATA / "domains/gtsrb" / name).iterdir())
        for side, chosen in (("taught", files[:2]), ("unseen", files[2:6])):
            (tmp_path / side / name).mkdir(parents=True)
            for file in chosen:
                shutil.copy(file, tmp_path / side / name)
    run("teach", tmp_path / "taught", "--out", tmp_path / "model")
    assert run("score", tmp_path / "model", tmp_path / "unseen", "--json").json()["accuracy"] >= 90
    views = Classifier.load(tmp_path / "model").contents.encoders.views
    assert (sum(widths_of(views)), sum(view.width for view in views if view.part == "output")) == DEFAULT_WIDTHS
