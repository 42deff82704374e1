import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.generators.protogan import ProtoGenerator, prune
from fewforge.methods import linear
from fewforge.networks.cptn import pool
from fewforge.networks.critic import Critic
from lightning_modules.protogan import classmates, embedding_losses
from tests import samples


def plain_critic_loss(critic, real, fake, conditions, mix):
    between = (mix * real + (1 - mix) * fake).requires_grad_()
    (gradients,) = torch.autograd.grad(critic(between, conditions).sum(), between, create_graph=True)
    distance = (critic(real, conditions) - critic(fake, conditions)).mean(1)
    penalty = (gradients.norm(dim=2) - 1).square().mean(1)
    return (10 * penalty - distance).sum(), distance, penalty


def critic_case(runs, batch, width, dtype):
    critic = Critic(width, 3, hidden=16, runs=runs).to(dtype)
    return critic, [
        *(torch.randn(runs, batch, size, dtype=dtype) for size in (width, width, 3)),
        torch.rand(runs, batch, 1, dtype=dtype),
    ]


@given(st.integers(1, 3), st.integers(1, 6), st.integers(1, 9), st.integers(0, 99))
def test_the_closed_form_penalty_equals_autograd(runs, batch, width, seed):
    torch.manual_seed(seed)
    critic, inputs = critic_case(runs, batch, width, torch.float64)
    fast, plain = critic.loss(*inputs, 10), plain_critic_loss(critic, *inputs)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * losses[0], list(critic.parameters())) for losses in (fast, plain))
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_penalty_stays_in_float32_under_mixed_precision(dtype):
    torch.manual_seed(0)
    critic, inputs = critic_case(1, 64, 48, torch.float32)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        fast = critic.loss(*inputs, 10)
    plain = plain_critic_loss(critic, *inputs)
    assert fast[2].dtype == torch.float32
    assert fast[2].item() == pytest.approx(plain[2].item(), rel=2e-3)
    for ours, theirs in zip(
        *(torch.autograd.grad(losses[0], list(critic.parameters())) for losses in (fast, plain)), strict=True
    ):
        assert F.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0) > 0.99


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
        losses.append(network.reconstruction_losses(features[:1], generator.conditions(shots)[0]).mean())
    assert losses[0] < losses[1]


def test_eq_1_pools_windows_of_32():
    means = torch.arange(4096.0)[None]
    assert pool(means, "average")[0, :2].tolist() == [15.5, 47.5]
    assert pool(means, "max")[0, :2].tolist() == [31, 63]
    assert pool(means, "none") is means


def test_the_embedding_loss_counts_only_positive_cosines_across_classes():
    real, fake = torch.tensor([[[1.0, 0], [0, 2]]]), torch.tensor([[[4.0, 3], [-1, 0]]])
    assert embedding_losses(real, fake, torch.tensor([[0, 1]])).item() == pytest.approx((0.6 + 0) / 2)


def test_a_sample_condition_is_another_clip_of_the_class():
    base = samples.clip_features(classes=3)
    partners = classmates(base, torch.Generator())
    assert (base.labels[partners] == base.labels).all() and (partners != torch.arange(len(base))).all()


@pytest.mark.parametrize("balanced", [False, True])
def test_stacked_linear_fits_equal_plain_adam(balanced):
    method = linear.Linear(balanced=balanced)
    method.device, method.dtype = torch.device("cpu"), torch.float32
    sets = [
        samples.clip_features(classes=4, sources=sources).take(torch.arange(7, 12 * sources)) for sources in (6, 30)
    ]
    for rows, head in zip(sets, method.fit_many([(method, rows, None) for rows in sets]), strict=True):
        layer, problem, scale = torch.nn.Linear(32, 4), method.problem(rows, None), rows.features.square().mean().sqrt()
        for weight in layer.parameters():
            torch.nn.init.zeros_(weight)
        optimizer = torch.optim.Adam(layer.parameters(), 1e-3)
        for batch in linear._batches(problem, 30 * -(-len(rows) // 256)):
            optimizer.zero_grad()
            (
                F.cross_entropy(layer(rows.features[batch] / scale), rows.labels[batch], reduction="none")
                * problem.weights[batch]
            ).mean().backward()
            optimizer.step()
        torch.testing.assert_close(head.scores(rows.features), layer(rows.features / scale), atol=5e-3, rtol=0)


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
