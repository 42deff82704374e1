"""Unpacking archives so that nothing lands outside the folder, and nothing lands half written."""

import lzma
import shutil
import struct
import subprocess
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from fewforge.errors import InputError

MAX_BYTES = 100 * 2**30
MAX_FILES = 2_000_000
SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".rar")

# RAR before version 5 is a chain of blocks. Each starts with its kind, flags and the size of its header.
OLD_RAR_SIGNATURE = b"Rar!\x1a\x07\x00"
RAR_BLOCK = struct.Struct("<2xBHH")
# A header may go on with the size of its data, and a file's with its CRC and, much later, the size's upper half.
RAR_ENTRY = struct.Struct("<7xI5xI12xI")
RAR_FILE, RAR_SERVICE, RAR_HAS_DATA, RAR_IS_LARGE = 0x74, 0x7A, 0x8000, 0x100


def unpack(archive: Path, folder: Path) -> None:
    """Unpack into `folder`, along with any RAR archives inside, as HMDB51 has. A file that is no archive is copied."""
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder) as name:
        scratch = Path(name)
        if archive.suffix.lower() in SUFFIXES:
            room = MAX_BYTES - _extract(archive, scratch, MAX_BYTES)
            for inner in sorted(scratch.glob("[!.]*.rar")):
                room -= _extract(inner, scratch, room)
                inner.unlink()
        else:
            shutil.copyfile(archive, scratch / archive.name)
        _move_into(scratch, folder)


def _extract(archive: Path, folder: Path, room: int) -> int:
    try:
        if archive.suffix.lower() == ".rar":
            return _extract_rar(archive, folder, room)
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                size = _checked_size(((entry.filename, entry.file_size, True) for entry in zipped.infolist()), room)
                zipped.extractall(folder)
            return size
        with tarfile.open(archive) as tarred:
            size = _checked_size(((entry.name, entry.size, entry.isfile() or entry.isdir()) for entry in tarred), room)
            tarred.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4.
            tarred.extractall(folder)
        return size
    except InputError:
        raise
    except (
        ValueError,
        EOFError,
        RuntimeError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise InputError(
            f"{archive} was not unpacked: {error}. Give another copy with --archive, or unpack it yourself."
        ) from error


def _extract_rar(archive: Path, folder: Path, room: int) -> int:
    if not shutil.which("bsdtar"):
        raise InputError(
            f"{archive} needs bsdtar. Install it (libarchive-tools on Debian and Ubuntu, libarchive on conda-forge), "
            "and run this again."
        )

    def bsdtar(*arguments: str) -> list[str]:
        done = subprocess.run(
            ["bsdtar", *arguments, "-f", archive.resolve()], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise ValueError(done.stderr.strip()[:300])
        return done.stdout.splitlines()

    details = (line.split() for line in bsdtar("-tv", "--numeric-owner"))
    size = _checked_size(
        ((name, int(row[4]), row[0][0] in "-d") for name, row in zip(bsdtar("-t"), details, strict=True)), room
    )
    with tempfile.TemporaryDirectory(dir=folder) as unchecked:
        bsdtar("-x", "--no-same-owner", "--no-same-permissions", "-C", unchecked)
        stated = _rar_crcs(archive)
        for path in Path(unchecked).rglob("*") if stated else ():
            if path.is_file() and _crc(path) not in stated:
                raise ValueError(f"{path.name} does not have the CRC that the archive states")
        _move_into(Path(unchecked), folder)
    return size


def _rar_crcs(archive: Path) -> set[int]:
    """The CRCs of the files in a RAR archive before version 5. bsdtar unpacks a damaged one without a word."""
    crcs: set[int] = set()
    with archive.open("rb") as file:
        if file.read(len(OLD_RAR_SIGNATURE)) != OLD_RAR_SIGNATURE:
            return crcs
        while True:
            start, header = file.tell(), file.read(RAR_ENTRY.size).ljust(RAR_ENTRY.size, b"\0")
            (kind, flags, length), (data_size, crc, upper_half) = (
                RAR_BLOCK.unpack_from(header),
                RAR_ENTRY.unpack(header),
            )
            if length < RAR_BLOCK.size:
                return crcs
            if kind == RAR_FILE:
                crcs.add(crc)
            if kind in (RAR_FILE, RAR_SERVICE) and flags & RAR_IS_LARGE:
                data_size += upper_half << 32
            file.seek(start + length + (data_size if flags & RAR_HAS_DATA else 0))


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return crc


def _checked_size(entries: Iterable[tuple[str, int, bool]], room: int) -> int:
    """Entries are a name, a size, and whether it is a plain file or folder."""
    total = 0
    for count, (name, size, plain) in enumerate(entries, 1):
        path, total = PureWindowsPath(name), total + size
        if not plain or path.anchor or ".." in path.parts:
            raise ValueError(f"{name!r} is a link or lies outside the archive's folder")
        if total > room or count > MAX_FILES:
            raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files")
    return total


def _move_into(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_dir() and (target / path.name).is_dir():
            _move_into(path, target / path.name)
        else:
            path.replace(target / path.name)
