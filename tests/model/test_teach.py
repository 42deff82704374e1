import csv
import json
import shutil
import tracemalloc
import unicodedata

import pytest
from PIL import Image

from fewforge import Classifier
from fewforge.media.synthetic import draw_images, kinds, write_video
from fewforge.model.answers import answers
from fewforge.utils.storage import load_network, save_network
from tests import samples
from tests.samples import encoded, write

NAMES = ["=1+1", "café crème", "猫"]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(NAMES):
        for shot in range(3):
            write(tmp_path / "clean" / name / f"{shot}.png", encoded(samples.picture(number).rotate(3 * shot), "PNG"))
    return tmp_path / "clean"


@pytest.fixture
def model(run, folder, encoder, tmp_path):
    run("teach", folder, "--out", tmp_path / "model", "--backbone", encoder)
    return tmp_path / "model"


def test_teach_says_what_it_found(run, folder, encoder, tmp_path):
    assert "9 images in 3 classes" in run("teach", folder, "--out", tmp_path / "first", "--backbone", encoder).out
    for path in folder.glob("*/[12].png"):
        path.unlink()
    assert "too few examples" in run("teach", folder, "--out", tmp_path / "model", "--backbone", encoder).out


def test_a_messy_folder_equals_a_clean_one(run, folder, model, encoder, tmp_path):
    messy = tmp_path / "messy"
    for path in folder.glob("*/*.png"):
        kind = ("TIFF", "BMP", "WEBP")[int(path.stem)]
        own = messy / unicodedata.normalize("NFD", path.parent.name)
        write(own / f"trip {path.stem}" / f"IMG ñ.{kind}", encoded(Image.open(path), kind, lossless=True))
        for clutter in (
            own / "._IMG.PNG",
            own / "Thumbs.db",
            messy / ".DS_Store",
            messy / "__MACOSX" / own.name / "a.png",
        ):
            write(clutter, b"\0")
    assert run("teach", messy, "--out", tmp_path / "other", "--backbone", encoder).err == ""
    assert run("classify", tmp_path / "other", folder, "--json").out == run("classify", model, folder, "--json").out


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: write(folder / "猫/torn.jpg", encoded(samples.picture())[:300]), "torn.jpg"),
        (lambda folder: (folder / "hollow").mkdir(), "hollow"),
        (lambda folder: shutil.copy(folder / "=1+1/0.png", folder / "猫/twin.png"), "twin.png"),
        (lambda folder: [shutil.rmtree(folder / name) for name in NAMES], "no class folders"),
    ],
)
def test_faults_in_a_folder_are_named(run, folder, encoder, tmp_path, damage, named):
    damage(folder)
    assert named in run("teach", folder, "--out", tmp_path / "model", "--backbone", encoder, status=2).err
    assert not (tmp_path / "model").exists()


def test_a_model_stands_alone(run, folder, encoder, tmp_path):
    own = shutil.copy(encoder, tmp_path / "own.safetensors")
    query = shutil.copy(folder / "猫/1.png", tmp_path / "query.png")
    run("teach", folder, "--out", tmp_path / "model", "--backbone", own)
    before = run("classify", tmp_path / "model", query, "--json", "--top=3").out
    shutil.rmtree(folder)
    own.unlink()
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert run("classify", moved, query, "--json", "--top=3").out == before
    assert str(tmp_path) not in (moved / "model.json").read_text()


def test_two_steps_and_forgetting(run, folder, model, encoder, tmp_path):
    whole = run("classify", model, folder, "--json").out
    run("teach", "--from", model, "--out", model, "--forget", "猫")
    assert Classifier.load(model).classes_.tolist() == NAMES[:2]
    shutil.copytree(folder / "猫", tmp_path / "more/猫")
    run("teach", tmp_path / "more", "--from", model, "--out", model)
    assert run("classify", model, folder, "--json").out == whole
    assert "new model" in run("teach", folder, "--from", model, "--out", model, "--backbone=other/net", status=2).err


def test_a_pipelines_model_grows_through_its_generator(run, image_experiment, tmp_path):
    answers_by_caption = []
    for caption in ("a plain red star", "a dotted blue disc"):
        draw_images(tmp_path / "new", kinds(11)[10:], each=1)
        next(tmp_path.glob("new/*/000.txt")).write_text(caption)
        run("teach", tmp_path / "new", "--from", image_experiment / "model", "--out", tmp_path / "grown")
        answers_by_caption += run("classify", tmp_path / "grown", tmp_path / "new", "--json", "--top=9").lines()
    assert len(answers_by_caption[0]["top"]) == 4 and answers_by_caption[0] != answers_by_caption[1]


