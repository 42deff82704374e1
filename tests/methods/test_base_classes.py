from dataclasses import replace

import numpy as np
import pytest
import torch

from fewforge.evaluation.runs import draw_run, harmonic_mean
from fewforge.evaluation.splits import choose_split
from fewforge.features import FeatureSet
from fewforge.generators import FeatureGenerator
from fewforge.generators.contrastive import ContrastiveGenerator
from fewforge.generators.gaussian import GaussianGenerator
from fewforge.generators.protogan import ProtoGenerator
from fewforge.generators.tcgan import TextGenerator
from fewforge.methods.auto import Auto
from fewforge.methods.auto.folds import held_out_classes
from tests import samples


def test_auto_beats_its_baseline_in_episodes(run, captioned_features):
    baseline, auto = run("evaluate", captioned_features, "--episodes=50", "--json").json()["results"]
    assert (baseline["method"], auto["method"], auto["way"]) == ("image-only", "auto", 10)
    assert auto["gain"] == pytest.approx(auto["top1"] - baseline["top1"], abs=0.01) and auto["gain"] > 20


def test_auto_balances_seen_and_novel_classes(run, clip_features):
    baseline, auto = run("evaluate", clip_features, "--generalized", "--runs=4", "--json").json()["results"]
    assert baseline["method"] == "base-balanced" and auto["harmonic"] > baseline["harmonic"]
    assert abs(auto["seen"] - auto["novel"]) < 30


def test_the_offset_for_novel_classes_lies_near_the_best():
    data = samples.clip_features(classes=30, width=12)
    harmonic = torch.zeros(3)
    for index in range(4):
        run, method = draw_run(data, choose_split(data, run=index), index, 0, True), Auto()
        method.learn_base(run.seen(data))
        head = method.fit(data.take(run.shots(3)), run.seen(data))
        classes = torch.cat([data.labels[run.train].unique(), data.labels[run.shots(1)]])
        for position, offset in enumerate((-1.5, 0, 1.5)):
            shift = offset * (torch.arange(30) >= 15)
            hits = [
                classes[(head.scores(data.features[rows]) + shift).argmax(1)] == data.labels[rows]
                for rows in (run.seen_test, run.novel_test(3))
            ]
            harmonic[position] += harmonic_mean(*(own.float().mean() for own in hits))
    assert harmonic.argmax() == 1


def test_the_same_seed_gives_the_same_results(run, captioned_features):
    outputs = [
        run("evaluate", captioned_features, "--way=5", "--queries=3", "--json", "--seed", seed).out
        for seed in (1, 1, 2)
    ]
    assert outputs[0] == outputs[1] != outputs[2]


def test_evaluate_refuses_a_generator_that_saw_novel_classes_or_another_width(
    run, video_experiment, clip_features, captioned_features, tmp_path
):
    model = ["--from", video_experiment / "model", "--method=learned-proto", "--generalized", "--runs=2"]
    assert "learned-proto" in run("evaluate", clip_features, *model).out
    everything = samples.write(tmp_path / "novel.txt", "\n".join(samples.clip_features().classes[2:]))
    assert "another class split" in run("evaluate", clip_features, *model, "--split", everything, status=2).err
    samples.clip_features(width=8).save(tmp_path / "narrow.npz")
    assert "8-wide" in run("evaluate", tmp_path / "narrow.npz", *model, status=2).err
    assert "--from" in run("evaluate", captioned_features, "--method=multimodal", status=2).err


def test_text_gets_weight_only_where_it_helps():
    weights = []
    for noise in (0.5, 1000):
        method = Auto()
        method.learn_base(samples.captioned_features(text_noise=noise))
        weights.append(method.rehearsal.choices.caption_weight)
    assert weights[0] >= 0.7 and weights[1] == 0


def test_each_query_is_scored_on_its_own():
    data, method = samples.captioned_features(), Auto()
    method.learn_base(data.take(torch.arange(720)))
    head = method.fit(data.take(torch.arange(720, 960, 12)))
    torch.testing.assert_close(head.scores(data.features)[5:6], head.scores(data.features[5:6]), atol=1e-3, rtol=0)


def test_classes_with_one_shot_hold_their_own_beside_large_ones():
    data, method = samples.captioned_features(each=60), Auto()
    method.learn_base(replace(data, text=None).take(torch.arange(1800)))
    pool = data.take(torch.arange(1800, 2400))
    shots = torch.cat([rows[: 30 if label % 2 else 1] for label, rows in enumerate(pool.rows_by_class)])
    queries = torch.cat([rows[30:] for rows in pool.rows_by_class[::2]])
    assert (
        method.fit(pool.take(shots)).scores(pool.features[queries]).argmax(1) == pool.labels[queries]
    ).float().mean() > 0.4


def test_rehearsal_prefers_validation_classes_and_notices_memorised_ones():
    rng, labels = np.random.default_rng(0), np.arange(12).repeat(30)
    centres = rng.normal(size=(12, 64))
    collapsed = FeatureSet.from_arrays(centres[labels] + 0.2 * rng.normal(size=(360, 12)) @ centres, labels)
    marked = replace(collapsed, validation=labels < 4)
    assert held_out_classes(marked) == [[0, 1, 2, 3]]
    assert sorted(name for fold in held_out_classes(collapsed) for name in fold) == list(range(12))
    for base, memorised in (
        (collapsed, True),
        (marked, False),
        (replace(collapsed, backbone="some/model"), False),
        (samples.clip_features(), False),
    ):
        method = Auto()
        method.learn_base(base)
        assert method.rehearsal.memorised == memorised


@pytest.mark.parametrize(
    "generator",
    [
        GaussianGenerator(),
        TextGenerator(24, 32),
        ProtoGenerator(32, True, hidden=8),
        ContrastiveGenerator(24, 32, [], False),
    ],
    ids=lambda generator: type(generator).__name__,
)
def test_all_generators_meet_one_interface(generator):
    data = samples.captioned_features()
    assert isinstance(generator, FeatureGenerator)
    getattr(generator, "learn_base", len)(data)
    shots = data.take(torch.tensor([0, 1, 30]))
    first, second = (generator.generate(shots, 7, torch.Generator().manual_seed(0)) for _ in range(2))
    assert first.shape == (2, 7, 32) and torch.equal(first, second)


def test_the_gaussian_generator_draws_the_base_covariance():
    base, generator = samples.captioned_features(width=6), GaussianGenerator(shrinkage=0)
    generator.learn_base(base)
    drawn = generator.generate(base.take(torch.tensor([0])), 50_000, torch.Generator().manual_seed(0))[0]
    torch.testing.assert_close(drawn.mean(0), base.features[0], atol=0.05, rtol=0)
    torch.testing.assert_close(
        drawn.T.cov(), (base.features - base.class_means()[base.labels]).T.cov(), atol=0.15, rtol=0
    )
