"""Many fits of the final classifier side by side: the twin of `lightning_modules.classifier.FewShotClassifier`.

It takes the same batches and the same steps of Adam, but needs no Trainer, and writes out the gradient of a softmax
regression, (probabilities - targets) x.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from fewforge.fast.stacked import product
from fewforge.networks.classifier import unit_scale
from fewforge.utils.batches import epoch_batches

ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "amsgrad": False, "maximize": False}
EPSILON = 1e-8


@dataclass(frozen=True)
class Problem:
    """(N, D) training features with their (N,) labels and (N,) loss weights."""

    features: Tensor
    labels: Tensor
    weights: Tensor
    classes: int
    steps_per_epoch: int
    seed: int


@dataclass(frozen=True)
class Schedule:
    """The defaults are ProtoGAN's rate, and our reading of what it leaves unstated."""

    epochs: int = 30
    batch_size: int = 256
    learning_rate: float = 1e-3


@torch.no_grad()
def fit_side_by_side(
    problems: Sequence[Problem], schedule: Schedule, device: torch.device, dtype: torch.dtype
) -> list[tuple[Tensor, Tensor]]:
    """The (C, D) weights and (C,) biases for P problems with equally many classes, and products in `dtype`."""
    count, classes, width, size = len(problems), problems[0].classes, problems[0].features.shape[1], schedule.batch_size
    scales = [unit_scale(problem.features) for problem in problems]
    features = torch.cat(
        [(one.features / scale).to(device, dtype) for one, scale in zip(problems, scales, strict=True)]
    )
    labels = torch.cat([problem.labels for problem in problems]).to(device)
    loss_weights = torch.cat([problem.weights for problem in problems]).to(device)
    last_steps = [schedule.epochs * problem.steps_per_epoch for problem in problems]

    weight, bias = parameters = [torch.zeros(count, classes, columns, device=device) for columns in (width, 1)]
    means, squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    counters = [torch.zeros((), device=device) for _ in parameters]
    minus_one = torch.full((count, 1, size), -1.0, device=device)
    fits = {}
    with torch.autocast(device.type, enabled=False):
        for step, rows in enumerate(_batches(problems, schedule).to(device), 1):
            inputs = features.index_select(0, rows).view(count, size, width)
            probabilities = (product(weight.to(dtype), inputs.mT) + bias).softmax(1)  # (P, C, B)
            errors = probabilities.scatter_add_(1, labels[rows].view(count, 1, size), minus_one)
            errors *= loss_weights[rows].view(count, 1, size)
            gradients = [product(errors.to(dtype), inputs).float(), errors.sum(2, keepdim=True)]
            # The gradients are sums, not means. Adam notices that only through its epsilon.
            rates = {"lr": schedule.learning_rate, "eps": EPSILON * size}
            adam(parameters, gradients, means, squares, [], counters, fused=True, **rates, **ADAM)  # type: ignore[arg-type]
            for index, last in enumerate(last_steps):
                if step == last:
                    fits[index] = weight[index].cpu() / scales[index], bias[index, :, 0].cpu().clone()
    return [fits[index] for index in range(count)]


def _batches(problems: Sequence[Problem], schedule: Schedule) -> Tensor:
    """(steps, P x B) rows of all problems' features. A problem that has taken its steps gets row 0 from then on."""
    starts, batches = accumulate((len(problem.labels) for problem in problems), initial=0), []
    for problem, start in zip(problems, starts, strict=False):
        shape = len(problem.labels), problem.steps_per_epoch, schedule.batch_size
        batches.append(
            start + torch.cat([epoch_batches(*shape, problem.seed, epoch) for epoch in range(schedule.epochs)])
        )
    return torch.nn.utils.rnn.pad_sequence(batches).flatten(1)
