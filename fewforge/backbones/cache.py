"""Results kept between commands, keyed by their input and their encoder."""

import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fewforge.utils.files import cache_folder, digest

log = logging.getLogger(__name__)

# Raise it with any change to decoding or preprocessing.
CACHE_VERSION = 2
LOCK_SECONDS = 600


class Cache:
    """One encoder's results. SQLite keeps them whole through kills, full disks and concurrent commands.

    A cache that cannot be read or written is left out, as it only saves time.
    """

    def __init__(self, encoder: Any, wanted: bool = True) -> None:
        self.path = cache_folder() / f"{digest(CACHE_VERSION, encoder)}.sqlite"
        self.database: sqlite3.Connection | None = None
        if wanted:
            with self._optional():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.database = sqlite3.connect(self.path, timeout=LOCK_SECONDS)
                self.database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def get(self, key: str) -> bytes | None:
        if self.database:
            with self._optional():
                row = self.database.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
                return row and row[0]
        return None

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        if self.database:
            with self._optional(), self.database:
                self.database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", entries)

    def close(self) -> None:
        if self.database:
            self.database.close()
        self.database = None

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.close()
            log.warning("Going on without the cache %s (%s). Delete it, or set FEWFORGE_CACHE.", self.path, error)


def file_key(path: Path, *more: Any) -> str:
    """Changes whenever the file does: no program can set a file's change time back."""
    status = path.stat()
    return digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, *more)


def purge(prefixes: Collection[str]) -> None:
    """Erase the results that start with any of these equally long texts from every encoder's cache."""
    for path in cache_folder().glob("*.sqlite") if prefixes else ():
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as database, database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("CREATE TEMP TABLE gone (prefix BLOB PRIMARY KEY)")
            database.executemany("INSERT INTO gone VALUES (?)", ((prefix.encode(),) for prefix in prefixes))
            database.execute("DELETE FROM results WHERE substr(value, 1, ?) IN gone", (len(next(iter(prefixes))),))
