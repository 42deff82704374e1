"""`anchored-proto`, its offset, and `auto`'s use of generated centres."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewforge.evaluation.stored import StoredFeatures
from fewforge.features import FeatureSet
from fewforge.generators.anchored import AnchoredGenerator
from fewforge.generators.protogan import ProtoGenerator
from fewforge.methods import make_method
from fewforge.methods.auto.generated_centres import worth_of_centres
from fewforge.methods.balance import Mock, best_offset
from fewforge.methods.base import LinearHead
from fewforge.methods.prototypes import Prototypes
from tests import samples


@given(st.lists(st.sampled_from([1, 2, 3]), min_size=1, max_size=3), st.floats(0, 2), st.integers(0, 99))
def test_the_shots_supply_the_centre_and_the_gan_the_variation(counts, prior_shots, seed):
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    shots = FeatureSet.from_arrays(torch.randn(len(labels), 5), labels)
    protogan = ProtoGenerator(5, True, hidden=8).conditioned("heuristic", pruned=False)
    plain, anchored = (
        generator.generate(shots, 12, torch.Generator().manual_seed(0))
        for generator in (protogan, AnchoredGenerator(protogan, prior_shots, spread=3))
    )
    number = shots.counts[:, None]
    centres = (number * shots.class_means() + prior_shots * plain.mean(1)) / (number + prior_shots)
    torch.testing.assert_close(anchored.mean(1), centres)
    torch.testing.assert_close(anchored[:, 0] - anchored[:, 6], 3 * (plain[:, 0] - plain[:, 6]))


@given(st.integers(1, 5), st.integers(0, 99))
def test_a_mock_task_asks_no_source_that_it_trains_on(shot, seed):
    base = samples.clip_features(classes=5, sources=7)
    base = base.with_features(torch.stack([base.sources, base.labels], 1).float())
    task = Mock.draw(base, shot, torch.Generator().manual_seed(seed))
    assert not torch.isin(task.queries[:, 0], torch.cat([task.seen.features, task.shots.features])[:, 0]).any()
    assert task.shots.counts.tolist() == [shot] * 2
    classes = task.seen.classes + task.shots.classes
    assert [classes[label] for label in task.labels] == [base.classes[int(label)] for label in task.queries[:, 1]]


def test_the_offset_lies_between_the_leads_of_seen_and_novel_rows():
    one = FeatureSet.from_arrays([[0, 0]], [0])
    task = Mock(one, one, torch.tensor([[5.0, 0], [6, 0], [2, 0], [3, 0]]), torch.tensor([0, 0, 1, 1]))
    assert best_offset([task], [LinearHead(torch.eye(2), torch.zeros(2))]) == pytest.approx(4, abs=0.05)


def test_the_offset_balances_seen_and_novel_classes_and_leaves_novel_ones_alone():
    data = samples.clip_features(classes=24, sources=10, width=24)
    plain, balanced = StoredFeatures(data, "base-offset").in_runs(shot=1, count=2).rows
    assert balanced.gain > 5 and balanced.fsl == plain.fsl
    assert abs(balanced.seen - balanced.novel) < abs(plain.seen - plain.novel)


def test_an_untrained_gan_still_leaves_the_shots_in_charge():
    data, protogan = samples.clip_features(classes=4), ProtoGenerator(32, True, hidden=8)
    shots = data.take(torch.cat([rows[::6] for rows in data.rows_by_class]))
    head = make_method("anchored-proto", {"protogan": protogan}).fit(shots)
    assert (head.scores(data.features).argmax(1) == data.labels).float().mean() > 0.9


class Oracle:
    """A stand-in for a ProtoGAN that generates given centres, and was trained on the first class alone."""

    def __init__(self, centres, trained=("action 000",)):
        self.centres, self.provenance, self.settings = centres, {"classes": trained}, {"width": 8, "condition": ""}

    def conditioned(self, *_, **__):
        return self

    def generate(self, shots, count, rng):
        return torch.stack([self.centres[name] for name in shots.classes])[:, None].expand(-1, count, -1)


def test_auto_takes_generated_centres_only_where_held_out_classes_gain():
    base = samples.clip_features(classes=9, width=8)
    good = dict(zip(base.classes, base.class_means(), strict=True))
    bad = dict(zip(base.classes, base.class_means().roll(1, 0), strict=True))
    worth = [worth_of_centres(base, oracle, Prototypes().fit) for oracle in (Oracle(good), Oracle(bad))]
    assert worth == [1, 0] and worth_of_centres(base, Oracle(good, base.classes), Prototypes().fit) == 0

    shots, scores = base.take(torch.stack([rows[0] for rows in base.rows_by_class])), []
    for generators in ({}, {"protogan": Oracle(good)}):
        (auto := make_method("auto", generators)).learn_base(replace(base, backbone="some/network"))
        scores.append((auto.fit(shots).scores(base.features).argmax(1) == base.labels).float().mean())
    assert scores[1] > scores[0] + 0.05
