"""Seeded selections of real birds, flowers and clips under their common names, for the folder benchmarks."""

import argparse
import os
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from datamodules.datasets.cub import read_cub
from datamodules.datasets.flowers import read_flowers
from datamodules.datasets.folders import read_folders
from fewforge.evaluation.episodes import EpisodeSampler
from fewforge.evaluation.split_files import read_class_list
from fewforge.features import FeatureSet
from fewforge.media.folders import Item
from fewforge.methods.base import Task

BASE_CLASSES = 50


def data_folder() -> Path:
    """The folder with `cub/`, `flowers/`, `videos/jhmdb/` and `features/`."""
    return Path(os.environ.get("FEWFORGE_DATA", "data"))


def named_items(dataset: str, part: str, each: int, flower_names: Path | None = None) -> list[Item]:
    """Up to `each` files of every `novel` class, or of fifty `base` classes.

    Args:
        flower_names: Lines such as `class_00001 pink primrose`. Oxford-102 itself has no names.
    """
    if dataset == "clips":
        items = read_folders(data_folder() / "videos" / "jhmdb").items
    else:
        listing = read_cub(data_folder() / "cub") if dataset == "birds" else read_flowers(data_folder() / "flowers")
        items = [item for item in listing.items if (item.label in listing.novel) == (part == "novel")]
    names = dict(line.split(maxsplit=1) for line in read_class_list(flower_names)) if flower_names else {}
    by_class = defaultdict(list)
    for item in items:
        by_class[item.label].append(
            replace(item, label=names.get(item.label, item.label), captions=item.captions[:1], box=None)
        )
    rng = random.Random(0)
    classes = rng.sample(sorted(by_class), min(len(by_class), BASE_CLASSES))
    return [item for label in sorted(classes) for item in rng.sample(by_class[label], min(each, len(by_class[label])))]


def flower_names_argument(description: str) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--flower-names", type=Path, required=True, help="lines such as `class_00001 pink primrose`")
    return parser.parse_args().flower_names


def draw_folder(rows: FeatureSet, way: int, shot: int, seed: int) -> tuple[Tensor, Tensor]:
    """The rows of one seeded folder of examples, and of its queries, which come from other source videos."""
    episode = EpisodeSampler(rows, Task(way, shot, episodes=1, seed=seed), by_source=True)[0]
    return episode.support.flatten(), episode.queries[0]


def labels_of(rows: FeatureSet, indices: Tensor) -> list[str]:
    return [rows.classes[label] for label in rows.labels[indices].tolist()]
