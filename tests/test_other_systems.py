"""The rules of Windows and macOS, imitated. Linux tells which files a process has open or mapped."""

import errno
import os
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest

from commands import teach
from fewforge import Classifier
from fewforge.backbones import cache
from fewforge.media.synthetic import draw_images, kinds
from fewforge.utils.folder_names import folder_name
from fewforge.utils.sorting import Sorter
from fewforge.utils.storage import load_network, save_network
from tests import samples
from tests.damage import only_in_long_runs
from tests.media.drawing import tiff_bytes
from tests.samples import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates other systems on Linux")

IN_SPAWNED_WORKERS = """
import multiprocessing, sys
from fewforge import Classifier

model = Classifier.load(sys.argv[1])
answer = model.predict_proba(sys.argv[2])
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert abs(pool.apply(model.predict_proba, [sys.argv[2]]) - answer).max() < 1e-5
"""


def held_files():
    held = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text("utf-8").splitlines()]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held += [str(descriptor.readlink())] if descriptor.is_file() else []
    return held


@pytest.fixture
def windows(monkeypatch):
    """What is open or mapped cannot be renamed, replaced or removed, nor can a folder with such a file. A read-only
    file cannot be removed, a plain rename never overwrites, and symbolic links need a privilege.
    """
    rename, replace, unlink = os.rename, os.replace, os.unlink

    def check_free(*paths):
        for path in map(os.path.realpath, paths):
            if any(f"{held}/".startswith(f"{path}/") for held in held_files()):
                raise PermissionError(errno.EACCES, "It is being used by another process", path)

    def strict_rename(source, target):
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "Cannot create a file that already exists", str(target))
        check_free(source)
        rename(source, target)

    def strict_replace(source, target):
        check_free(source, target)
        replace(source, target)

    def strict_unlink(path, *, dir_fd=None):
        path = Path(path) if dir_fd is None else Path(f"/proc/self/fd/{dir_fd}", path)
        check_free(path)
        if not path.lstat().st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        unlink(path)

    def no_symlink(*_, **__):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    strict = {"rename": strict_rename, "replace": strict_replace, "unlink": strict_unlink, "symlink": no_symlink}
    for name, function in strict.items():
        monkeypatch.setattr(os, name, function)


@pytest.fixture(scope="module")
def taught(tmp_path_factory, encoder):
    root = tmp_path_factory.mktemp("taught")
    draw_images(root / "photos", kinds(2), each=2, captions=False)
    draw_images(root / "more", kinds(3)[2:], each=2, captions=False)
    Classifier(str(encoder)).teach(root / "photos").save(root / "model")
    return root


@pytest.fixture
def model(taught, tmp_path):
    return shutil.copytree(taught / "model", tmp_path / "model")


def stamps_in(model):
    return {path.name.split(".")[1] for path in model.glob("*.safetensors")}


def test_a_loaded_network_can_be_replaced(windows, encoder, tmp_path):
    network = load_network(path := shutil.copy(encoder, tmp_path / "network.safetensors"))
    network.provenance["note"] = "again"
    save_network(network, path)
    assert load_network(path).provenance["note"] == "again"


def test_a_model_that_is_edited_in_place_keeps_none_of_its_old_files(windows, run, taught, model):
    run("teach", taught / "more", "--from", model, "--out", model)
    assert len(stamps_in(model)) == 1 and len(Classifier.load(model).classes_) == 3


def test_a_reader_does_not_fail_a_save(windows, run, taught, model):
    with next(model.glob("predictor.*")).open("rb"):
        assert "is in use" in run("teach", taught / "more", "--from", model, "--out", model).err
    assert len(Classifier.load(model).classes_) == 3


def test_a_file_that_is_open_elsewhere_stays_whole_and_is_named(windows, run, taught, tmp_path):
    with write(page := tmp_path / "page.html", "earlier").open("rb"):
        message = run("classify", taught / "model", taught / "more", "--html", page, status=2).err
    assert f"{page}: " in message and "close any program" in message
    assert list(tmp_path.iterdir()) == [page] and page.read_bytes() == b"earlier"


