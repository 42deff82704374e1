"""Extraction on several ranks, as real processes on loopback."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewforge.backbones import Backbone, ranks
from fewforge.backbones.extraction import extract_features, extract_items
from fewforge.features import FeatureSet
from fewforge.media.folders import read_class_folders
from tests import samples

# What a DataModule does in `setup`. It needs no Lightning.
RANK = """
import sys, torch
from pathlib import Path
from fewforge.backbones import Backbone
from fewforge.backbones.ranks import extract_shared
from fewforge.errors import InputError
from fewforge.media.folders import read_class_folders

pictures, encoder, out, rank = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{out}/meeting", world_size=2, rank=int(rank))
items = read_class_folders(Path(pictures)).items
extract_shared(Backbone(encoder), items).save(Path(out, f"{rank}.npz"))

broken = Backbone(encoder, frames=2)
if rank == "1":
    broken.encoders[0].trained.trunk[0].weight.fill_(torch.nan)
for backbone, own in ((Backbone(encoder), items[int(rank) :]), (broken, items)):
    try:
        extract_shared(backbone, own)
    except InputError as error:
        print(error)
torch.distributed.destroy_process_group()
"""


def cached_count(folder):
    """Each file has two entries: its features, and a link to them from its content."""
    count = 0
    for path in folder.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            count += database.execute("SELECT count(*) FROM results").fetchone()[0]
    return count / 2


def on_two_nodes(words, folder):
    """Each node has a cache of its own. Returns what each printed."""
    nodes = [
        subprocess.Popen(
            [sys.executable, *map(str, words(rank))],
            env=os.environ | {"FEWFORGE_CACHE": str(folder / f"cache-{rank}")},
            cwd=samples.ROOT,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        printed = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    return printed


def fill_cache(folder, backbone, items, monkeypatch):
    monkeypatch.setenv("FEWFORGE_CACHE", str(folder))
    return extract_features(backbone, items)


def test_ranks_end_with_the_same_bytes_and_fail_together(pictures, encoder, tmp_path, monkeypatch):
    items = read_class_folders(pictures).items
    first = fill_cache(tmp_path / "cache-0", Backbone(str(encoder)), items[:10], monkeypatch)
    other = Backbone(str(encoder))  # Stands for a machine that rounds differently.
    other.encoders[0].trained.trunk[0].weight.mul_(1.01)
    second = fill_cache(tmp_path / "cache-1", other, items[5:30], monkeypatch)
    assert not torch.equal(first[5:], second[:5])

    printed = on_two_nodes(lambda rank: ["-c", RANK, pictures, encoder, tmp_path, rank], tmp_path)
    rows, others = (FeatureSet.load(tmp_path / f"{rank}.npz") for rank in (0, 1))
    assert rows.fingerprint == others.fingerprint and rows.ids.tolist() == [item.id for item in items]
    assert torch.equal(rows.features[:30], torch.cat([first, second[5:]]))
    assert all("different files" in lines and "NaN" in lines for lines in printed)


def test_two_nodes_encode_each_file_once_in_the_trainers_precision(pictures, encoder, tmp_path, monkeypatch):
    items = read_class_folders(pictures).items
    backbone = ranks.placed(Backbone(str(encoder)), torch.device("cpu"), "32-true")
    fill_cache(tmp_path / "cache-1", backbone, items[:30], monkeypatch)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    words = ["cli.py", "extract", pictures, "--backbone", encoder, "--text-encoder=hashed", "--device=cpu"]
    words += ["--out", tmp_path / "rows.npz", "--trainer.num_nodes=2", "--trainer.precision=32"]

    printed = on_two_nodes(lambda rank: [*launcher, f"--node-rank={rank}", *words], tmp_path)
    assert ["Wrote" in lines for lines in printed] == [True, False]
    assert [cached_count(tmp_path / f"cache-{rank}") for rank in (0, 1)] == [25, 30 + 25]
    expected = extract_features(backbone, items, cache=False)
    torch.testing.assert_close(FeatureSet.load(tmp_path / "rows.npz").features, expected, atol=1e-4, rtol=1e-4)


def test_one_process_needs_no_group(pictures, encoder):
    items, backbone = read_class_folders(pictures).items, Backbone(str(encoder))
    assert ranks.extract_shared(backbone, items).fingerprint == extract_items(backbone, items).fingerprint


@given(st.lists(st.sets(st.integers(0, 39)), min_size=1, max_size=4))
def test_each_file_comes_from_one_rank_and_the_work_is_even(cached):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "FILES_PER_ROUND", 3)
        rounds = ranks._rounds(40, [sorted(rows) for rows in cached])
    shares = [[row for rows in rounds for row in rows[rank]] for rank in range(len(cached))]
    assert sorted(row for share in shares for row in share) == list(range(40))
    encoded = [set(share) - own for share, own in zip(shares, cached, strict=True)]
    assert not set().union(*encoded) & set().union(*cached)
    assert max(map(len, encoded)) - min(map(len, encoded)) <= 1


def test_the_device_flag_chooses_the_trainers_accelerator(run, pictures, encoder, tmp_path, monkeypatch):
    from pytorch_lightning.accelerators import CUDAAccelerator

    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    words = ["extract", pictures, "--backbone", encoder, "--text-encoder=hashed", "--out", tmp_path / "rows.npz"]
    assert "80 rows" in run(*words, "--device=cpu", "--trainer.devices=1").out
    assert "--trainer keys" in run(*words, "--device=cpu", "--trainer.strategy=none", status=2).err