def test_base_classes_stay_out_of_the_answers_unless_asked(run, folder, pictures, encoder, tmp_path):
    bare = shutil.copytree(pictures, tmp_path / "base", ignore=shutil.ignore_patterns("*.txt"))
    for flags, count in (([], 3), (["--keep-base"], 13)):
        run("teach", folder, "--base", bare, "--out", tmp_path / "model", "--backbone", encoder, *flags)
        assert len(Classifier.load(tmp_path / "model").classes_) == count


def test_names_descriptions_and_captions_with_an_image_text_backbone(run, tiny_dino, tiny_siglip, tmp_path):
    draw_images(tmp_path / "shapes", kinds(2), each=2)
    (tmp_path / "shapes/red star").mkdir()
    write(tmp_path / "shapes/class_07/description.txt", "a blue disc")
    outcome = run("teach", tmp_path / "shapes", "--out", tmp_path / "model", "--backbone", f"{tiny_dino}+{tiny_siglip}")
    assert "class_07, red star" in outcome.out and "12 captions" in outcome.out and outcome.err == ""
    top = run("classify", tmp_path / "model", tmp_path / "shapes", "--json", "--top=4").lines()[0]["top"]
    assert len(top) == 4 and sum(entry["probability"] for entry in top) == pytest.approx(1, abs=1e-4)
    assert len(json.loads((tmp_path / "model/model.json").read_text())["networks"]["encoders"][1]["revision"]) > 20


def test_output_forms(run, folder, model):
    query = folder / "=1+1/0.png"
    assert run("classify", model, query, "--json").lines() == [
        {"path": str(query), "label": "=1+1", "probability": pytest.approx(1, abs=0.1)}
    ]
    header, row = csv.reader(run("classify", model, query, "--csv", "--top=2").out.splitlines())
    assert header == ["path", "label", "probability", "label_2", "probability_2"] and row[1] == "'=1+1"
    assert run("classify", model, query).out.splitlines()[1].startswith("=1+1")


def test_reject_answers_null(run, model, tmp_path):
    Image.new("RGB", (64, 64), "white").save(tmp_path / "blank.png")
    assert run("classify", model, tmp_path / "blank.png", "--json", "--reject").lines()[0]["label"] is None


def test_classify_carries_on_past_unreadable_files(run, folder, model):
    write(folder / "=1+1/00.jpg", b"not an image")
    outcome = run("classify", model, folder, "missing.png", "--json", status=2)
    assert len(outcome.lines()) == 9 and "00.jpg" in outcome.err and "missing.png" in outcome.err


def test_a_long_video_piece_by_piece(run, model, tmp_path):
    write_video(tmp_path / "long.mp4", [samples.picture(2)] * 20 + [samples.picture(1)] * 15)
    pieces = run("classify", model, tmp_path / "long.mp4", "--window=1", "--json").lines()
    assert [(piece["start"], piece["label"]) for piece in pieces] == [
        (0, "猫"),
        (1, "猫"),
        (2, "café crème"),
        (3, "café crème"),
    ]


def test_classify_streams(folder, model):
    classifier, peaks = Classifier.load(model), []
    for count in (300, 300, 1500):
        tracemalloc.start()
        assert sum(1 for _ in answers(classifier, (folder / "猫/0.png" for _ in range(count)))) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_score_lists_the_mistakes(run, folder, model):
    (folder / "猫/0.png").rename(folder / "=1+1/stray.png")
    scored = run("score", model, folder, "--json").json()
    assert scored["wrong"] == [{"path": str(folder / "=1+1/stray.png"), "label": "=1+1", "answer": "猫"}]
    assert [entry["accuracy"] for entry in scored["classes"]] == [75, 100, 100]
    assert "88.9% (8 of 9)" in run("score", model, folder).out


def test_feature_files_serve_as_folders(run, clip_features, tmp_path):
    run("teach", clip_features, "--out", tmp_path)
    assert run("score", tmp_path, clip_features, "--json").json()["accuracy"] > 99
    assert run("classify", tmp_path, clip_features, "--json").lines()[-1]["label"] == "action 013"


def test_features_of_another_network_are_refused(run, folder, model, tmp_path):
    other = load_network(next(model.glob("backbone-0.*")))
    other.trunk[0].weight.neg_()
    save_network(other, tmp_path / "other.safetensors")
    run("extract", folder, "--out", tmp_path / "rows.npz", "--backbone", tmp_path / "other.safetensors")
    assert "Extract them again" in run("classify", model, tmp_path / "rows.npz", status=2).err
