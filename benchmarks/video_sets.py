"""The video sets of the benchmarks, as the rows that `teach` would keep with the video default."""

import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import synthetic_clips
from benchmarks.domains import Domain
from benchmarks.photos import data_folder
from fewforge.backbones import DEFAULT_VIDEO_BACKBONE, Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import extract_items
from fewforge.features import widths_of
from fewforge.media.folders import read_class_folders
from fewforge.model.examples import anonymous
from fewforge.utils.files import cache_folder, file_digest

# Every second action in the alphabet, but with `stand` beside `sit`, so that one half never sees that pair.
HALVES = (
    ("brush_hair", "clap", "golf", "kick_ball", "pour", "push", "shoot_ball", "shoot_gun", "throw", "wave"),
    (
        *("catch", "climb_stairs", "jump", "pick", "pullup", "run", "shoot_bow"),
        *("sit", "stand", "swing_baseball", "walk"),
    ),
)


def load_videos(folder: Path, frame_folders: bool = False) -> Domain:
    """No query will come from the source video of an example of its class."""
    print("Reading", folder.name, file=sys.stderr)
    items = read_class_folders(folder, frame_folders).items
    rows = anonymous(extract_items(Backbone(DEFAULT_VIDEO_BACKBONE), items))
    return Domain(folder.name, replace(rows, name_vectors=name_vectors(rows.views, rows.classes, {})), rows.sources)


def load_jhmdb() -> Domain:
    return load_videos(data_folder() / "videos" / "jhmdb")


def load_synthetic() -> list[Domain]:
    """The clips are drawn once, into the cache folder."""
    root, domains = cache_folder() / f"synthetic-clips-{file_digest(Path(synthetic_clips.__file__))}", []
    root.mkdir(parents=True, exist_ok=True)
    for name in synthetic_clips.RECIPES:
        if not (root / name).is_dir():
            with TemporaryDirectory(dir=root) as scratch:
                synthetic_clips.write_clips(name, Path(scratch) / name)
                (Path(scratch) / name).rename(root / name)
        domains.append(load_videos(root / name, frame_folders=True))
    return domains


def with_classes(domain: Domain, classes: Collection[str]) -> Domain:
    kept = torch.from_numpy(np.isin(domain.rows.row_labels, list(classes))).nonzero()[:, 0]
    return Domain(domain.name, domain.rows.take(kept), domain.true_groups[kept])


def with_views(domain: Domain, names: Collection[str]) -> Domain:
    """The names of the classes go with the view that reads them."""
    rows = domain.rows
    parts = zip(rows.views, rows.features.split(widths_of(rows.views), 1), strict=True)
    views, columns = zip(*((view, part) for view, part in parts if view.name in names), strict=True)
    vectors = rows.name_vectors if any(view.text_encoder for view in views) else {}
    return replace(domain, rows=replace(rows, features=torch.cat(columns, 1), known_views=views, name_vectors=vectors))
