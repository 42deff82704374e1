"""`classify --sort-into`, and the cache behind the loop."""

import os
import shutil
from pathlib import PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewforge.backbones.images import TransformersEncoder
from fewforge.model.labels import as_known
from fewforge.utils import sorting
from fewforge.utils.folder_names import UNKNOWN, UNSURE, folder_name
from tests import samples
from tests.samples import encoded, write


@pytest.fixture
def model(run, shapes, encoder, tmp_path):
    run("teach", shapes, "--out", tmp_path / "model", "--backbone", encoder)
    return tmp_path / "model"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", [[], ["--link"]])
def test_equal_names_and_a_second_run(run, shapes, model, tmp_path, link):
    for number, file in enumerate(sorted(shapes.glob("*/*.png"))):
        write(tmp_path / f"pile/{number}/IMG.png", file.read_bytes())
    pile, out = tmp_path / "pile", tmp_path / "sorted"
    mine, before = write(out / "disc/IMG.png", b"mine"), contents(pile)
    run("classify", model, pile, "--sort-into", out, *link)
    first = contents(out)
    assert contents(pile) == before and mine.read_bytes() == b"mine" and len(first) == 13
    for name in ("disc", "square", "star"):
        assert set(contents(out / name).values()) - {b"mine"} == set(contents(shapes / name).values())
    assert sum(path.is_symlink() for path in out.glob("*/*")) == 12 * len(link)
    assert "Already there: 12" in run("classify", model, pile, "--sort-into", out, *link).err
    assert contents(out) == first


def test_a_file_that_the_user_has_moved_stays_there(run, shapes, model, tmp_path):
    run("classify", model, shapes, "--sort-into", out := tmp_path / "sorted")
    (out / "other").mkdir()
    (out / "disc/0.png").rename(out / "other/0.png")
    before = contents(out)
    assert "left there: 1" in run("classify", model, shapes, "--sort-into", out).err and contents(out) == before


def test_a_target_inside_the_source_is_not_sorted_again(run, shapes, model):
    for _ in range(2):
        assert len(run("classify", model, shapes, "--json", "--sort-into", shapes / "sorted").lines()) == 12
    assert len(contents(shapes / "sorted")) == 12
    assert "being sorted" in run("classify", model, shapes, "--sort-into", shapes, status=2).err


def test_unanswered_files_have_their_own_folders_which_are_no_classes(run, shapes, model, encoder, tmp_path):
    write(shapes / "blank.png", encoded(samples.picture().point(lambda _: 255), "PNG"))
    out = tmp_path / "sorted"
    lines = run("classify", model, shapes, "--json", "--reject", "--min-probability=100%", "--sort-into", out).lines()
    assert [(line["label"], line["reason"]) for line in lines[:2]] == [(None, "unknown"), (None, "unsure")]
    assert "blank.png" in contents(out / UNKNOWN) and len(contents(out)) == 13 and len(contents(out / UNSURE)) > 9
    run("classify", model, out / UNSURE, "--sort-into", out)
    assert "Left out" in run("teach", out, "--out", tmp_path / "new", "--backbone", encoder).err
    assert "Saved 3 classes" in run("teach", out, "--from", model, "--out", model).out


def test_the_files_of_a_feature_file_are_found_by_their_content(run, shapes, model, encoder, tmp_path):
    run("extract", shapes, "--out", rows := tmp_path / "rows.npz", "--backbone", encoder)
    sort = ("classify", model, rows, "--sort-into", tmp_path / "sorted")
    assert "--files" in run(*sort, status=2).err
    (shapes / "disc/0.png").rename(shapes / "renamed.png")
    (shapes / "star/0.png").replace(shapes / "disc/1.png")
    assert "1 not sorted" in run(*sort, "--files", shapes, status=2).err
    assert sorted(contents(tmp_path / "sorted/disc")) == ["2.png", "3.png", "renamed.png"]


def test_a_failed_copy_leaves_nothing_behind(run, shapes, model, tmp_path, monkeypatch):
    def fail(_, partial):
        partial.write_bytes(b"half")
        raise PermissionError("denied")

    monkeypatch.setattr(shutil, "copyfile", fail)
    assert "12 not sorted" in run("classify", model, shapes, "--sort-into", tmp_path / "sorted", status=2).err
    assert contents(tmp_path / "sorted") == {}


NAMES = st.text(min_size=1) | st.sampled_from(["..", "/etc", "NUL", "con.x", "_unsure", "a.", "%2F", "/", "猫" * 99])


@given(st.lists(NAMES, unique=True))
def test_any_class_gets_a_safe_folder_of_its_own(labels):
    names = list(map(folder_name, labels))
    assert len(set(names)) == len(labels) and not {UNSURE, UNKNOWN} & set(names)
    for label, name in zip(labels, names, strict=True):
        assert PureWindowsPath(name).parts == (name,) and not PureWindowsPath(name).is_reserved()
        assert name[0] != "." and name[-1] not in ". " and len(os.fsencode(name)) < 256
        assert as_known([name], [label]) == [label]


def test_letters_keep_apart_where_the_file_system_ignores_case(tmp_path, monkeypatch):
    assert sorting.Sorter(tmp_path, "aAB", []).folder_of("A") in ("A", "%41") and not list(tmp_path.iterdir())
    monkeypatch.setattr(sorting, "_ignores_case", lambda _: True)
    names = list(map(sorting.Sorter(tmp_path, "aAB", []).folder_of, "aAB"))
    assert names == ["a", "%41", "B"] and as_known(names, "aAB") == list("aAB")


def test_cached_files_need_no_weights(run, shapes, tiny_dino, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    run("teach", shapes, "--out", model := tmp_path / "model", "--backbone", tiny_dino)
    shutil.rmtree(tmp_path / "cache")
    run("classify", model, shapes, "--no-cache", "--html", tmp_path / "page.html")
    assert not list(tmp_path.glob("cache/*.sqlite"))
    first = run("classify", model, shapes, "--json").out
    monkeypatch.setattr(TransformersEncoder, "load", lambda _: pytest.fail("The weights were loaded."))
    assert run("classify", model, shapes, "--json").out == first
    run("classify", model, shutil.copytree(shapes, tmp_path / "copied"))
    run("suggest", model, shapes)
    run("score", model, shapes)
    run("check", shapes, "--backbone", tiny_dino)