def test_a_bundle_is_written_written_again_and_taught(windows, run, taught, tiny_dino, tmp_path):
    run("teach", taught / "photos", "--out", tmp_path / "model", "--backbone", tiny_dino)
    for _ in range(2):
        run("export", tmp_path / "model", "--bundle", bundle := tmp_path / "bundle")
    run("teach", taught / "more", "--from", bundle, "--out", bundle)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "model"]
    assert len(Classifier.load(bundle).classes_) == 3


def test_the_temporary_file_of_a_stack_can_be_removed(windows, taught):
    stack = tiff_bytes(np.arange(12 * 64, dtype="u2").reshape(12, 8, 8), photometric="minisblack")
    assert Classifier.load(taught / "model").predict_proba(stack).shape == (1, 2)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_locked_files_are_sorted_into_copies_that_can_be_moved(windows, tmp_path, monkeypatch, has_hard_links):
    def no_link(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", no_link)
    files = [write(tmp_path / text / "a.jpg", text) for text in ("one", "two")]
    sorter = Sorter(tmp_path / "sorted", ["cat"], files)
    for file in files:
        file.chmod(0o400)
        os.utime(file, (0, 1000))
        copy = sorter.place(file, "cat")
        assert (copy.read_bytes(), copy.stat().st_mtime) == (file.read_bytes(), 1000)
        assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert len(list((tmp_path / "sorted/cat").iterdir())) == 2


def test_a_link_that_is_not_allowed_names_the_way_out(windows, run, taught, tmp_path):
    outcome = run("classify", taught / "model", taught / "more", "--sort-into", tmp_path, "--link", status=2)
    assert "Leave out --link" in outcome.err and "2 not sorted" in outcome.err


def test_the_cache_notices_new_content_where_no_time_does(tmp_path, monkeypatch):
    status = write(path := tmp_path / "a.bmp", "one").stat()
    monkeypatch.setattr(cache, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "stat", lambda *_, **__: status)
    key = cache.file_key(path)
    assert cache.file_key(path) == key
    path.write_bytes(b"two")
    assert cache.file_key(path) != key


@pytest.mark.parametrize("name", ["CONIN$", "conout$", "COM¹", "lpt³.txt", "nul .txt"])
def test_no_class_gets_the_name_of_a_device(name):
    assert PureWindowsPath(name).is_reserved() and not PureWindowsPath(folder_name(name)).is_reserved()


def test_what_file_browsers_leave_does_not_make_a_folder_the_users(run, taught, tmp_path):
    for name in (".DS_Store", "._.lock", "Thumbs.db", "desktop.ini"):
        write(tmp_path / name, "")
    assert "Saved 2 classes" in run("teach", "--from", taught / "model", "--out", tmp_path).out


def test_a_suggested_command_suits_the_command_prompt(monkeypatch):
    monkeypatch.setattr(teach, "sys", SimpleNamespace(platform="win32"))
    assert teach.command_line(["check", r"C:\my photos", r"a\b"]) == r'check "C:\my photos" a\b'


@only_in_long_runs
def test_a_model_answers_in_a_spawned_worker_and_names_every_encoding(taught):
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    words = [sys.executable, *strict, "-c", IN_SPAWNED_WORKERS, taught / "model", next(taught.glob("more/*/*"))]
    done = subprocess.run(words, cwd=samples.ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and f"{samples.ROOT / 'fewforge'}" not in done.stderr, done.stderr


def test_a_network_is_the_same_after_a_mac_has_copied_it(tiny_siglip, tmp_path):
    from fewforge.backbones.hub import fetch

    copy = shutil.copytree(tiny_siglip, tmp_path / "copy")
    for path in list(copy.iterdir()):
        write(path.with_name(f"._{path.name}"), "attributes")
    assert fetch(str(copy)).revision == fetch(str(tiny_siglip)).revision
