"""Results kept between commands, keyed by their input and their encoder, within a limit on their size."""

import heapq
import logging
import math
import os
import re
import sqlite3
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fewforge.errors import InputError
from fewforge.utils.files import DIGEST_LENGTH, cache_folder, digest, file_digest

log = logging.getLogger(__name__)

# Raise it with any change to decoding or preprocessing.
CACHE_VERSION = 2
LOCK_SECONDS = 600
LIMIT_VARIABLE, DEFAULT_GIGABYTES = "FEWFORGE_CACHE_GB", 10.0
# A full cache shrinks to this share of its limit, so that it need not shrink again at every write.
SHARE_AFTER_TRIM = 0.9
USES_PER_WRITE = 4096
SEAL_BYTES = 4
# SQLite quotes a damaged schema in its message, which Python then fails to decode.
DAMAGE = (sqlite3.Error, UnicodeDecodeError)
# The cache's folder may be one that also holds a user's own databases.
OWN_FILE = re.compile(rf"[0-9a-f]{{{DIGEST_LENGTH}}}\.sqlite")
# The times of use have a table of their own, as changing a row rewrites all of it.
TABLES = """
CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
CREATE TRIGGER IF NOT EXISTS forget_use AFTER DELETE ON results BEGIN DELETE FROM uses WHERE key = old.key; END;
"""


class Cache:
    """One encoder's results. SQLite keeps them whole through kills, full disks and concurrent commands.

    A cache that cannot be read or written is left out, as it only saves time.
    """

    def __init__(self, encoder: Any, wanted: bool = True) -> None:
        self.path = cache_folder() / f"{digest(CACHE_VERSION, encoder)}.sqlite"
        self.limit = size_limit() if wanted else 0
        self.database: sqlite3.Connection | None = None
        self._used: list[str] = []
        if self.limit:
            with self._optional():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.database = _connect(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def get(self, key: str) -> bytes | None:
        row = None
        if self.database:
            with self._optional():
                row = self.database.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        value = _unsealed(key, row[0]) if row else None
        if value is not None:
            self._used.append(key)
        if len(self._used) >= USES_PER_WRITE:
            with suppress(*DAMAGE):  # A cache that is read-only still answers.
                self._write([])
        return value

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        if self.database:
            with self._optional():
                self._write([(key, value + _seal(key, value)) for key, value in entries])
                trim(self.limit)

    def close(self) -> None:
        if self.database:
            with closing(self.database), suppress(*DAMAGE, OSError):
                if self._used:
                    self._write([])
                    trim(self.limit)
        self.database = None

    def _write(self, entries: list[tuple[str, bytes]]) -> None:
        """Store the entries, and the time at which they and all that were read since the last write were used."""
        keys, self._used, now = [*self._used, *(key for key, _ in entries)], [], time.time()
        if self.database:
            with self.database:
                self.database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", entries)
                self.database.executemany(
                    "INSERT OR REPLACE INTO uses SELECT key, ? FROM results WHERE key = ?", ((now, key) for key in keys)
                )

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (*DAMAGE, OSError) as error:
            self.close()
            log.warning("Going on without the cache %s (%s). Delete it, or set FEWFORGE_CACHE.", self.path, error)


def file_key(path: Path, *more: Any) -> str:
    """Changes whenever the file does: no program can set a file's change time back."""
    if sys.platform == "win32":  # There, `st_ctime` is the time of creation, and a copy keeps the other time.
        with suppress(PermissionError):  # Whoever decodes the file names that.
            more = (*more, file_digest(path))
    status = path.stat()
    return digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, *more)


