"""Folders of frames and tables of time ranges, through every command."""

import shutil

import pytest

from fewforge import Classifier, clip
from fewforge.backbones.motion import MOTION
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from tests.media.drawing import moving_patch, write_clip, write_frames
from tests.model.conftest import WAYS

FLAG, BACKBONE = "--frame-folders", f"--backbone={MOTION}"


@pytest.fixture
def frames(tmp_path):
    for name in ("up", "left"):
        for seed in range(3):
            write_frames(tmp_path / "frames" / name / f"take.{seed}", moving_patch(WAYS[name], 6, seed))
    return tmp_path / "frames"


@pytest.fixture
def pile(tmp_path):
    for name in ("up", "left"):
        write_frames(tmp_path / "pile" / f"new {name}", moving_patch(WAYS[name], 6, seed=7))
    return tmp_path / "pile"


@pytest.fixture
def model(run, frames, tmp_path):
    assert "6 frame folders in 2 classes" in run("teach", frames, FLAG, BACKBONE, "--out", tmp_path / "model").out
    return tmp_path / "model"


@pytest.fixture
def table(tmp_path):
    """Three videos, which each go up, left and up again."""
    (tmp_path / "videos").mkdir()
    rows, names = ["file_name,start,end,label"], ("up", "left", "up")
    for day in range(3):
        pictures = [one for turn, name in enumerate(names) for one in moving_patch(WAYS[name], 10, 3 * day + turn)]
        write_clip(tmp_path / "videos" / f"{day}.mp4", pictures, qp="0")
        rows += [f"{day}.mp4,{turn},0:0{turn + 1},{name}" for turn, name in enumerate(names)]
    (tmp_path / "spans.csv").write_text("\n".join(rows))
    return tmp_path / "spans.csv"


def test_folders_of_frames_are_sorted_whole(run, model, pile, frames, tmp_path):
    words = "classify", model, pile, FLAG, "--json", "--sort-into", tmp_path / "sorted"
    lines = run(*words, "--html", tmp_path / "page.html", "--examples", frames).lines()
    assert [(line["path"], line["label"]) for line in lines] == [(f"{pile}/new {way}", way) for way in ("left", "up")]
    assert len(list((tmp_path / "sorted/up/new up").iterdir())) == 6
    page = (tmp_path / "page.html").read_text()
    assert page.count('class="clip"') == page.count("<img") == 2 and page.count("background-image") == 6
    assert "Already there: 2" in run(*words).err
    write_frames(pile / "new up", moving_patch(WAYS["up"], 6, seed=8))
    assert "Copied 1 " in run(*words).err and len(list((tmp_path / "sorted/up").iterdir())) == 2
    run("classify", model, pile / "new up", FLAG, "--sort-into", tmp_path / "linked", "--link")
    assert (tmp_path / "linked/up/new up").resolve() == pile / "new up"
    assert len(run("classify", model, pile, "--json").lines()) == 12


def test_the_labelling_loop_on_folders_of_frames(run, model, pile, frames, tmp_path):
    assert "6 already taught" in run("suggest", model, pile, frames, FLAG, "--copy-to", tmp_path / "round").err
    run("teach", tmp_path / "round", FLAG, "--from", model, "--out", model)
    assert run("score", model, frames, FLAG, "--json").json()["taught"] == 6
    run("teach", "--from", model, "--out", model, "--remove", pile / "new up")
    assert len(Classifier.load(model).contents.examples) == 7
    assert "not taught" in run("teach", "--from", model, "--out", model, "--remove", frames, status=2).err
    shutil.copytree(frames / "up/take.0", frames / "up/twin")
    lines = run("check", frames, FLAG, BACKBONE, "--json", "--html", tmp_path / "page.html").lines()
    assert (str(frames / "up/twin"), "copy") in [(line["path"], line["kind"]) for line in lines]
    assert f"check {frames} {FLAG}" in run("teach", frames, FLAG, BACKBONE, "--out", tmp_path / "other").out


def test_feature_files_of_folders_of_frames(run, model, pile, frames, tmp_path):
    run("extract", frames, FLAG, BACKBONE, "--out", tmp_path / "frames.npz")
    assert FeatureSet.load(tmp_path / "frames.npz").counts.tolist() == [3, 3]
    assert "2 unlabelled" in run("extract", pile, FLAG, BACKBONE, "--out", tmp_path / "pile.npz").out
    run("classify", model, tmp_path / "pile.npz", FLAG, "--files", pile, "--sort-into", tmp_path / "sorted")
    assert (tmp_path / "sorted/left/new left/frame6.png").is_file()


def test_base_classes_need_not_be_folders_of_frames(run, frames, actions, tmp_path):
    outcome = run("teach", frames, FLAG, BACKBONE, "--base", actions, "--out", tmp_path / "model")
    assert "6 videos in 2 base classes" in outcome.out and "6 frame folders" in outcome.out


def test_clips_in_python(frames, pile, table):
    model = Classifier(MOTION).teach(frames, frame_folders=True)
    assert model.predict([clip(pile / "new up"), clip(pile / "new left")]).tolist() == ["up", "left"]
    assert len(model.remove(clip(frames / "up/take.0")).contents.examples) == 5
    model, video = Classifier(MOTION).teach(table.parent, annotations=table), table.parent / "videos/0.mp4"
    assert model.predict(clip(video, 1, 2)).tolist() == ["left"]
    assert len(model.remove(clip(video, 1, 2)).contents.examples) == 8
    for wrong in ((frames,), (video, 2, 1), (video, 1), (table,)):
        with pytest.raises(InputError):
            clip(*wrong)


def test_ranges_of_one_video_form_one_group(run, table, tmp_path):
    outcome = run("teach", "--annotations", table, BACKBONE, "--out", tmp_path / "model", "--json")
    assert "9 time ranges" in outcome.err and outcome.json()["balanced_accuracy"] == 100
    assert len(set(Classifier.load(tmp_path / "model").contents.examples.groups)) == 3
    run("extract", tmp_path / "videos", "--annotations", table, BACKBONE, "--out", tmp_path / "rows.npz")
    assert run("teach", tmp_path / "rows.npz", "--out", tmp_path / "twin", "--json").json() == outcome.json()
    table.write_text("\n".join(table.read_text().splitlines()[:4]))
    alone = run("teach", "--annotations", table, BACKBONE, "--out", tmp_path / "alone", "--json").json()
    assert alone["balanced_accuracy"] is None
    assert "from one video" in run("check", "--annotations", table, BACKBONE).err


def test_a_wrong_range_is_named_by_its_times(run, table, tmp_path):
    run("teach", "--annotations", table, BACKBONE, "--out", tmp_path / "model")
    table.write_text(table.read_text().replace("2.mp4,2,0:03,up", "2.mp4,2,0:03,left"))
    place = {"path": str(tmp_path / "videos/2.mp4"), "start": 2, "end": 3}
    words = "score", tmp_path / "model", "--annotations", table
    assert run(*words, "--json", "--html", tmp_path / "page.html").json()["wrong"] == [
        place | {"label": "left", "answer": "up"}
    ]
    assert "[2 to 3 s]" in run(*words).out and "2 to 3 s" in (tmp_path / "page.html").read_text()
    assert place.items() <= run("check", "--annotations", table, BACKBONE, "--json").lines()[0].items()
