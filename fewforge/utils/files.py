"""Writing files whole or not at all, and telling when inputs have changed."""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs
import webencodings

from fewforge.errors import InputError

DIGEST_LENGTH = 24
MAX_TEXT_BYTES = 2**28
LOCK_SECONDS = 0.2


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and (error.filename is None or str(partial) in (error.filename, error.filename2)):
            raise OSError(error.errno, error.strerror, str(path)) from error  # The user knows only the real name.
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as partial:
        partial.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not one JSON object: {error}. Restore or correct it.") from error


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a text file that a user saved: UTF-8, or UTF-16 with a byte-order mark, and any line ends."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes >> 20} MiB. Shorten it, or move it away.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it again as UTF-8.") from error
    if "\0" in text:  # UTF-32, and UTF-16 without its mark, decode without an error.
        raise InputError(f"{path} is not UTF-8 text, as it holds NUL characters. Save it again as UTF-8, without them.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("FEWFORGE_CACHE") or platformdirs.user_cache_dir("fewforge"))


def digest(*parts: Any) -> str:
    """A short key for plain values and paths."""
    return bytes_digest(json.dumps(parts, sort_keys=True, default=str).encode())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """A short key for a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


@contextmanager
def locked(folder: Path, wanted: bool = True) -> Iterator[None]:
    """Keep other processes out of a folder. The lock ends with the process, however that ends."""
    if not wanted:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(folder.resolve() / ".lock", is_singleton=True)
    for attempt in count():
        folder.mkdir(parents=True, exist_ok=True)  # The command that held the lock may have removed its folder.
        try:
            lock.acquire(timeout=LOCK_SECONDS)
            break
        except (Timeout, FileNotFoundError) as error:
            if isinstance(error, FileNotFoundError) and folder.exists():
                raise
            if not attempt:
                logging.getLogger(__name__).info("Waiting for another command that uses %s", folder)
    try:
        yield
    finally:
        lock.release()
