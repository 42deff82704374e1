"""Vectors kept between commands, keyed by their input and their encoder."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fewforge.utils.files import cache_folder, digest

# Raise it with any change to decoding or preprocessing.
CACHE_VERSION = 2


class VectorCache:
    """One encoder's vectors. SQLite keeps it whole through kills, full disks and concurrent commands."""

    def __init__(self, encoder: Any) -> None:
        self.path = cache_folder() / f"{digest(CACHE_VERSION, encoder)}.sqlite"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> "VectorCache":
        try:
            self.database = sqlite3.connect(self.path, timeout=600)
            self.database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, value BLOB)")
        except sqlite3.Error as error:
            raise self._explained(error) from error
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        self.database.close()
        if isinstance(error, sqlite3.Error):
            raise self._explained(error) from error

    def get(self, key: str) -> np.ndarray | None:
        """The stored float32 values, flat."""
        row = self.database.execute("SELECT value FROM vectors WHERE key = ?", (key,)).fetchone()
        return None if row is None else np.frombuffer(row[0], "<f4")

    def put(self, entries: Iterable[tuple[str, np.ndarray]]) -> None:
        rows = [(key, values.astype("<f4").tobytes()) for key, values in entries]
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    def _explained(self, error: sqlite3.Error) -> OSError:
        return OSError(f"The cache {self.path} failed: {error}. Free some space or delete it, or set FEWFORGE_CACHE.")


def file_key(path: Path, *more: Any) -> str:
    """Changes whenever the file does: no program can set a file's change time back."""
    status = path.stat()
    return digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, *more)
