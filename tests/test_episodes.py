from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewforge.evaluation.episodes import Episodes, EpisodeSampler
from fewforge.evaluation.results import EpisodeRow
from fewforge.evaluation.runs import draw_run, harmonic_mean
from fewforge.evaluation.splits import choose_split
from fewforge.evaluation.trials import Trial
from fewforge.fast.shuffles import shuffled_positions
from fewforge.features import FeatureSet
from fewforge.generators.gaussian import GaussianGenerator
from fewforge.generators.tcgan import TextGenerator
from fewforge.methods import make_method
from fewforge.methods.base import Method, Task
from fewforge.methods.prototypes import Prototypes
from tests import samples


@given(
    st.lists(st.integers(7, 15), min_size=2, max_size=6),
    st.integers(1, 3),
    st.sampled_from([None, 1, 4]),
    st.booleans(),
    st.integers(0, 99),
)
def test_episodes_are_disjoint_and_labelled_right(sizes, shot, queries, by_source, seed):
    labels = np.random.default_rng(seed).permutation(np.arange(len(sizes)).repeat(sizes))
    pool = FeatureSet.from_arrays(np.ones((len(labels), 1)), labels, groups=np.arange(len(labels)) // 2)
    episodes = EpisodeSampler(pool, Task(2, shot, queries, 5, seed), by_source)[0]
    for index in range(5):
        real = slice(None) if episodes.real is None else episodes.real[index]
        support, asked = episodes.support[index], episodes.queries[index][real]
        classes = pool.labels[support[:, 0]]
        assert classes[0] != classes[1]
        assert (pool.labels[support] == classes[:, None]).all()
        assert (pool.labels[asked] == classes[episodes.targets[index][real]]).all()
        assert len(torch.cat([support.flatten(), asked]).unique()) == 2 * shot + len(asked)
        if by_source:
            assert not torch.isin(pool.sources[asked], pool.sources[support]).any()
        else:
            assert len(asked) == (2 * queries if queries else pool.counts[classes].sum() - 2 * shot)


def test_every_row_is_a_shot_equally_often():
    pool = FeatureSet.from_arrays(np.ones((15, 1)), [0] * 5 + [1] * 10)
    counts = torch.bincount(EpisodeSampler(pool, Task(2, 1, 1, 10_000))[0].support.flatten())
    assert counts.tolist() == pytest.approx([2000] * 5 + [1000] * 10, rel=0.1)


@pytest.mark.parametrize("name", ["image-only", "text-only", "multimodal", "auto"])
@pytest.mark.parametrize("task", [Task(2, 1, 1, 3), Task(3, 1, 2, 5000), Task(4, 3, 2, 3), Task(10, 2, None, 600)])
def test_batched_scores_equal_a_fit_for_each_episode(name, task):
    data = samples.captioned_features()
    base, pool = (data.take(torch.from_numpy(data.novel == side).nonzero()[:, 0]) for side in (False, True))
    method = make_method(name, {"tcgan": TextGenerator(24, 32, snapshots=2).requires_grad_(False)})
    method.learn_base(base)
    episodes = EpisodeSampler(pool, task)[0]
    support, queries = episodes.support[:3], episodes.queries[:3]
    fast, plain = method.scorer(pool, task)(support, queries), Method.scorer(method, pool, task)(support, queries)
    if name != "auto":
        fast = 20 * fast / pool.features[queries].norm(dim=2)[:, None]
    torch.testing.assert_close(fast, plain, atol=2e-3, rtol=1e-3)


def test_ties_and_nan_count_against_the_true_class():
    episodes = Episodes(torch.empty(0), torch.empty(0), torch.tensor([[0, 0, 0]]), None)
    scores = torch.tensor([[[2.0, 1.0, torch.nan], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]])
    assert episodes.ranks(scores).tolist() == [[1, 2, 3]]


def test_the_interval_is_196_standard_errors_and_the_gain_is_paired():
    accuracies = torch.tensor([[40.0] * 3, [60.0] * 3])
    row, baseline = (EpisodeRow.of(Trial("m"), Task(5, 1), [own]) for own in (accuracies, accuracies - 5))
    row = row.beside(baseline)
    assert (row.top1, row.top1_ci95, row.gain, row.gain_ci95, row.top1_std) == (50, 19.6, 5, 0, None)
    assert EpisodeRow.of(Trial("m"), Task(5, 1), [accuracies, accuracies - 4]).top1_std == 2


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.sampled_from([30, 2000]), st.integers(0, 99))
def test_the_fast_shuffle_is_the_order_of_its_random_numbers(counts, most, seed):
    shuffles = shuffled_positions(np.random.default_rng(seed), np.array(counts), most, most)
    words = np.random.default_rng(seed).bit_generator.random_raw(len(counts) * most)
    numbers = words.view(np.uint32 if most == 30 else np.uint64)[: len(counts) * most].reshape(-1, most)
    for shuffle, own, count in zip(shuffles, numbers, counts, strict=True):
        assert shuffle.tolist() == [*own[:count].argsort(), *range(count, most)]


def test_eq_5_harmonic_mean():
    assert (harmonic_mean(90, 30), harmonic_mean(0, 0)) == (45, 0)


@given(st.integers(0, 999), st.booleans(), st.integers(1, 5))
def test_a_run_keeps_tests_apart_from_training(seed, by_source, shot):
    data = samples.clip_features(classes=6)
    run = draw_run(data, choose_split(data, seed=seed), 0, seed, by_source)
    learned, tested = torch.cat([run.train, run.shots(shot)]), torch.cat([run.seen_test, run.novel_test(shot)])
    assert not torch.isin(learned, tested).any()
    assert torch.isin(data.sources[learned], data.sources[tested]).any() != by_source
    assert not run.split.novel[data.labels[run.train]].any()
    assert len(run.seen_test) / (len(run.seen_test) + len(run.train)) == pytest.approx(0.2, abs=0.06)


def test_group_numbers_that_repeat_in_each_class_are_different_sources():
    data = samples.clip_features(classes=6)
    assert replace(data, groups=data.groups % 8).sources.tolist() == data.sources.tolist()


def test_only_methods_that_learn_nothing_ignore_the_base_classes():
    class Learning(Prototypes):
        def learn_base(self, base):
            self.centre = base.features.mean(0)

    assert Prototypes().ignores_base
    assert not any(method.ignores_base for method in (Learning(), Prototypes(GaussianGenerator()), make_method("auto")))
