"""J-HMDB's clips joined into long videos, with the features of their windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.photos import data_folder
from fewforge.media.folders import Item, known_group, read_class_folders
from fewforge.media.synthetic import write_video
from fewforge.media.videos import read_frames
from fewforge.utils.files import cache_folder, digest

CLIPS_PER_ACTION, CLIPS_PER_VIDEO = 6, 22


@dataclass(frozen=True)
class Joined:
    """A long video, the clips in it, and the (clips + 1,) seconds at which they start and the last one ends."""

    path: Path
    clips: list[Item]
    bounds: np.ndarray


def jhmdb_items() -> list[Item]:
    return read_class_folders(data_folder() / "videos" / "jhmdb").items


def joined_videos(items: Sequence[Item], actions: Sequence[str]) -> list[Joined]:
    """Each action's clips come from different source videos, and all play in a random order."""
    rng, chosen = np.random.default_rng(0), list[Item]()
    for action in actions:
        own = [item for item in items if item.label == action]
        one_per_source = {known_group(own[row]): own[row] for row in rng.permutation(len(own))}
        chosen += list(one_per_source.values())[:CLIPS_PER_ACTION]
    order = rng.permutation(len(chosen))
    return [_joined([chosen[row] for row in rows]) for rows in np.array_split(order, -(-len(order) // CLIPS_PER_VIDEO))]


def _joined(clips: list[Item]) -> Joined:
    path = cache_folder() / "joined-videos" / f"{digest([clip.id for clip in clips])}.mp4"
    frames = [list(read_frames(clip.path)) for clip in clips]
    rate = round(1 / frames[0][0].duration)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, [frame.picture() for own in frames for frame in own], rate)
    return Joined(path, clips, np.cumsum([0, *map(len, frames)]) / rate)
