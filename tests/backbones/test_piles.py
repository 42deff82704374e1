"""`extract` on unlabelled folders, and what its files say about local networks."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from fewforge import Classifier
from fewforge.backbones import Backbone, extraction
from fewforge.backbones.base import Encoder
from fewforge.features import FeatureSet
from tests import samples
from tests.samples import encoded, write

KILLED_AT_THE_SECOND_COMMIT = """
import os, signal, sys, cli
from fewforge.backbones.cache import Cache

def put(cache, entries, put=Cache.put):
    put(cache, entries)
    Cache.put = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

Cache.put = put
cli.main(sys.argv[1:])
"""


def draw(root, *names):
    return [write(root / name, encoded(samples.picture(number), "PNG")) for number, name in enumerate(names)]


@pytest.fixture
def extract(run, encoder, tmp_path):
    def extract_folder(folder, *more, status=0):
        outcome = run("extract", folder, "--backbone", encoder, "--out", tmp_path / "rows.npz", *more, status=status)
        return FeatureSet.load(tmp_path / "rows.npz"), outcome

    return extract_folder


def test_a_flat_folder_is_unlabelled_unless_a_table_labels_it(extract, encoder, tmp_path):
    files = draw(pile := tmp_path / "pile", "a.png", "b.png", "c")
    (pile / "empty").mkdir()
    rows, _ = extract(pile)
    assert rows.classes == [""] and rows.ids.tolist() == ["a.png", "b.png", "c"] and rows.recipe
    assert torch.equal(rows.features, extraction.extract_features(Backbone(str(encoder)), files))
    (pile / "empty").rmdir()
    write(pile / "metadata.csv", "file_name,label\na.png,cat\nb.png,dog\nc,dog\n")
    assert extract(pile)[0].classes == ["cat", "dog"]


def test_sub_folders_are_classes_unless_most_files_lie_beside_them(extract, tmp_path):
    draw(pile := tmp_path / "pile", "a.png", "old/b.png")
    rows, outcome = extract(pile)
    assert rows.classes == ["old"] and "a.png" in outcome.err and "--unlabelled" in outcome.err
    draw(pile, "c.png")
    assert extract(pile)[0].ids.tolist() == ["a.png", "c.png", "old/b.png"]


def test_every_file_of_a_nested_pile_is_encoded_or_named(extract, tmp_path):
    names = ["2024/june/a.png", "2024/a.png", "test/é.png", "train/a.png", "top.png"]
    draw(pile := tmp_path / "pile", *names)
    for name in ("2024/broken.jpg", "notes.txt", "train/scan.xyz"):
        write(pile / name, "no picture")
    rows, outcome = extract(pile, "--unlabelled", status=2)
    assert rows.classes == [""] and sorted(rows.ids) == sorted(names)
    assert all(name in outcome.err for name in ("broken.jpg", "notes.txt", "scan.xyz"))
    (pile / "2024/broken.jpg").unlink()
    assert extract(pile, "--unlabelled")[0].fingerprint == rows.fingerprint


def test_a_pile_without_a_readable_file_writes_nothing(run, encoder, tmp_path):
    words = ["extract", tmp_path / "pile", "--backbone", encoder, "--out", tmp_path / "rows.npz", "--unlabelled"]
    assert "not a folder" in run(*words, status=2).err
    write(tmp_path / "pile/notes.txt", "text")
    assert "no images or videos" in run(*words, status=2).err
    write(tmp_path / "pile/broken.png", "text")
    assert "broken.png" in run(*words, status=2).err and not (tmp_path / "rows.npz").exists()


def test_a_killed_extraction_encodes_only_what_is_left(extract, pictures, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    words = ["extract", pictures, "--unlabelled", "--backbone", encoder, "--out", tmp_path / "rows.npz"]
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_SECOND_COMMIT, *words], cwd=samples.ROOT)
    assert killed.returncode == -signal.SIGKILL and not (tmp_path / "rows.npz").exists()

    counts, encode = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, pieces: counts.append(len(pieces)) or encode(self, pieces))
    resumed, _ = extract(pictures, "--unlabelled")
    assert sum(counts) == 80 - extraction.FILES_PER_COMMIT
    monkeypatch.setenv("FEWFORGE_CACHE_GB", "0")
    assert resumed.fingerprint == extract(pictures, "--unlabelled")[0].fingerprint


def test_a_model_lends_its_backbone(run, tiny_dino, tmp_path):
    files = draw(tmp_path / "pile", "a.png", "b.png")
    model = Classifier(str(tiny_dino)).teach(files, ["a", "b"])
    model.save(tmp_path / "model")
    words = ["extract", tmp_path / "pile", "--backbone", tmp_path / "model", "--out", tmp_path / "rows.npz"]
    run(*words)
    assert FeatureSet.load(tmp_path / "rows.npz").recipe == model.network.describe()
    assert "Leave --frames out" in run(*words, "--frames=2", status=2).err


def test_a_feature_file_finds_local_networks_without_storing_their_paths(run, tiny_dino, tiny_siglip, tmp_path):
    home = tmp_path / "alice"
    draw(tmp_path / "photos", "red/a.png", "blue/b.png")
    write(tmp_path / "photos/red/a.txt", "a red disc")
    dino, siglip = (shutil.copytree(folder, home / folder.name) for folder in (tiny_dino, tiny_siglip))
    networks = ["--backbone", f"{dino}+{siglip}", "--text-encoder", siglip]
    run("extract", tmp_path / "photos", *networks, "--out", home / "rows.npz")
    assert not any("alice".encode(code) in (home / "rows.npz").read_bytes() for code in ("utf-8", "utf-32-le"))

    def teach_and_ask(file, *more):
        run("teach", file, "--out", tmp_path / "model", "--replace", *more)
        return [
            json.loads(line)["label"]
            for line in run("classify", tmp_path / "model", photos, "--json").out.split("\n")[:-1]
        ]

    photos, alone = tmp_path / "photos", Path(shutil.copy(home / "rows.npz", tmp_path))
    assert teach_and_ask(alone) == ["blue", "red"]
    moved = home.rename(tmp_path / "bob")
    assert teach_and_ask(moved / "rows.npz") == ["blue", "red"]
    assert teach_and_ask(alone, "--backbone", f"{tiny_dino}+{tiny_siglip}") == ["blue", "red"]


def test_a_way_through_the_root_is_not_stored(tmp_path):
    far = "/home/alice/networks/dino" if not tempfile.gettempdir().startswith("/home") else "/srv/alice/dino"
    FeatureSet.from_arrays([[1.0]], ["a"], backbone=f"c3d:{far}+org/name").save(tmp_path / "rows.npz")
    assert "alice".encode("utf-32-le") not in (tmp_path / "rows.npz").read_bytes()
    assert FeatureSet.load(tmp_path / "rows.npz").backbone == f"c3d:{far}+org/name"
