"""The timeline's accuracy per second on J-HMDB's clips joined into long videos, beside that on the separate clips.

Each half of the actions has its own videos. A draw teaches seven of its actions, from source videos that no asked clip
comes from, and the right answer for the others is "none of these".
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from benchmarks.joined_videos import Joined, jhmdb_items, joined_videos
from benchmarks.video_sets import HALVES
from fewforge import Classifier
from fewforge.backbones import DEFAULT_VIDEO_BACKBONE, Backbone
from fewforge.backbones.encoding import Window
from fewforge.backbones.extraction import extract_items
from fewforge.backbones.windows import cached_windows
from fewforge.features import FeatureSet
from fewforge.media.folders import Item, as_item, known_group
from fewforge.media.sampling import timeline_step
from fewforge.methods.look_alikes import look_alike_groups
from fewforge.model.answers import Answer, timeline_answers
from fewforge.model.familiarity import Familiarity
from fewforge.model.reading import window_entries
from fewforge.model.rules import Rule

TAUGHT_ACTIONS, SHOTS = 7, (1, 5)
HALF_NAMES = ("First half, which chose the settings", "Second half")
COLUMNS = ("All", "Taught", "Untaught", "Taught, never refused")
# A row of a tally: the true action or None, the answer with and without "none of these", and how much it counts.
Tally = list[tuple[str | None, object, object, float]]


def taught_model(items: Sequence[Item], rows: FeatureSet, actions: Sequence[str], shots: int, seed: int) -> Classifier:
    rng, chosen = np.random.default_rng([shots, seed]), list[int]()
    for action in rng.permutation(actions)[:TAUGHT_ACTIONS]:
        chosen += rng.permutation([row for row, item in enumerate(items) if item.label == action])[:shots].tolist()
    return Classifier(None).teach(rows.take(torch.tensor(chosen)))


def truths_of(model: Classifier, video: Joined) -> list[str | None]:
    return [clip.label if clip.label in model.classes_ else None for clip in video.clips]


def clip_tally(model: Classifier, video: Joined, features: torch.Tensor, familiar: np.ndarray) -> Tally:
    rows = zip(truths_of(model, video), model.predict(features).tolist(), familiar, strict=True)
    return [(truth, guess if known else None, guess, 1.0) for truth, guess, known in rows]


def timeline_tally(model: Classifier, video: Joined, windows: Sequence[Window]) -> Tally:
    """Exact to the millisecond: time is divided wherever a clip or a segment starts."""
    timelines = []
    for reject in (True, False):
        answers = timeline_answers(model, window_entries(video.path, video.path, windows), Rule(reject))
        records = [answer.record() for answer in answers if isinstance(answer, Answer)]
        timelines.append(([record["start"] for record in records], [record["label"] for record in records]))
    timelines.insert(0, (video.bounds[:-1].tolist(), truths_of(model, video)))
    edges = np.unique([video.bounds[-1], *(start for starts, _ in timelines for start in starts)])
    truths, refusing, guessing = (
        [labels[index - 1] for index in np.searchsorted(starts, edges[:-1], "right")] for starts, labels in timelines
    )
    return list(zip(truths, refusing, guessing, np.diff(edges), strict=True))


def figures(tally: Tally) -> list[float]:
    truths, answers, guesses, weights = (np.array(column, object) for column in zip(*tally, strict=True))
    taught = np.array([truth is not None for truth in truths])
    cases = (answers, taught | ~taught), (answers, taught), (answers, ~taught), (guesses, taught)
    return [100 * weights[kept & (given == truths)].sum() / weights[kept].sum() for given, kept in cases]


def line_for_pictures(model: Classifier) -> Familiarity:
    assert model.contents.examples
    examples = model.contents.as_taught(model.contents.examples)
    return Familiarity.fit(examples, look_alike_groups(examples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=float, default=1.0)
    parser.add_argument("--step", type=float)
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    backbone, items = Backbone(DEFAULT_VIDEO_BACKBONE), jhmdb_items()
    step = timeline_step(arguments.window, arguments.step)
    for name, actions in zip(HALF_NAMES, HALVES, strict=True):
        videos = joined_videos(items, actions)
        windows = [
            list(cached_windows(backbone, as_item(video.path), arguments.window, step, True, True)) for video in videos
        ]
        separate = [extract_items(backbone, video.clips).features for video in videos]
        asked = {known_group(clip) for video in videos for clip in video.clips}
        others = [item for item in items if item.label in actions and known_group(item) not in asked]
        rows = extract_items(backbone, others)
        print(f"\n{name}: {sum(map(len, separate))} clips, {sum(video.bounds[-1] for video in videos):.0f} seconds\n")
        print("| Clips per class | Answered as |", " | ".join(COLUMNS), "|")
        for shots in SHOTS:
            tallies: dict[str, Tally] = defaultdict(list)
            for seed in range(arguments.draws):
                model = taught_model(others, rows, actions, shots, seed)
                plain = line_for_pictures(model)
                for video, own, features in zip(videos, windows, separate, strict=True):
                    tallies["Separate clips"] += clip_tally(model, video, features, model.is_familiar(features))
                    tallies["Timeline"] += timeline_tally(model, video, own)
                    blind = [replace(window, cuts=()) for window in own]
                    tallies["Timeline, blind to cuts"] += timeline_tally(model, video, blind)
                    known = (plain.margins(features) >= 0).numpy()
                    tallies["Separate clips, with the line for pictures"] += clip_tally(model, video, features, known)
            for row, tally in tallies.items():
                print(f"| {shots} | {row} |", " | ".join(f"{figure:.1f}" for figure in figures(tally)), "|", flush=True)


if __name__ == "__main__":
    main()
