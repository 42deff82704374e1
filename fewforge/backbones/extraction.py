"""Labelled images and videos to a feature set, through the cache, so that a stopped extraction carries on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones import Backbone
from fewforge.backbones.cache import Cache, file_key
from fewforge.backbones.encoding import Source, batched, encode_with_hashes
from fewforge.errors import InputError, UnreadableError
from fewforge.features import FeatureSet
from fewforge.media.copies import COPIES
from fewforge.media.digests import change_marks, media_digest, video_digest
from fewforge.media.folders import Item, as_item, source_groups
from fewforge.media.near_copies import HASH_BYTES
from fewforge.utils.feature_files import caption_column
from fewforge.utils.files import DIGEST_LENGTH, bytes_digest, digest, file_digest
from fewforge.utils.progress import progress

FILES_PER_COMMIT = 32


@dataclass(frozen=True)
class Encoded:
    """One picture's or clip's (D,) features, its perceptual hash and the digest of its content."""

    features: Tensor
    hash: np.ndarray
    digest: str

    def to_bytes(self) -> bytes:
        return self.digest.encode() + self.hash.tobytes() + self.features.numpy().astype("<f4").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        features = np.frombuffer(stored, "<f4", offset=DIGEST_LENGTH + HASH_BYTES).astype(np.float32)
        perceptual = np.frombuffer(stored, np.uint8, HASH_BYTES, DIGEST_LENGTH)
        return cls(torch.from_numpy(features), perceptual, stored[:DIGEST_LENGTH].decode())


def extract(
    backbone: Backbone, sources: Sequence[Source], copy: str | None = None, cache: bool = True
) -> list[Encoded | InputError]:
    """Encode each source, or its copy of that name in `COPIES`. An error stands for one that cannot be read."""
    # A folder of frames may have many thousands, so it is looked through once for all its ranges.
    marks_of, digest_of = lru_cache(None)(change_marks), lru_cache(None)(video_digest)
    with Cache(backbone.cache_name, cache) as stored:
        results: dict[int, Encoded | InputError] = {}
        keys: dict[int, str | None] = {}
        moved: list[tuple[str, bytes]] = []
        for row, source in enumerate(sources):
            if not isinstance(source, Path | Item):
                keys[row] = None
            elif (key := cache_key(source, copy, marks_of)) is None:
                results[row] = UnreadableError(f"{as_item(source).path} is not a file. Check its path.")
            elif found := stored.get(key):
                results[row] = Encoded.from_bytes(found)
            elif cache and (found := _under_another_name(stored, source, copy)):
                results[row] = Encoded.from_bytes(found)
                moved.append((key, found))
            else:
                keys[row] = key
        keys = dict(sorted(keys.items(), key=lambda entry: _reading_order(sources[entry[0]])))
        encoded = encode_with_hashes(backbone, (sources[row] for row in keys), COPIES[copy] if copy else None)
        job = f"Encoding {copy} copies" if copy else "Extracting features"
        for part in batched(progress(zip(keys, encoded, strict=True), job, len(keys)), FILES_PER_COMMIT):
            entries = []
            for row, result in part:
                if isinstance(result, InputError):
                    results[row] = result
                    continue
                results[row] = new = Encoded(*result, content_digest(sources[row], digest_of))
                if file := keys[row]:
                    entries.append((file, new.to_bytes()))
                    entries.append((digest(new.digest, copy), (new.digest + file).encode()))
            stored.put(entries)
        stored.put(moved)
    return [results[row] for row in range(len(sources))]


def cache_key(
    source: Path | Item, copy: str | None = None, marks_of: Callable[[Path], str] = change_marks
) -> str | None:
    """What the cache knows a source by, or None if there is no such file or folder of frames."""
    item = as_item(source)
    if not (item.path.is_dir() if item.frame_folder else item.path.is_file()):
        return None
    if item.frame_folder or item.span:
        return digest(item.path.resolve(), marks_of(item.path), item.span, copy)
    return file_key(item.path, item.box, copy)


def _reading_order(source: Source) -> tuple[str, float]:
    """The ranges of a video come together, so that one pass reads them all. Other sources keep their order."""
    return (str(source.path), source.span.end) if isinstance(source, Item) and source.span else ("", 0)


def all_or_name(results: Iterable[Encoded | InputError]) -> list[Encoded]:
    """Every result, or one error that names every unreadable file."""
    results = list(results)
    if errors := [f"\n  {result}" for result in results if isinstance(result, InputError)]:
        raise InputError(
            f"Repair or remove these files and run again. The work on all others is kept.{''.join(errors)}"
        )
    return [result for result in results if isinstance(result, Encoded)]


def _under_another_name(stored: Cache, source: Source, copy: str | None) -> bytes | None:
    """The result of a file that has since been copied or moved. Its content leads to the key that it had then."""
    try:
        link = stored.get(digest(content_digest(source), copy))
    except (OSError, InputError):  # Decoding will name the cause.
        return None
    return link and stored.get(link[DIGEST_LENGTH:].decode())


def extract_features(
    backbone: Backbone, sources: Sequence[Source], copy: str | None = None, cache: bool = True
) -> Tensor:
    """(N, D) features."""
    return torch.stack([one.features for one in all_or_name(extract(backbone, sources, copy, cache))])


def extract_copies(backbone: Backbone, sources: Sequence[Source], cache: bool = True) -> Tensor:
    """(N, A, D) features of each picture's `COPIES`. They suit neither clips nor video networks."""
    return torch.stack([extract_features(backbone, sources, copy, cache) for copy in COPIES], 1)


def feature_set(backbone: Backbone, encoded: Sequence[Encoded], labels: Any, **columns: Any) -> FeatureSet:
    """Labelled rows that record how they were made."""
    trained = [network.provenance.get("classes", ()) for network in backbone.trained_networks.values()]
    return FeatureSet.from_arrays(
        torch.stack([one.features for one in encoded]),
        labels,
        digests=[one.digest for one in encoded],
        hashes=np.stack([one.hash for one in encoded]),
        backbone=backbone.name,
        known_views=backbone.views,
        recipe=backbone.describe(),
        trained_classes=tuple(str(name) for classes in trained for name in classes),
        **columns,
    )


def extract_items(backbone: Backbone, items: Sequence[Item], encoded: Sequence[Encoded] | None = None) -> FeatureSet:
    """The items as a feature set. `encoded` holds their results if those are already made."""
    if not items:
        raise InputError("There are no images or videos to read. Put them in one sub-folder per class.")
    return feature_set(
        backbone,
        encoded or all_or_name(extract(backbone, items)),
        [item.label for item in items],
        ids=[item.id for item in items],
        groups=source_groups(items),
        captions=caption_column(item.captions for item in items) if any(item.captions for item in items) else None,
    )


def content_digest(source: Source, digest_of: Callable[[Path], str] = video_digest) -> str:
    """The digest of a file's bytes with any box or time range, of a folder's frames, or of a picture's pixels."""
    if isinstance(source, Item) and source.span:
        return digest(digest_of(source.path), [float(time) for time in source.span])
    if isinstance(source, Item):
        return digest(file_digest(source.path), source.box) if source.box else media_digest(source.path)
    if isinstance(source, Path):
        return file_digest(source)
    pixels = np.asarray(source if isinstance(source, np.ndarray) or source.mode != "P" else source.convert("RGBA"))
    return digest(bytes_digest(pixels.tobytes()), pixels.shape, pixels.dtype)
