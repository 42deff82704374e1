"""The episode jobs of the speed benchmark, for fewforge (`ours`) and for easyfsl's SimpleShot, `plain` or `tuned`.

A job returns its seconds, its top-1 accuracy, and the multiply-adds of SimpleShot's products. All sides draw episodes
with 15 queries per class from the same features. Our tables of distances are timed. Imports, features and the vectors
of the names are not, and neither is learning the base classes, which happens once for any number of episodes.
"""

from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import torch

from benchmarks.photos import data_folder
from benchmarks.processes import timed
from datamodules.datasets.cub import read_cub
from fewforge.backbones import Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import extract_items
from fewforge.evaluation.episodes import EpisodeSampler, score_episodes
from fewforge.evaluation.stored import StoredFeatures
from fewforge.features import FeatureSet
from fewforge.methods.auto import Auto
from fewforge.methods.base import Task

QUERIES = 15
BASE_CLASSES, FILES_PER_CLASS = 50, 25
# The tuned peer tries each precision on this share of the episodes, untimed, and then runs in the faster one.
PRECISIONS, TRIAL_SHARE = (torch.float32, torch.bfloat16), 0.05


def default_birds():
    """CUB's novel classes and its first other ones, in the default backbone's views. The feature cache keeps them."""
    listing = read_cub(data_folder() / "cub")
    by_class = {label: list(own)[:FILES_PER_CLASS] for label, own in groupby(listing.items, lambda item: item.label)}
    novel, others = ([label for label in by_class if (label in listing.novel) == side] for side in (True, False))
    rows = extract_items(Backbone(), [item for label in novel + others[:BASE_CLASSES] for item in by_class[label]])
    return replace(rows, novel=np.isin(rows.row_labels, novel))


def part(data, novel):
    return data.take(torch.from_numpy(data.novel == novel).nonzero()[:, 0])


def easyfsl_sampler(features, labels, task):
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.samplers import TaskSampler

    # easyfsl 1.5 passes an argument that torch's Sampler no longer takes.
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None
    dataset = FeaturesDataset(labels.tolist(), features, [str(label) for label in labels.unique().tolist()])
    return dataset, TaskSampler(dataset, task.way, task.shot, task.queries, task.episodes)


def plain_peer(pool, task):
    """As easyfsl's documentation has it."""
    from easyfsl.methods import SimpleShot
    from easyfsl.utils import evaluate

    dataset, sampler = easyfsl_sampler(pool.features, pool.labels, task)
    loader = torch.utils.data.DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    return timed(lambda: 100 * evaluate(SimpleShot(), loader, "cpu", use_tqdm=False))


def tuned_peer(pool, task):
    """In inference mode, and without the DataLoader, which fetches rows one by one and copies them twice."""
    from easyfsl.methods import SimpleShot
    from easyfsl.utils import evaluate_on_one_task

    model = SimpleShot().eval()
    labels, targets = (torch.arange(task.way).repeat_interleave(each) for each in (task.shot, task.queries))

    @torch.inference_mode()
    def run(precision, episodes):
        features = pool.features.to(precision)
        sampler = easyfsl_sampler(features, pool.labels, replace(task, episodes=episodes))[1]

        def hits(drawn):
            parts = torch.tensor(drawn).view(task.way, -1).tensor_split([task.shot], 1)
            support, queries = (features.index_select(0, rows.flatten()) for rows in parts)
            return evaluate_on_one_task(model, support, labels, queries, targets)[0]

        return timed(lambda: 100 * sum(map(hits, sampler)) / episodes / len(targets))

    trial = max(1, round(TRIAL_SHARE * task.episodes))
    fastest = min(PRECISIONS, key=lambda precision: min(run(precision, trial)[0] for _ in range(2)))
    return run(fastest, task.episodes)


PEERS = {"tuned": tuned_peer, "plain": plain_peer}


def multiply_adds(pool, task):
    return task.episodes * task.way**2 * task.queries * pool.width


def image_only(task, side, scratch):
    data = FeatureSet.load(data_folder() / "features/cub_halfresnet18.npz")
    if side in PEERS:
        return *PEERS[side](part(data, novel=True), task), multiply_adds(data, task)
    seconds, results = timed(
        lambda: StoredFeatures(data, "image-only").in_episodes(task.way, task.shot, task.queries, task.episodes)
    )
    return seconds, results.rows[0].top1, multiply_adds(data, task)


def auto(task, with_base, side, scratch):
    """With names. Without base classes it is what `teach` fits, and with them what `evaluate` runs."""
    data, method = default_birds(), Auto()
    if side in PEERS:
        return *PEERS[side](part(data, novel=True), task), multiply_adds(data, task)
    data = replace(data, name_vectors=name_vectors(data.views, data.classes, {}))
    if with_base:
        method.learn_base(part(data, novel=False))
    pool = part(data, novel=True)
    seconds, accuracies = timed(lambda: score_episodes(EpisodeSampler(pool, task), method.scorer(pool, task)))
    return seconds, float(accuracies[:, 0].mean()), multiply_adds(data, task)


AUTO_TASKS = [
    Task(5, 1, QUERIES, 5000),
    Task(5, 5, QUERIES, 5000),
    Task(50, 1, QUERIES, 600),
    Task(50, 5, QUERIES, 400),
]
# Each job with its goal, how far the accuracies may differ, and its peers. `auto` is another method than SimpleShot.
JOBS = {
    **{
        f"episodes, auto{words}, {task.way}-way {task.shot}-shot": (
            partial(auto, task, with_base),
            5 if task.shot == 1 else 2,
            None,
            tuple(PEERS),
        )
        for with_base, words in ((False, ""), (True, " with base classes"))
        for task in AUTO_TASKS
    },
    "episodes, image-only, 5-way 1-shot": (partial(image_only, Task(5, 1, QUERIES, 20_000)), 2, 0.3, tuple(PEERS)),
    "episodes, image-only, 50-way 1-shot": (partial(image_only, Task(50, 1, QUERIES, 3000)), 2, 0.3, tuple(PEERS)),
    "episodes, image-only, 50-way 5-shot": (partial(image_only, Task(50, 5, QUERIES, 3000)), 2, 0.3, tuple(PEERS)),
}
