"""The papers' losses, in plain autograd.

Shapes are given for one batch. ProtoGAN's losses count dimensions from the end, so they also serve a stack of runs.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

# A logit that takes no share of a softmax, and that float16 can hold.
EXCLUDED = -1e4


def cosine_loss(vectors: Tensor, targets: Tensor) -> Tensor:
    """ProtoGAN's Eq. 2 and its reconstruction loss: one minus the mean cosine of two (B, P) tensors."""
    return 1 - F.cosine_similarity(vectors.float(), targets.float(), dim=-1).mean()


def gradient_penalty(
    critic: Callable[[Tensor, Tensor], Tensor], real: Tensor, fake: Tensor, conditions: Tensor
) -> Tensor:
    """The last term of ProtoGAN's Eq. 3, at random points between (B, D) real and generated features.

    It is taken in float32, since Lightning's gradient scaler does not reach the inner gradient.
    """
    with torch.autocast(real.device.type, enabled=False):
        share_of_real = torch.rand(real.shape[-2], 1, device=real.device)
        between = torch.lerp(fake.detach().to(real.dtype), real, share_of_real.to(real.dtype)).requires_grad_()
        (gradients,) = torch.autograd.grad(critic(between, conditions).sum(), between, create_graph=True)
        return (gradients.norm(dim=-1) - 1).square().mean()


def embedding_loss(real: Tensor, fake: Tensor, labels: Tensor) -> Tensor:
    """ProtoGAN's embedding loss: the mean of max(0, cosine) over (B, D) real and fake features of different classes."""
    cosines = (F.normalize(fake.float(), dim=-1) @ F.normalize(real.float(), dim=-1).mT).float()
    unmatched = labels[..., :, None] != labels[..., None, :]
    return ((cosines.relu() * unmatched).sum((-2, -1)) / unmatched.sum((-2, -1)).clamp(min=1)).mean()


def called_real(logits: Tensor) -> Tensor:
    """(B,) -log D(x): the loss of a discriminator that should say "real" (the image paper's Eq. 4)."""
    return F.softplus(-logits.float())


def called_fake(logits: Tensor) -> Tensor:
    """(B,) -log(1 - D(x)): the loss of a discriminator that should say "fake"."""
    return F.softplus(logits.float())


def kl_from_standard_normal(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Conditioning augmentation's divergence for (B, d) Gaussians, as a mean over rows and dimensions."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2


def matching_loss(logits: Tensor, counted: Tensor) -> Tensor:
    """The cross-entropy of picking the diagonal of (B, B) logits, along both axes, among the (B,) `counted` rows."""
    logits = logits.float().masked_fill(~(counted[:, None] & counted), EXCLUDED)
    losses = -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal()
    return (losses * counted).sum() / counted.sum().clamp(min=1)
