"""How well a regression predicts examples that are each held out with their look-alikes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.regression import count_offsets
from fewforge.methods.look_alikes import balanced_weights

# Choices among held-out errors are each judged at these multiples of the default scale.
SCALE_FACTORS = (0.3, 0.5, 0.7, 1.0, 1.4, 2.0)


class HeldOutLoss:
    """The cross-entropy of S examples with (S,) labels and (..., S) groups. Every class counts alike.

    Attributes:
        members: (S, C) one-hot labels.
        tested: (..., S) false for an example whose class has no other group.
    """

    def __init__(self, labels: Tensor, groups: Tensor, defaults: Defaults) -> None:
        self.groups, self.members, self.default_scale = groups, F.one_hot(labels).float(), defaults.scale
        counts = self.members.sum(0)
        absent = (groups[..., :, None] == groups[..., None, :]).float() @ self.members == counts
        self.tested = ~absent[..., torch.arange(len(labels)), labels]
        self.weights = balanced_weights(labels, groups, self.tested)
        # Classes come before examples from here on, since a softmax along a short last dimension is slow.
        self._labels = labels[None]
        self._barred = torch.where(absent & self.tested[..., None], -torch.inf, 0.0).mT.contiguous()
        # Offsets for the counts that are left would give away which class the held-out example is of.
        self._targets = (self.members + count_offsets(counts, defaults)).T.contiguous()

    def __call__(self, errors: Tensor, scale: Tensor | float) -> Tensor:
        """(...) for (..., S, C) one-hot labels less the held-out scores, at the (...) scale."""
        return self._at(self._targets - errors.mT, torch.as_tensor(scale))

    def evidence(self, errors: Tensor) -> Tensor:
        """(...) the log-likelihood of the errors, whatever their scale."""
        scores = (self._targets - errors.mT).contiguous()
        scales = self.default_scale * torch.tensor(SCALE_FACTORS)
        return torch.stack([-self._at(scores, scale) for scale in scales]).logsumexp(0)

    def _at(self, scores: Tensor, scale: Tensor) -> Tensor:
        chances = torch.addcmul(self._barred, scores, scale[..., None, None]).log_softmax(-2)
        own = chances.gather(-2, self._labels.expand(*chances.shape[:-2], 1, -1))[..., 0, :]
        return -(own * self.weights).sum(-1)
