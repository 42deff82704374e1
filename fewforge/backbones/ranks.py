"""Extraction shared among the ranks of `torch.distributed`. Without a process group, one process does it all.

Features differ in their last bits between machines and batches. So each file comes from exactly one rank, which sends
it to the others.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import torch
from torch import distributed

from fewforge.backbones import Backbone
from fewforge.backbones.cache import Cache
from fewforge.backbones.extraction import Encoded, all_or_name, cache_key, extract, extract_items
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.folders import Item
from fewforge.utils.files import digest
from fewforge.utils.ranks import from_every_rank

# Ranks meet after this many files each, which bounds both a message's size and the wait for the slowest rank.
FILES_PER_ROUND = 512
# By Lightning's names. A frozen network keeps no second copy of its weights, so mixed and true are the same.
PRECISIONS = {
    **dict.fromkeys(("bf16-mixed", "bf16-true"), torch.bfloat16),
    **dict.fromkeys(("16-mixed", "16-true"), torch.float16),
    "32-true": torch.float32,
    "64-true": torch.float64,
}


def placed(backbone: Backbone, device: torch.device, precision: str | None = None) -> Backbone:
    """Put an unused backbone on a rank's device, in a Trainer's precision or else in the device's fastest."""
    if precision is not None and precision not in PRECISIONS:
        raise InputError(f"Features cannot be extracted in {precision}. Choose one of {', '.join(PRECISIONS)}.")
    for encoder in backbone.to(device).encoders:
        if precision:
            encoder.dtype, encoder.allows_int8 = PRECISIONS[precision], False
    return backbone


def extract_shared(backbone: Backbone, items: Sequence[Item]) -> FeatureSet:
    """The items as a feature set whose features are the same bytes on every rank. All ranks must call it."""
    return extract_items(backbone, items, all_or_name(encode_shared(backbone, items)))


def encode_shared(backbone: Backbone, items: Sequence[Item]) -> list[Encoded | InputError]:
    """Like `extract`. A file that any rank has cached is not encoded again, and the rest are shared out evenly."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return extract(backbone, items)
    _check_same_job(backbone, items)
    rank, results = distributed.get_rank(), {}
    for rows in _rounds(len(items), from_every_rank(partial(_cached_rows, backbone, items))):
        shares = from_every_rank(partial(_as_bytes, backbone, [items[row] for row in rows[rank]]))
        for own_rows, share in zip(rows, shares, strict=True):
            for row, result in zip(own_rows, share, strict=True):
                results[row] = Encoded.from_bytes(result) if isinstance(result, bytes) else result
    return [results[row] for row in range(len(items))]


def _check_same_job(backbone: Backbone, items: Sequence[Item]) -> None:
    """Nodes may keep the files and the networks under different paths."""
    files = digest([(item.id, item.box, item.span) for item in items])
    if len(set(from_every_rank(lambda: files))) > 1:
        raise InputError("The nodes found different files. Give every node the same copy of the data.")
    if len(set(from_every_rank(lambda: digest([encoder.revision for encoder in backbone.encoders])))) > 1:
        raise InputError(f"The nodes have different revisions of {backbone.name}. Give every node the same copy.")


def _cached_rows(backbone: Backbone, items: Sequence[Item]) -> list[int]:
    with Cache(backbone.cache_name) as cache:
        return [row for row, item in enumerate(items) if (key := cache_key(item)) and cache.get(key)]


def _rounds(count: int, cached: list[list[int]]) -> list[list[list[int]]]:
    """For each round, the rows that each rank supplies. `cached` lists the rows that each rank has."""
    owners: dict[int, int] = {}
    read: list[list[int]] = [[] for _ in cached]
    for rank, rows in enumerate(cached):
        read[rank] = [row for row in rows if owners.setdefault(row, rank) == rank]
    encoded: list[list[int]] = [[] for _ in cached]
    for rows, row in zip(cycle(encoded), (row for row in range(count) if row not in owners)):
        rows.append(row)
    # Reading and encoding get rounds of their own, so that no rank reads while another encodes.
    return [
        [rows[start : start + FILES_PER_ROUND] for rows in shares]
        for shares in (read, encoded)
        for start in range(0, max(map(len, shares)), FILES_PER_ROUND)
    ]


def _as_bytes(backbone: Backbone, items: Sequence[Item]) -> list[bytes | InputError]:
    return [result if isinstance(result, InputError) else result.to_bytes() for result in extract(backbone, items)]
