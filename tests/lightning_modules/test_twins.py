"""Each fast twin equals the plain code, and steps aside when that changes."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from datamodules.final_task import FinalTask
from fewforge.evaluation.episodes import Episodes
from fewforge.evaluation.runs import harmonic_mean
from fewforge.fast.checks import gradients_of
from fewforge.fast.stacked import stack
from fewforge.methods.linear import Linear
from fewforge.networks.protogan import Critic
from lightning_modules import cptn, protogan
from lightning_modules.classifier import FewShotClassifier
from lightning_modules.metrics import Accuracy, HarmonicMean
from lightning_modules.protogan import ProtoGAN
from lightning_modules.stacks import can_stack
from tests import samples
from tests.lightning_modules.conftest import CASES, fitted


@given(st.integers(1, 3), st.integers(1, 6), st.integers(1, 9), st.integers(0, 99))
def test_the_closed_form_critic_equals_autograd(runs, batch, width, seed):
    torch.manual_seed(seed)
    modules = [ProtoGAN(width, hidden=16).double() for _ in range(runs)]
    module, shape = (modules[0], (batch,)) if runs == 1 else (stack(modules), (runs, batch))
    inputs = [torch.randn(*shape, size, dtype=torch.float64) for size in (width, width, 128)]
    values, gradients = [], []
    for loss in (module.critic_loss, module._closed_form_critic_loss):
        module.on_train_epoch_start()
        gradients.append(gradients_of(module.critic, lambda loss=loss: 3 * loss(*inputs)))
        values.append(module._totals)
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(*values)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("loss", ["critic_loss", "_closed_form_critic_loss"])
def test_the_penalty_stays_in_float32_under_mixed_precision(dtype, loss):
    torch.manual_seed(0)
    module, inputs = ProtoGAN(48, hidden=16), [torch.randn(64, size) for size in (48, 48, 128)]
    exact = gradients_of(module.critic, module.critic_loss, *inputs)
    penalty = module._totals.pop("penalty")[0]
    mixed = gradients_of(module.critic, torch.autocast("cpu", dtype)(getattr(module, loss)), *inputs)
    assert module._totals["penalty"][0].item() == pytest.approx(penalty.item(), rel=2e-3)
    assert F.cosine_similarity(*(torch.cat([one.flatten() for one in own]) for own in (exact, mixed)), dim=0) > 0.99


class OwnCritic(Critic):
    pass


class OwnLoss(ProtoGAN):
    def critic_loss(self, *inputs):
        return super().critic_loss(*inputs) * (2 if self.current_epoch else 1)


def uses_closed_form(module):
    module.setup("fit")
    return module.closed_form


def test_the_closed_form_steps_aside_for_any_change_of_the_critic(monkeypatch):
    small = partial(ProtoGAN, 8, hidden=8)
    normalised, hooked = small(), small()
    nn.utils.parametrizations.spectral_norm(normalised.critic.on_features)
    hooked.critic.output.register_forward_hook(lambda layer, inputs, scores: scores.tanh())
    assert uses_closed_form(small())
    assert not any(map(uses_closed_form, [small(critic=OwnCritic), small(fast=False), OwnLoss(8), normalised, hooked]))
    for owner, name in ((Critic, "forward"), (protogan, "gradient_penalty")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *inputs, usual=getattr(owner, name): 1.01 * usual(*inputs))  # noqa: B008
            assert not uses_closed_form(small())


def test_a_fit_in_closed_form_equals_the_plain_one():
    case = CASES["protogan"]
    fast, plain = (fitted(case(fast=fast), case.loader(), precision="64-true") for fast in (True, False))
    assert fast.closed_form and not plain.closed_form
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def test_stacks_step_aside_for_another_network_and_for_a_loss_that_mixes_runs(monkeypatch):
    assert all(
        can_stack(module) for module in (CASES["cptn"](), CASES["protogan"](), CASES["protogan"](condition="sample"))
    )
    assert not can_stack(CASES["protogan"](critic=OwnCritic)) and not can_stack(OwnLoss(8))
    for loss in (lambda ours, theirs: F.cosine_similarity(ours, theirs, dim=1).mean(), lambda ours, _: ours.norm()):
        monkeypatch.setattr(cptn, "cosine_loss", loss)
        assert not can_stack(CASES["cptn"]())


@pytest.mark.parametrize("balanced", [False, True])
def test_linear_fits_side_by_side_equal_the_classifier_module(balanced):
    method = Linear(balanced=balanced, schedule={"epochs": 6, "batch_size": 32, "learning_rate": 0.01})
    method.device, method.dtype = torch.device("cpu"), torch.float32
    seen, shots = (samples.clip_features(classes=4, sources=size).take(torch.arange(7, 12 * size)) for size in (6, 3))
    jobs = [(method, shots, seen), (method, seen, seen), (method, seen, None)]
    for job, head in zip(jobs, method.fit_many(jobs), strict=True):
        task = FinalTask(method.problem(*job[1:]), batch_size=32)
        module = fitted(FewShotClassifier(32, len(head.bias), learning_rate=0.01), task, max_epochs=6)
        torch.testing.assert_close(head.scores(seen.features), module(seen.features), atol=2e-3, rtol=0)


@given(st.integers(0, 99))
def test_the_evaluators_figures_equal_the_metrics(seed):
    rng = torch.Generator().manual_seed(seed)
    logits, labels = torch.randn(60, 7, generator=rng), torch.arange(60) % 7
    accuracies = Episodes(torch.empty(0), torch.empty(0), labels[None], None).accuracies(lambda *_: logits.T[None])
    assert [Accuracy(7, k)(logits, labels).item() for k in (1, 3, 5)] == pytest.approx(accuracies[0].tolist(), abs=1e-4)
    metric, hits, novel = HarmonicMean(), 100.0 * (logits.argmax(1) == labels), labels > 3
    for rows in torch.arange(60).split(25):
        metric.update(logits[rows], labels[rows], novel[rows])
    assert metric.compute().item() == pytest.approx(
        harmonic_mean(hits[~novel].mean().item(), hits[novel].mean().item()), abs=1e-4
    )
