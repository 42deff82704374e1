"""Nothing that was taught gets lost, and nothing that is private gets kept."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fewforge import Classifier
from fewforge.model import store
from tests import samples
from tests.samples import encoded, write


@pytest.fixture
def model(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder)
    return tmp_path / "model"


def test_teach_refuses_to_lose_classes_or_examples(run, shapes, model, encoder):
    teach, before = ("teach", shapes, "--out", model, "--backbone", encoder), (model / "model.json").read_text()
    (shapes / "disc/0.png").unlink()
    assert "1 of its examples, in disc" in run(*teach, status=2).err
    shutil.rmtree(shapes / "star")
    assert "the classes star" in run(*teach, status=2).err and (model / "model.json").read_text() == before
    run(*teach, "--replace")
    assert Classifier.load(model).classes_.tolist() == ["disc", "square"]


def test_teach_overwrites_when_files_were_only_added_or_moved(run, shapes, model, encoder):
    (shapes / "star").rename(shapes / "asterisk")
    write(shapes / "disc/new.png", encoded(samples.picture(0, 9), "PNG"))
    run("teach", shapes, "--out", model, "--backbone", encoder)
    assert Classifier.load(model).classes_.tolist() == ["asterisk", "disc", "square"]


def test_teach_refuses_to_lose_generators_or_base_classes(run, shapes, pictures, encoder, clip_features, tmp_path):
    stored = shutil.copytree(samples.ROOT / "tests/format-1/model", tmp_path / "stored")
    assert "its trained protogan" in run("teach", clip_features, "--out", stored, status=2).err
    bare = shutil.copytree(pictures, tmp_path / "base", ignore=shutil.ignore_patterns("*.txt"))
    run("teach", shapes, "--base", bare, "--out", tmp_path / "model", "--backbone", encoder)
    assert (
        "80 of its examples" in run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder, status=2).err
    )


def test_a_reader_gets_the_new_model_if_a_save_removes_the_old_one_under_it(tmp_path, monkeypatch):
    Classifier(None).teach(np.eye(2), [0, 1]).save(tmp_path)
    read_rows = store.read_rows

    def after_a_save(*arguments):
        monkeypatch.setattr(store, "read_rows", read_rows)
        Classifier(None).teach(np.eye(3), [0, 1, 2]).save(tmp_path)
        return read_rows(*arguments)

    monkeypatch.setattr(store, "read_rows", after_a_save)
    assert Classifier.load(tmp_path).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("damage", ["a file in its place", "garbage"])
def test_a_broken_cache_is_left_out(run, shapes, encoder, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    if damage == "garbage":
        run("extract", shapes, "--out", tmp_path / "rows.npz", "--backbone", encoder)
        next(tmp_path.glob("cache/*.sqlite")).write_bytes(b"no database" * 100)
    else:
        write(tmp_path / "cache", "")
    assert run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder).err.count("without the cache")
    assert len(Classifier.load(tmp_path / "model").classes_) == 3


def test_predict_caches_nothing_unless_asked(shapes, model, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    Classifier.load(model).predict(shapes / "disc/0.png")
    assert not (tmp_path / "cache").exists()
    Classifier.load(model).transform(shapes / "disc/0.png", cache=True)
    assert any(tmp_path.glob("cache/*.sqlite"))


def test_forgetting_erases_features_from_the_cache(run, shapes, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    run("teach", shapes, "--out", (model := tmp_path / "model"), "--backbone", encoder)
    examples = Classifier.load(model).contents.examples
    run("teach", "--from", model, "--out", model, "--forget", "star")
    stored = b"".join(path.read_bytes() for path in (*tmp_path.glob("cache/*.sqlite"), *model.iterdir()))
    for label, features, copies in zip(examples.row_labels, examples.features, examples.copies, strict=True):
        assert all((row[:8].numpy().tobytes() in stored) == (label != "star") for row in (features, *copies))


def test_forgetting_says_what_a_trained_network_keeps(run, tmp_path):
    stored = shutil.copytree(samples.ROOT / "tests/format-1/model", tmp_path / "stored")
    out = run("teach", "--from", stored, "--out", stored, "--forget", "plain red disc").out
    assert "networks were trained on plain red disc" in out


def test_a_model_finds_a_local_backbone_without_storing_its_path(run, shapes, tiny_dino, tiny_siglip, tmp_path):
    home = tmp_path / "home"
    networks = [shutil.copytree(folder, home / folder.name) for folder in (tiny_dino, tiny_siglip)]
    run("teach", shapes, "--out", home / "model", "--backbone", "+".join(map(str, networks)))
    assert str(tmp_path) not in (home / "model/model.json").read_text()
    expected = run("classify", home / "model", shapes, "--json").out

    alone = shutil.copytree(home / "model", tmp_path / "deep/down/model")
    assert run("classify", alone, shapes, "--json").out == expected
    together = home.rename(tmp_path / "elsewhere")
    assert run("classify", together / "model", shapes, "--json").out == expected
    assert "--backbone FOLDER" in run("classify", alone, shapes, status=2).err
    assert run("classify", alone, shapes, "--json", "--backbone", f"{tiny_dino}+{tiny_siglip}").out == expected
    assert "no copy" in run("classify", alone, shapes, "--backbone", f"{tiny_siglip}+{tiny_dino}", status=2).err


def test_a_pickle_holds_no_pretrained_weights(tiny_dino):
    pictures = [samples.picture(number) for number in range(2)]
    model = Classifier(str(tiny_dino)).teach(pictures, [0, 1])
    expected, pickled = model.predict_proba(pictures), pickle.dumps(model)
    assert len(pickled) < (tiny_dino / "model.safetensors").stat().st_size / 2
    np.testing.assert_allclose(pickle.loads(pickled).predict_proba(pictures), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_loaded_model_works_after_a_fork(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 512))
    Classifier(None).teach(x, np.arange(300) % 3).save(tmp_path)
    script = f"""
import os, signal, numpy, torch, fewforge
torch.set_num_threads(2)
model = fewforge.Classifier.load({str(tmp_path)!r})
if os.fork() == 0:
    signal.alarm(20)
    os._exit(len(model.predict(numpy.ones((300, 512)))) != 300)
raise SystemExit(os.wait()[1] != 0)
"""
    assert (
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "2"}, cwd=samples.ROOT
        ).returncode
        == 0
    )
