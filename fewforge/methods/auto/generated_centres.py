"""A ProtoGAN's guess at a class's centre, which `auto` takes in as far as held-out base classes gain from it.

Only validation classes can tell. The GAN has been trained on all other base classes, and so knows their centres.
"""

from collections.abc import Callable
from dataclasses import replace

import torch

from fewforge.features import FeatureSet
from fewforge.generators import generated_set
from fewforge.generators.anchored import AnchoredGenerator
from fewforge.generators.protogan import ProtoGenerator
from fewforge.methods.base import Head
from fewforge.utils.seeding import random_stream

PRIOR_SHOTS = (0.0, 0.25, 0.5, 1.0)
GENERATED_PER_CLASS = 100
EPISODES = 12
LEAST_CLASSES = 3
# A gain must be this many standard errors above zero.
LEAST_SIGNIFICANCE = 1.0


def with_generated_centres(shots: FeatureSet, protogan: ProtoGenerator, prior_shots: float) -> FeatureSet:
    if not prior_shots:
        return shots
    generator = protogan.conditioned(protogan.settings["condition"], pruned=False)
    centres = generated_set(generator, shots, GENERATED_PER_CLASS, seed=0).class_means()
    return replace(shots, features=AnchoredGenerator(generator, prior_shots).moved(shots, centres))


def worth_of_centres(base: FeatureSet, protogan: ProtoGenerator, fit: Callable[[FeatureSet], Head]) -> float:
    """How many shots a generated centre is worth in one-shot episodes among the validation classes."""
    trained = set(map(str, protogan.provenance.get("classes", base.classes)))
    unseen = [label for label, name in enumerate(base.classes) if str(name) not in trained and base.counts[label] > 1]
    if len(unseen) < LEAST_CLASSES or base.width != protogan.settings["width"]:
        return 0.0
    pool, rng = base.take(base.rows_of(torch.tensor(unseen))), random_stream("generated centres")
    accuracies = torch.zeros(EPISODES, len(PRIOR_SHOTS))
    for episode in range(EPISODES):
        rows = torch.cat([own[torch.randint(len(own), (1,), generator=rng)] for own in pool.rows_by_class])
        queries = ~torch.isin(pool.sources, pool.sources[rows])
        for column, prior_shots in enumerate(PRIOR_SHOTS):
            head = fit(with_generated_centres(pool.take(rows), protogan, prior_shots))
            hits = head.scores(pool.features[queries]).argmax(1) == pool.labels[queries]
            accuracies[episode, column] = hits.sum() / max(1, len(hits))
    gains = accuracies - accuracies[:, :1]
    best = int(gains.mean(0).argmax())
    is_clear = gains[:, best].mean() > LEAST_SIGNIFICANCE * gains[:, best].std() / EPISODES**0.5
    return PRIOR_SHOTS[best] if is_clear else 0.0
