"""`auto` without base classes, and the parts that both of its uses share."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_circles
from sklearn.kernel_ridge import KernelRidge
from torch.nn import functional as F

from fewforge import Classifier
from fewforge.evaluation.episodes import EpisodeSampler
from fewforge.features import FeatureSet, View
from fewforge.media.synthetic import draw_images, kinds
from fewforge.methods import auto
from fewforge.methods.auto import Auto
from fewforge.methods.auto.defaults import VIDEO_DEFAULTS, Defaults, defaults_for
from fewforge.methods.auto.held_out import HeldOutLoss
from fewforge.methods.auto.names import centred_names
from fewforge.methods.auto.regression import Kernel, Regression, held_out_errors, solve
from fewforge.methods.auto.tuning import prior_view_weights, tune
from fewforge.methods.base import Task
from tests import samples

KERNEL = Kernel(sharpness=0.3, ridge=0.05)
WIDTH = 32


def task(counts, noise=1.5, seed=0):
    """Examples, 100 queries per class with their labels, and the class centres."""
    rng = torch.Generator().manual_seed(seed)
    centres = torch.randn(len(counts), WIDTH, generator=rng)
    labels, truths = (torch.arange(len(counts)).repeat_interleave(each) for each in (torch.tensor(counts), 100))
    x, queries = (centres[own] + noise * torch.randn(len(own), WIDTH, generator=rng) for own in (labels, truths))
    return FeatureSet.from_arrays(x, labels), queries, truths, centres


def accuracy(shots, queries, truths):
    return float((Auto().fit(shots).scores(queries).argmax(1) == truths).float().mean())


def test_the_regression_equals_scikit_learns_also_in_two_parts():
    points, targets = torch.randn(9, 4, generator=torch.Generator().manual_seed(0)), torch.eye(3).repeat(3, 1)
    expected = KernelRidge(alpha=KERNEL.ridge, kernel="rbf", gamma=KERNEL.sharpness).fit(points, targets).dual_coef_
    for regression in (Regression(KERNEL, points), Regression(KERNEL, points[5:], Regression(KERNEL, points[:5]))):
        np.testing.assert_allclose(solve(regression.factor, targets), expected, atol=1e-4)


@given(st.lists(st.integers(0, 4), min_size=3, max_size=10).filter(lambda groups: len(set(groups)) > 1))
def test_held_out_errors_equal_a_fit_without_each_group(groups):
    groups, rng = torch.tensor(groups), torch.Generator().manual_seed(0)
    points, targets = torch.randn(len(groups), 4, generator=rng), torch.randn(len(groups), 2, generator=rng)
    errors = held_out_errors(KERNEL.penalised(points), targets, groups)
    for out in (groups == group for group in groups.unique()):
        predicted = KERNEL(points[out], points[~out]) @ solve(Regression(KERNEL, points[~out]).factor, targets[~out])
        torch.testing.assert_close(errors[out], targets[out] - predicted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("counts", [[10, 1] * 4, [28, 3], [1, 1, 1, 40]])
def test_small_classes_get_their_share_of_the_answers(counts):
    small, shares = torch.tensor(counts) == min(counts), []
    for seed in range(10):
        shots, queries, *_ = task(counts, seed=seed)
        shares.append(float(small[Auto().fit(shots).scores(queries).argmax(1)].float().mean()))
    assert np.mean(shares) == pytest.approx(float(small.float().mean()), abs=0.1)


def test_the_count_offsets_give_no_held_out_label_away():
    loss = HeldOutLoss(task([3] * 10)[0].labels, torch.arange(30), Defaults())
    assert float(loss(loss.members, scale=200)) == pytest.approx(30 * np.log(10), rel=1e-4)


def test_it_fits_inside_inference_mode():
    expected = accuracy(*task([4] * 3)[:3])
    with torch.inference_mode():
        assert accuracy(*task([4] * 3)[:3]) == expected


def test_a_view_of_noise_loses_its_weight():
    shots, *_ = task([10] * 8, noise=1.8)
    noise = torch.randn(len(shots), WIDTH, generator=torch.Generator().manual_seed(1))
    rows = replace(shots, features=torch.cat([noise, shots.features], 1), known_views=(View(WIDTH), View(WIDTH)))
    useless, useful = tune(rows, centred_names(rows), Defaults()).view_weights
    assert useful > 2 * useless


def test_with_one_example_the_network_that_spreads_them_further_counts_more():
    shots, *_ = task([1] * 6)
    views = (View(WIDTH, "dinov2"), View(WIDTH, "siglip"))
    ratios = []
    for huddled in range(2):
        parts = [shots.features + 3 * (position == huddled) for position in range(2)]
        rows = replace(shots, features=torch.cat(parts, 1), known_views=views)
        weights = tune(rows, centred_names(rows), Defaults()).view_weights
        ratios.append(weights[0] / weights[1])
    assert ratios[0] < 0.1 < 1 < ratios[1]


def test_true_names_help_and_wrong_ones_do_no_harm():
    found = []
    for seed in range(5):
        shots, queries, truths, centres = task([1] * 8, seed=seed)
        # As in SigLIP, cosines to names are small, since text keeps to a direction of its own.
        shots, queries = replace(shots, features=F.pad(shots.features, (0, 1))), F.pad(queries, (0, 1))
        vectors = F.normalize(torch.cat([F.normalize(centres), torch.full((8, 1), 6.0)], 1))
        shots = replace(shots, known_views=(View(WIDTH + 1, text_encoder=("reader", None)),))
        names = ({}, dict(enumerate(vectors)), dict(enumerate(vectors.roll(1, 0))))
        found.append([accuracy(replace(shots, name_vectors=own), queries, truths) for own in names])
    none, true, wrong = np.mean(found, 0)
    assert true > none + 0.15 and wrong > none - 0.01


def test_captions_that_the_backbone_reads_move_their_examples():
    found = []
    for seed in range(5):
        shots, queries, truths, centres = task([1] * 8, seed=seed)
        shots = replace(
            shots, known_views=(View(WIDTH, text_encoder=("reader", None)),), text=F.normalize(centres)[:, None]
        )
        found.append([accuracy(replace(shots, text_encoder=name), queries, truths) for name in ("another", "reader")])
    unread, read = np.mean(found, 0)
    assert read > unread + 0.05


@pytest.mark.parametrize("turning_changes_the_class", [False, True])
def test_copies_are_used_only_where_held_out_examples_gain(turning_changes_the_class):
    """The second half of the features holds a pose, or the class itself. A copy has it turned."""
    shots, *_ = task([4] * 2, noise=1.2)
    pose = 1.5 * torch.randn(len(shots), WIDTH, generator=torch.Generator().manual_seed(1))
    if turning_changes_the_class:
        shots, pose = replace(shots, features=pose), (2 * shots.labels[:, None] - 1) + pose / 2
    turned = torch.cat([shots.features, -pose], 1)[:, None]
    shots = replace(shots, features=torch.cat([shots.features, pose], 1), copies=turned)
    assert len(Auto().fit(shots).points) == (8 if turning_changes_the_class else 16)


def test_examples_beyond_the_regressions_limit_still_count(monkeypatch):
    shots, queries, truths, _ = task([60] * 5, noise=2.5)
    monkeypatch.setattr(auto, "MOST_POINTS", 20)
    assert accuracy(shots, queries, truths) > accuracy(shots.thinned(20), queries, truths) + 0.1


def test_the_kernel_bends_where_the_examples_ask_for_it():
    x, labels = make_circles(200, noise=0.08, factor=0.5, random_state=0)
    assert Classifier(None).teach(x[:60], labels[:60]).score(x[60:], labels[60:]) > 0.95


@pytest.mark.parametrize("with_base", [False, True])
def test_evaluate_measures_the_predictor_that_teach_ships(run, tiny_dino, tiny_siglip, tmp_path, with_base):
    draw_images(tmp_path / "shapes", kinds(11 if with_base else 3), each=6, captions=False)
    run("extract", tmp_path / "shapes", "--out", tmp_path / "rows.npz", "--backbone", f"{tiny_dino}+{tiny_siglip}")
    rows = FeatureSet.load(tmp_path / "rows.npz")
    split = samples.write(tmp_path / "novel.txt", "\n".join(rows.classes[:3]))
    reported = run("evaluate", tmp_path / "rows.npz", "--split", split, "--shot=2", "--episodes=4", "--json").json()

    pool, shipped = rows.take(torch.arange(18)), []
    episodes = EpisodeSampler(pool, Task(3, 2, episodes=4))[0]
    for support, queries in zip(episodes.support, episodes.queries, strict=True):
        model = Classifier(None)
        if with_base:
            model.learn_base(rows.take(torch.arange(18, len(rows))), keep_classes=False)
        shipped.append(
            model.teach(pool.take(support.flatten())).score(
                pool.features[queries], [pool.row_labels[row] for row in queries]
            )
        )
    assert reported["results"][1]["top1"] == pytest.approx(100 * np.mean(shipped), abs=0.01)


CLIP_VIEWS = (View(WIDTH, "xclip"), View(WIDTH, "flow"))


def clips(counts, telling, alike, **columns):
    """Only the view at `telling` knows the classes. With `alike`, all rows share most of their appearance."""
    shots, queries, truths, _ = task(counts, noise=0.8)
    rng, parts = torch.Generator().manual_seed(1), []
    for rows in (shots.features, queries):
        views = [rows if view == telling else torch.randn(rows.shape, generator=rng) for view in range(2)]
        parts.append(torch.cat([views[0] + 2 * alike, views[1]], 1))
    return replace(shots, features=parts[0], known_views=CLIP_VIEWS, **columns), parts[1], truths


def test_only_the_video_defaults_views_get_its_defaults():
    assert defaults_for(CLIP_VIEWS) is defaults_for(CLIP_VIEWS[1:]) is VIDEO_DEFAULTS
    assert defaults_for([View(WIDTH, "siglip"), CLIP_VIEWS[1]]) == defaults_for([View(WIDTH)]) == Defaults()


@pytest.mark.parametrize(("telling", "alike"), [(0, False), (1, True)])
def test_with_one_clip_motion_decides_where_all_scenes_look_alike(telling, alike):
    assert accuracy(*clips([1] * 6, telling, alike)) > 0.85


@pytest.mark.parametrize(("telling", "alike"), [(0, True), (1, False)])
@pytest.mark.parametrize("one_video", [False, True])
def test_a_few_clips_overturn_what_the_scenes_suggest(telling, alike, one_video):
    assert accuracy(*clips([1] * 6, telling, alike)) < 0.7
    assert accuracy(*clips([3] * 6, telling, alike, groups=np.zeros(18, int) if one_video else None)) > 0.95


def test_trusted_names_keep_appearance_where_all_scenes_look_alike():
    distances, names = torch.tensor([0.3, 0.3]), [view.name for view in CLIP_VIEWS]
    doubted, trusted = (prior_view_weights(names, distances, VIDEO_DEFAULTS, trust) for trust in (0, 1))
    assert doubted[1] > 10 * doubted[0] and trusted[0] > trusted[1]
