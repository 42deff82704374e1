"""C3D features as Caffe writes them: `<class>/<video>/000000.fc6-1`, one file a 16-frame chunk."""

import math
import struct
from collections import defaultdict
from pathlib import Path

import numpy as np

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.folders import class_name, source_video
from fewforge.media.walking import walk

SUFFIX = ".fc6-1"
HEADER = struct.Struct("<5i")
MAX_VALUES = 2**20


def read_caffe_features(root: Path) -> FeatureSet:
    """Average each video's chunks."""
    videos: dict[Path, list[Path]] = defaultdict(list)
    for path in walk(root):
        if path.suffix == SUFFIX:
            videos[path.parent].append(path)
    if not videos:
        raise InputError(f"{root} holds no {SUFFIX} files. Lay features out as <class>/<video>/000000{SUFFIX}.")
    rows: list[np.ndarray] = []
    for video, paths in videos.items():
        if len(video.relative_to(root).parts) < 2:
            raise InputError(f"{paths[0]} is in no class folder. Lay features out as <class>/<video>/000000{SUFFIX}.")
        chunks = [read_blob(path) for path in paths]
        if len(widths := {len(values) for values in chunks + rows[:1]}) > 1:
            raise InputError(f"{video} breaks the common feature width: found {sorted(widths)}. Extract it again.")
        rows.append(np.mean(chunks, axis=0))
    labels = [class_name(video.parent.name) for video in videos]
    ids = [f"{label}/{video.name}" for label, video in zip(labels, videos, strict=True)]
    groups = [source_video(Path(video.name.removesuffix(".avi") + ".avi")) or video.name for video in videos]
    return FeatureSet.from_arrays(np.stack(rows), labels, ids=ids, groups=groups, backbone="C3D fc6, from Caffe")


def read_blob(path: Path) -> np.ndarray:
    size = path.stat().st_size
    if HEADER.size < size <= HEADER.size + 4 * MAX_VALUES:
        data = path.read_bytes()
        shape = HEADER.unpack_from(data)
        if min(shape) > 0 and size == HEADER.size + 4 * math.prod(shape):
            return np.frombuffer(data, "<f4", offset=HEADER.size)
    raise InputError(f"{path} is not a Caffe blob of at most {MAX_VALUES:,} values, or is cut short. Extract it again.")
