"""The papers' networks learn what carries over to held-out classes, and do not with a broken loss."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader

from fewforge import losses
from fewforge.generators.protogan import as_condition
from fewforge.networks.cptn import pool
from fewforge.utils.batches import Rows
from lightning_modules import cptn, protogan, tcgan
from lightning_modules.metrics import means_by_label
from tests.lightning_modules.conftest import fitted

WIDTH, TRAINED, HELD_OUT, EACH = 8, 64, 16, 8


def world():
    """Training batches and held-out rows. Captions are another view of their class's mean."""
    torch.manual_seed(0)
    labels, means = torch.arange(TRAINED + HELD_OUT).repeat_interleave(EACH), torch.randn(TRAINED + HELD_OUT, WIDTH)
    features = means[labels] + 0.3 * torch.randn(len(labels), WIDTH)
    text = (means @ torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q)[labels] + 0.1 * torch.randn(len(labels), WIDTH)
    rows = Rows({"features": features, "labels": labels, "text": text})
    batches = [rows[batch] for batch in torch.randperm(TRAINED * EACH).split(64)]
    return DataLoader(batches, batch_size=None), rows[torch.arange(TRAINED * EACH, len(rows))]


def distance(outputs, targets):
    return 1 - F.cosine_similarity(outputs, targets).mean().item()


def cptn_error():
    batches, held_out = world()
    module = fitted(cptn.CPTN(WIDTH, hidden=32), batches, max_epochs=8)
    targets = pool(means_by_label(held_out["features"], held_out["labels"]), "average")[held_out["labels"]]
    return distance(module(held_out["features"]), targets)


def protogan_error():
    """The decoder and the embedding loss are off, so that only the critic can teach the generator."""
    batches, held_out = world()
    module = protogan.ProtoGAN(
        WIDTH, hidden=128, critic_steps=2, learning_rate=3e-3, reconstruction_weight=0, embedding_weight=0
    )
    fitted(module, batches, max_epochs=40)
    means = means_by_label(held_out["features"], held_out["labels"])[TRAINED:]
    generated = module(as_condition(pool(means, "average")).repeat_interleave(50, 0))
    return distance(generated.unflatten(0, (HELD_OUT, 50)).mean(1), means)


def tcgan_error():
    batches, held_out = world()
    module = tcgan.TcGAN(WIDTH, WIDTH, TRAINED, body="mlp", learning_rate=1e-3, snapshots=2)
    fitted(module, batches, max_epochs=12)
    means = means_by_label(held_out["features"], held_out["labels"])[held_out["labels"]]
    return distance(module.export().embed(held_out["text"][:, None]), means)


def negated(loss):
    return lambda *arguments: -loss(*arguments)


@pytest.mark.parametrize(
    ("error", "owner", "loss"),
    [
        (cptn_error, cptn, "cosine_loss"),
        (protogan_error, protogan.ProtoGAN, "critic_loss"),
        (protogan_error, protogan.ProtoGAN, "generator_loss"),
        (tcgan_error, tcgan.TcGAN, "discriminator_loss"),
        (tcgan_error, tcgan.TcGAN, "generator_loss"),
    ],
)
def test_a_broken_loss_fails_the_test_of_learning(error, owner, loss, monkeypatch):
    monkeypatch.setattr(owner, loss, negated(getattr(owner, loss)))
    assert error() > 0.6


@pytest.mark.parametrize("error", [cptn_error, protogan_error, tcgan_error])
def test_held_out_classes_come_out_near_their_means(error):
    assert error() < 0.45


def test_the_tcgans_losses_at_chance():
    """A discriminator that says 0 to everything loses log 2 per verdict, and log C on the class."""
    module, labels, log_2 = tcgan.TcGAN(WIDTH, WIDTH, classes=4), torch.tensor([0, 0, 1, 1]), torch.tensor(2.0).log()
    for weight in module.discriminator.parameters():
        torch.nn.init.zeros_(weight)
    rows = torch.randn(4, WIDTH)
    # Half of the rows meet a caption of their own class, which is no mismatch.
    torch.testing.assert_close(module.discriminator_loss(rows, rows, rows, labels), (2 + 1 + (1 + 0.5) / 2 + 2) * log_2)
    torch.testing.assert_close(module.generator_loss(rows, rows, labels), (2 + 2) * log_2)


def test_the_losses_on_values_worked_out_by_hand():
    real, fake = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([[4.0, 3], [-1, 0]])
    assert losses.embedding_loss(real, fake, torch.tensor([0, 1])).item() == pytest.approx((0.6 + 0) / 2)
    assert losses.cosine_loss(real, fake).item() == pytest.approx(1 - (0.8 + 0) / 2)
    assert losses.gradient_penalty(lambda x, _: x @ torch.tensor([3.0, 4]), real, fake, real).item() == 16
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(real, (fake / 2).exp()), normal(0, 1)).mean()
    torch.testing.assert_close(losses.kl_from_standard_normal(real, fake), expected)
    logits, counted = torch.randn(3, 3), torch.tensor([True, True, False])
    expected = sum(F.cross_entropy(side, torch.arange(2)) for side in (logits[:2, :2], logits[:2, :2].T))
    torch.testing.assert_close(losses.matching_loss(logits, counted), expected)
