import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.media.synthetic import draw_images, kinds
from fewforge.model import suggestions

RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(8, 64))
Y = np.repeat(np.arange(4), 40)
X = CENTRES[Y] + 0.5 * RNG.normal(size=(160, 64))
TAUGHT = np.flatnonzero(np.arange(160) % 40 < 4)
MODEL = Classifier(None).teach(X[TAUGHT], Y[TAUGHT])


def around(centre, count, spread=0.05):
    return centre + spread * np.random.default_rng(count).normal(size=(count, 64))


@given(st.integers(1, 200), st.lists(st.integers(0, 159), min_size=1, max_size=40))
def test_it_picks_each_untaught_file_at_most_once(count, rows):
    picked = [rows[index] for index in MODEL.suggest(X[rows], count)]
    assert len(picked) == len(set(picked) - set(TAUGHT)) == min(count, len(set(rows) - set(TAUGHT)))


def test_doubtful_files_come_first_but_a_burst_of_them_only_once():
    bursts = [around((CENTRES[a] + CENTRES[b]) / 2, 10 + a) for a, b in ((0, 1), (2, 3))]
    picks = MODEL.suggest(np.concatenate([*bursts, X]), 3)
    assert sum(pick < 10 for pick in picks) == 1 and sum(10 <= pick < 22 for pick in picks) == 1


@pytest.mark.parametrize("most", [2000, 30])
def test_it_includes_what_looks_like_no_class_even_if_the_model_is_sure(monkeypatch, most):
    monkeypatch.setattr(suggestions, "MOST_CANDIDATES", most)
    strange = around(2 * CENTRES[0] + 2 * CENTRES[7], 2)
    assert MODEL.predict_proba(strange).max(1).min() > 0.9 and not MODEL.is_familiar(strange).any()
    assert min(MODEL.suggest(np.concatenate([strange, X]), 4)) < 2


def test_the_order_of_the_files_does_not_matter():
    assert MODEL.suggest(X, 8) == [159 - index for index in MODEL.suggest(X[::-1], 8)]


@pytest.mark.parametrize("count", [0, -1, 2.5])
def test_a_wrong_count_is_named(count):
    with pytest.raises(InputError, match="count"):
        MODEL.suggest(X, count)


def test_files_and_their_rows_are_known_as_taught(shapes, encoder):
    files = sorted(shapes.glob("*/*.png"))
    model = Classifier(str(encoder)).teach(files[::2], [file.parent.name for file in files[::2]])
    for x in (files, model.transform(files), [file.read_bytes() for file in files]):
        assert sorted(model.suggest(x)) == [1, 3, 5, 7, 9, 11]


def test_the_loop_from_names_alone(run, pair, tmp_path):
    draw_images(pile := tmp_path / "pile", kinds(3), each=4, captions=False)
    model, names = tmp_path / "model", ["AC/DC", "lemon", "lime, green"]
    assert (
        "names alone"
        in run("teach", "--classes", 'lemon, "lime, green",AC/DC,', "--out", model, "--backbone", pair).out
    )
    assert Classifier.load(model).classes_.tolist() == names
    seen = set()
    for turn, count in enumerate((5, 5, 2)):
        lines = run("suggest", model, pile, "--count=5", "--json", "--copy-to", batch := tmp_path / str(turn)).lines()
        assert len(lines) == count
        seen |= {line["path"] for line in lines}
        assert sorted(folder.name for folder in batch.iterdir()) == ["AC%2FDC", "lemon", "lime, green"]
        copied = sorted(file.parent.name for file in batch.glob("*/*.png"))
        assert copied == sorted(line["label"].replace("/", "%2F") for line in lines)
        shutil.move(next(batch.glob("*/*.png")), batch / "AC%2FDC/moved.png")
        run("teach", batch, "--from", model, "--out", model)
    assert len(seen) == 12 and Classifier.load(model).classes_.tolist() == names
    assert "0 suggested, 12 already taught" in run("suggest", model, pile).err


def test_a_batch_with_empty_folders_teaches_a_backbone_that_reads_no_text(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", model := tmp_path / "model", "--backbone", encoder)
    draw_images(tmp_path / "pile", kinds(1), each=2, captions=False)
    assert "guess" in run("suggest", model, tmp_path / "pile", "--count=1", "--copy-to", tmp_path / "next").out
    run("teach", tmp_path / "next", "--from", model, "--out", model)
    assert len(Classifier.load(model).contents.examples) == 13
    assert "image-text" in run("teach", "--classes=a,b", "--from", model, "--out", model, status=2).err


def test_one_empty_folder_is_no_model(run, pair, tmp_path):
    (tmp_path / "photos/lemon").mkdir(parents=True)
    assert "no examples" in run("teach", tmp_path / "photos", "--out", tmp_path / "m", "--backbone", pair, status=2).err


@pytest.mark.parametrize("text", ["lemon lime", "lemon;lime", "lemon,lemon", ","])
def test_one_name_alone_is_refused(run, capsys, tmp_path, text):
    with pytest.raises(SystemExit):
        run("teach", "--classes", text, "--out", tmp_path / "model")
    assert "two names" in capsys.readouterr().err
