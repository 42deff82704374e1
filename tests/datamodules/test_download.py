"""Downloads from a loopback server."""

import hashlib
import http.server
import io
import shutil
import struct
import tarfile
import threading
import zipfile
import zlib
from functools import partial

import pytest

from commands.download import BUILT_IN
from datamodules.datasets import DATA_SETS, Download, data_set
from datamodules.datasets.cub import Cub
from datamodules.datasets.ucf101 import Ucf101
from datamodules.formats import archives
from tests.samples import write

needs_bsdtar = pytest.mark.skipif(not shutil.which("bsdtar"), reason="needs bsdtar")


def tgz(files, link=None):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            if link:
                entry.type, entry.linkname = tarfile.SYMTYPE, link
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def rar(files):
    """RAR 4, stored without compression."""

    def block(kind, flags, body):
        rest = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xFFFF) + rest

    data = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, content in files.items():
        head = struct.pack(
            "<IIBIIBBHI", len(content), len(content), 3, zlib.crc32(content), 0x21 << 16, 20, 0x30, len(name), 0o100644
        )
        data += block(0x74, 0x8000, head + name.encode()) + content
    return data + block(0x7B, 0x4000, b"")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """CUB's entry, pointed at a small archive on loopback."""
    content = tgz({"CUB_200_2011/images.txt": b"1 a.jpg"})
    path = write(tmp_path / "site/CUB_200_2011.tgz", content)
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    download = Download(f"http://127.0.0.1:{server.server_port}/{path.name}", f"md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setattr(Cub, "downloads", (download,))
    yield path
    server.shutdown()
    server.server_close()


def test_download_unpacks_and_says_what_is_left(run, served, tmp_path):
    assert "Google Drive" in run("download", "cub", "--out", tmp_path).err
    assert (tmp_path / "cub/CUB_200_2011/images.txt").read_text() == "1 a.jpg"
    served.unlink()
    captions = write(tmp_path / "captions.zip", zipped({"cvpr2016_cub/text_c10/a/a.txt": b"a bird"}))
    assert run("download", "cub", "--out", tmp_path, "--archive", captions).err == ""


def test_a_wrong_checksum_or_a_dead_link(run, served, tmp_path):
    served.write_bytes(tgz({"other": b""}))
    assert "checksum" in run("download", "cub", "--out", tmp_path, status=2).err
    assert "checksum" in run("download", "cub", "--out", tmp_path, "--archive", served, status=2).err
    served.unlink()
    assert "--archive" in run("download", "cub", "--out", tmp_path, status=2).err
    assert not list(tmp_path.glob("cub/[!.]*"))


def test_every_link_is_checked_and_the_help_names_every_download(run):
    data_sets = {name: data_set(name) for name in DATA_SETS}
    assert all(link.checksum or link.size for own in data_sets.values() for link in own.downloads)
    assert set(BUILT_IN) == {name for name, own in data_sets.items() if own.downloads or own.by_hand}
    assert "nothing to download" in run("download", "folders", status=2).err


class Mine(Cub):
    by_hand_file = ""


def test_ones_own_data_set_downloads(run, served, tmp_path):
    run("download", f"{__name__}.Mine", "--out", tmp_path)
    assert (tmp_path / "mine/CUB_200_2011/images.txt").is_file()


@needs_bsdtar
def test_ucf101_is_checked_by_its_size_and_each_clips_crc(run, tmp_path, monkeypatch):
    content = rar({"UCF-101/Archery/0.avi": b"first", "UCF-101/Archery/a.avi": b"clip"})
    command = "download", "ucf101", "--out", tmp_path, "--archive", write(tmp_path / "UCF101.rar", content)
    assert "6,932,971,618 bytes" in run(*command, status=2).err
    monkeypatch.setattr(Ucf101, "downloads", (Download("http://127.0.0.1/UCF101.rar", size=len(content)),))
    write(tmp_path / "UCF101.rar", content.replace(b"clip", b"clap"))
    assert "a.avi does not have the CRC" in run(*command, status=2).err and not list(tmp_path.rglob("*.avi"))
    write(tmp_path / "UCF101.rar", content)
    run(*command)
    assert (tmp_path / "ucf101/UCF-101/Archery/a.avi").read_bytes() == b"clip"


@needs_bsdtar
def test_hmdb51s_archives_within_an_archive(run, tmp_path):
    assert "hmdb51_org.rar" in run("download", "hmdb51", "--out", tmp_path, status=2).err
    archive = write(tmp_path / "hmdb51_org.rar", rar({"catch.rar": rar({"catch/#1 (a).avi": b"clip"})}))
    run("download", "hmdb51", "--out", tmp_path, "--archive", archive)
    assert [path.name for path in tmp_path.glob("hmdb51/[!.]*/*")] == ["#1 (a).avi"] and not list(
        tmp_path.glob("hmdb51/*.rar")
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("up.tgz", tgz({"../../escaped": b"x"})),
        ("link.tgz", tgz({"escaped": b""}, link="..")),
        ("up.zip", zipped({"..\\..\\escaped": b"x"})),
        ("large.zip", zipped({"escaped": bytes(2000)})),
        ("cut.tgz", tgz({"escaped": b"x"})[:40]),
        pytest.param("up.rar", rar({"../../escaped": b"x"}), marks=needs_bsdtar),
        pytest.param("large.rar", rar({"escaped": bytes(2000)}), marks=needs_bsdtar),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsafe_archives_write_nothing(run, tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    assert (
        "not unpacked"
        in run(
            "download", "olympic", "--out", tmp_path / "data", "--archive", write(tmp_path / name, content), status=2
        ).err
    )
    assert not list(tmp_path.rglob("*escaped"))
