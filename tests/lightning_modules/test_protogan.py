import torch
from hypothesis import given
from hypothesis import strategies as st

from fewforge.features import FeatureSet
from fewforge.generators.protogan import ProtoGenerator, prune
from fewforge.methods import linear
from fewforge.networks.cptn import pool
from fewforge.utils.batches import Classmates
from tests import samples


def test_pruning_keeps_the_lowest_losses():
    features = torch.arange(8.0).view(2, 4, 1)
    losses = torch.tensor([[0.9, 0.1, 0.5, 0.2], [0.0, 0.8, 0.7, 0.3]])
    assert prune(features, losses, 2)[..., 0].tolist() == [[1, 3], [4, 7]]


def test_pruned_features_reconstruct_better_and_stay_non_negative():
    torch.manual_seed(0)
    network, shots = ProtoGenerator(32, signed=False, hidden=16), samples.clip_features(classes=2)
    losses = []
    for pruned in (True, False):
        generator = network.conditioned("heuristic", pruned)
        features = generator.generate(shots, 50, torch.Generator().manual_seed(0))
        assert features.shape == (2, 50, 32) and features.min() == 0
        losses.append(network.reconstruction_losses(features[0], generator.conditions(shots)[0]).mean())
    assert losses[0] < losses[1]


def test_eq_1_pools_windows_of_32():
    means = torch.arange(4096.0)[None]
    assert pool(means, "average")[0, :2].tolist() == [15.5, 47.5]
    assert pool(means, "max")[0, :2].tolist() == [31, 63]
    assert pool(means, "none") is means


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 99))
def test_a_sample_condition_is_any_other_clip_of_the_class(counts, seed):
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))[torch.randperm(sum(counts))]
    rows = torch.arange(len(labels)).float()[:, None]
    drawn = Classmates(rows, labels)(rows.repeat(100, 1), labels.repeat(100)).view(100, -1).long()
    for row, label in enumerate(labels):
        others = set((labels == label).nonzero()[:, 0].tolist()) - {row}
        assert set(drawn[:, row].tolist()) == (others or {row})


def test_among_novel_classes_alone_every_method_takes_equally_many_steps():
    seen, shots = samples.clip_features(classes=2, sources=40), FeatureSet.from_arrays(torch.randn(9, 32), range(9))
    methods = linear.Linear(), linear.Linear(ProtoGenerator(32, True, hidden=8))
    for method in methods:
        method.learn_base(seen)
    assert [method.problem(shots, None).steps_per_epoch for method in methods] == [5, 5]


def test_each_novel_class_gets_as_many_rows_as_the_largest_seen_class():
    seen = FeatureSet.from_arrays(torch.randn(12, 4), [0] * 9 + [1] * 3)
    method = linear.Linear(ProtoGenerator(4, True, hidden=8))
    method.learn_base(seen)
    assert method.problem(FeatureSet.from_arrays(torch.randn(2, 4), [5, 6]), seen).labels.bincount().tolist() == [
        9,
        3,
        10,
        10,
    ]
