"""`auto` on many episodes at once, against a fit for each."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from fewforge.evaluation.episodes import EpisodeSampler
from fewforge.features import FeatureSet, View
from fewforge.methods.auto import Auto
from fewforge.methods.auto.episodes import EpisodeScorer
from fewforge.methods.base import Method, Task
from fewforge.methods.look_alikes import LookAlikes, look_alike_groups

READER = ("reader", None)
VIEWS = {
    "one": (View(24, text_encoder=READER),),
    "images": (View(24, "siglip", text_encoder=READER), View(20, "dinov2"), View(16, "dinov2", "inner")),
    "clips": (View(24, "xclip", text_encoder=READER), View(16, "flow"), View(4, "flow", "camera")),
}
EACH, EPISODES = 7, 3
# So few episodes are scored from the features, and so many from tables.
FEW, MANY = 1, 10_000


def pool_of(views, classes=6, named=1.0, alike="", seed=0):
    """A share of the classes is `named`. Pairs of rows are `alike` in their features, hashes or groups."""
    rng, width = torch.Generator().manual_seed(seed), sum(view.width for view in VIEWS[views])
    labels, centres = torch.arange(classes).repeat_interleave(EACH), torch.randn(classes, width, generator=rng)
    features = centres[labels] + 1.3 * torch.randn(len(labels), width, generator=rng)
    pairs, columns = torch.arange(len(labels)) // 2 * 2, {}
    if alike == "features":
        features = features[pairs].lerp(features, 0.1)
    elif alike == "hashes":
        columns["hashes"] = np.random.default_rng(seed).integers(256, size=(len(labels), 128), dtype=np.uint8)[pairs]
    elif alike:
        columns["groups"] = {"groups": pairs, "classes": labels, "video": labels // 3}[alike].numpy()
    names = F.normalize(centres[:, :24] + 2 * torch.randn(classes, 24, generator=rng)) / 6
    vectors = dict(enumerate(names[: round(named * classes)]))
    return FeatureSet.from_arrays(features, labels, known_views=VIEWS[views], name_vectors=vectors, **columns)


@cache
def after_base_classes(views):
    method = Auto()
    method.learn_base(pool_of(views, classes=5, seed=1000))
    return method


def assert_equal_to_fits(method, pool, task):
    episodes = EpisodeSampler(pool, replace(task, episodes=EPISODES))[0]
    scorer = method.scorer(pool, task)
    assert isinstance(scorer, EpisodeScorer)
    assert bool(getattr(scorer, "table", None) or getattr(scorer, "tables", None)) == (task.episodes == MANY)
    fitted = Method.scorer(method, pool, task)(episodes.support, episodes.queries)
    torch.testing.assert_close(scorer(episodes.support, episodes.queries), fitted, atol=0.02, rtol=2e-3)


@pytest.mark.parametrize("with_base", [False, True])
@given(
    views=st.sampled_from(list(VIEWS)),
    named=st.sampled_from([0.0, 0.5, 1.0]),
    alike=st.sampled_from(["", "features", "hashes", "groups", "classes", "video"]),
    way=st.integers(2, 6),
    shot=st.sampled_from([4, 2, 1]),
    episodes=st.sampled_from([MANY, FEW]),
    seed=st.integers(0, 999),
)
def test_episodes_equal_a_fit_for_each(with_base, views, named, alike, way, shot, episodes, seed):
    method = after_base_classes(views) if with_base else Auto()
    assert_equal_to_fits(method, pool_of(views, 6, named, alike, seed), Task(way, shot, 1, episodes, seed))


@pytest.mark.parametrize("way", [25, 45])
def test_episodes_of_many_classes_tune_on_the_same_ones_as_a_fit(way):
    assert_equal_to_fits(Auto(), pool_of("images", 50, alike="features"), Task(way, 3, 1, MANY))


@pytest.mark.parametrize("spread", [0.0, 1e-3])
def test_examples_too_close_for_the_table_are_measured_from_their_features(spread):
    pool = pool_of("images")
    huddled = pool.features[0] + spread * pool.features
    pool.features[:, 24:44] = torch.where(pool.labels[:, None] < 5, huddled, pool.features)[:, 24:44]
    assert_equal_to_fits(Auto(), pool, Task(2, 3, 1, MANY))


@pytest.mark.parametrize("with_base", [False, True])
def test_no_other_row_of_the_pool_moves_a_score(with_base):
    method, pool = after_base_classes("images") if with_base else Auto(), pool_of("images")
    support, query = torch.tensor([[[0, 1, 2], [7, 8, 9]]]), torch.tensor([[3, 4]])
    changed = pool.features + 2 * ~torch.isin(torch.arange(len(pool)), torch.tensor([0, 1, 2, 3, 7, 8, 9]))[:, None]
    pools = pool, replace(pool, features=changed)
    before, after = (method.scorer(own, Task(2, 3, 1, MANY))(support, query)[0].T for own in pools)
    torch.testing.assert_close(before[0], after[0], atol=0.01, rtol=0)
    assert not torch.allclose(before[1], after[1], atol=0.01)


def same_group(numbers):
    return (np.asarray(numbers)[:, None] == np.asarray(numbers)).tolist()


@pytest.mark.parametrize("alike", ["features", "hashes"])
def test_look_alikes_in_episodes_are_those_of_each_alone(alike):
    pool = pool_of("images", alike=alike)
    rows, finder = EpisodeSampler(pool, Task(3, 5, 1, 8))[0].support.flatten(1), LookAlikes(pool, tabled=True)
    found = finder.groups(rows, torch.arange(3).repeat_interleave(5), finder.given(rows))
    for own, groups in zip(rows, found, strict=True):
        assert same_group(groups) == same_group(look_alike_groups(pool.take(own))) != same_group(own)
