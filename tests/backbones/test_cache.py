"""The feature cache keeps within its limit."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fewforge.backbones.cache import Cache

ENTRY = 17_000  # The default backbone's features take about this many bytes.
LIMIT = 2_000_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FEWFORGE_CACHE_GB", str(LIMIT / 1e9))
    return tmp_path / "cache"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def value_of(key):
    return key.encode().ljust(ENTRY, b".")


def fill(encoder, keys):
    with Cache(encoder) as cache:
        for key in map(str, keys):
            cache.put([(key, value_of(key))])


def kept(encoder, keys):
    with Cache(encoder) as cache:
        return [key for key in keys if cache.get(str(key)) == value_of(str(key))]


def test_the_least_recently_used_go_first_whichever_encoder_made_them(folder):
    fill("first", range(50))
    fill("second", range(50))
    assert kept("first", range(5)) == list(range(5))
    fill("third", range(70))
    assert 0.8 * LIMIT < size_of(folder) <= LIMIT
    assert kept("first", range(50)) == list(range(5)) and kept("third", range(70)) == list(range(70))
    rest = kept("second", range(50))
    assert 0 < len(rest) < 50 and rest == list(range(50 - len(rest), 50))


def test_a_lower_limit_gives_the_space_back_even_if_nothing_is_written(folder, monkeypatch):
    fill("one", range(100))
    monkeypatch.setenv("FEWFORGE_CACHE_GB", "0.0005")
    assert kept("one", [3]) == [3] and size_of(folder) <= 500_000 and kept("one", [3, 4]) == [3]


@pytest.mark.parametrize("table", ["results", "vectors"])
def test_an_older_cache_goes_first_and_a_users_database_stays(folder, table):
    folder.mkdir()
    old, own = folder / f"{'0' * 24}.sqlite", folder / "mine.sqlite"
    for path in (old, own):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value BLOB)")
            database.executemany(f"INSERT INTO {table} VALUES (?, ?)", [(key, bytes(ENTRY)) for key in range(100)])
    before = own.read_bytes()
    fill("new", range(90))
    assert kept("new", range(90)) == list(range(90)) and own.read_bytes() == before
    assert size_of(folder) - len(before) <= LIMIT


def test_commands_that_write_and_trim_at_once_lose_no_cache(folder, caplog):
    def work(number):
        for start in range(0, 100, 10):
            keys = range(100 * number + start, 100 * number + start + 10)
            fill(number % 2, keys)
            kept(number % 2, keys)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert not caplog.text and 0.8 * LIMIT < size_of(folder) <= LIMIT
    assert len(kept(0, range(400)) + kept(1, range(400))) > 80


def test_zero_turns_the_cache_off_and_a_slip_is_named(run, pictures, encoder, folder, tmp_path, monkeypatch):
    words = ["extract", pictures, "--backbone", encoder, "--text-encoder=hashed", "--out", tmp_path / "rows.npz"]
    for slip in ("10GB", "-1", "nan", "inf", "2,5"):
        monkeypatch.setenv("FEWFORGE_CACHE_GB", slip)
        assert "number of gigabytes" in run(*words, status=2).err
    monkeypatch.setenv("FEWFORGE_CACHE_GB", "0")
    assert "80 rows" in run(*words).out and not os.path.lexists(folder)