def size_limit() -> int:
    """In bytes, for the caches of all encoders together."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    with suppress(ValueError):
        if 0 <= (size := 1e9 * float(text or DEFAULT_GIGABYTES)) < math.inf:
            return round(size)
    raise InputError(
        f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 2.5, or to 0 for no cache."
    )


def trim(limit: int) -> None:
    """If the caches take more than `limit` bytes, remove the results that have gone unused for longest."""
    if _size(_files()) <= limit:
        return
    from filelock import FileLock

    # Two commands that trimmed at once would each remove the whole excess.
    with FileLock(cache_folder() / ".trim.lock"), ExitStack() as stack:
        databases = {}
        for path in _files():
            with suppress(*DAMAGE):  # A damaged one is named by the command that needs it.
                databases[path] = _ready_to_trim(stack.enter_context(closing(_connect(path))))
        changes = None
        while (size := _size(databases)) > limit:
            if not (oldest := _oldest(databases, size - SHARE_AFTER_TRIM * limit)):
                break
            for path, keys in oldest.items():
                with databases[path] as database:
                    database.executemany("DELETE FROM results WHERE key = ?", ((key,) for key in keys))
            # In a damaged file, a key may be listed and yet not be found. It would be tried for ever.
            if changes == (changes := sum(database.total_changes for database in databases.values())):
                break


def purge(prefixes: Collection[str]) -> None:
    """Erase the results that start with any of these equally long texts from every encoder's cache."""
    for path in _files() if prefixes else ():
        try:
            with closing(_connect(path)) as database, database:
                database.execute("CREATE TEMP TABLE gone (prefix BLOB PRIMARY KEY)")
                database.executemany("INSERT INTO gone VALUES (?)", ((prefix.encode(),) for prefix in prefixes))
                database.execute("DELETE FROM results WHERE substr(value, 1, ?) IN gone", (len(next(iter(prefixes))),))
        except DAMAGE as error:
            raise InputError(
                f"The examples cannot be erased from the cache {path} ({error}). Delete that file, and run this again."
            ) from error


def _seal(key: str, value: bytes) -> bytes:
    """SQLite does not notice damage within a value, which would then pass for features."""
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(SEAL_BYTES)


def _unsealed(key: str, stored: object) -> bytes | None:
    if isinstance(stored, bytes) and _seal(key, value := stored[:-SEAL_BYTES]) == stored[-SEAL_BYTES:]:
        return value
    return None


def _connect(path: Path) -> sqlite3.Connection:
    # A transaction that began by reading could not wait for another writer.
    database = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level="IMMEDIATE")
    try:
        database.execute("PRAGMA secure_delete = ON")
        if not database.execute("PRAGMA page_count").fetchone()[0]:
            database.execute("PRAGMA auto_vacuum = FULL")  # The file shrinks as results are removed.
        database.executescript(TABLES)
    except DAMAGE:
        database.close()
        raise
    return database


def _ready_to_trim(database: sqlite3.Connection) -> sqlite3.Connection:
    """An older cache has no times of use, so its results go first, and its file cannot yet shrink."""
    with database:
        database.execute("DROP TABLE IF EXISTS vectors")  # The table of release 0.1.0, which is never read.
        database.execute("INSERT OR IGNORE INTO uses SELECT key, 0 FROM results")
    if not database.execute("PRAGMA auto_vacuum").fetchone()[0]:
        database.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
    return database


def _oldest(databases: dict[Path, sqlite3.Connection], size: float) -> dict[Path, list[str]]:
    """The keys, by file, of the least recently used results that together take `size` bytes."""
    query = """SELECT time, length(value), key, ? FROM uses JOIN results USING (key)
        WHERE typeof(time) || typeof(key) || typeof(value) = 'realtextblob' ORDER BY time"""
    keys = defaultdict(list)
    with ExitStack() as stack:
        rows = [stack.enter_context(closing(one.execute(query, (path.name,)))) for path, one in databases.items()]
        for _, length, key, name in heapq.merge(*rows, key=lambda row: row[0]):
            keys[cache_folder() / name].append(key)
            if (size := size - length - len(key)) <= 0:
                break
    return keys


def _files() -> list[Path]:
    return [path for path in cache_folder().glob("*.sqlite") if OWN_FILE.fullmatch(path.name)]


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)
