"""Several runs of the CPTN or of ProtoGAN as one module: the fast twin of training them one after another.

A stack is the plain module with its linear layers swapped, so it runs the same `training_step`, on (R, B, ...) batches.
Its runs get the same noise that each would get alone.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from fewforge.fast.checks import gradients_of, same_gradients
from fewforge.fast.stacked import stack
from fewforge.utils.batches import Batch
from fewforge.utils.seeding import random_stream
from lightning_modules.base import Stage
from lightning_modules.cptn import CPTN
from lightning_modules.protogan import ProtoGAN

# On a CPU, a stack gains only while its weights and Adam's state stay in the processor's cache.
CPU_STACK_BYTES = 32 * 2**20
# A weight, its gradient, Adam's two moments and a copy in low precision, with room to spare.
BYTES_PER_WEIGHT = 20
SHARE_OF_DEVICE_MEMORY = 1 / 3
PROBE_ROWS, PROBE_CLASSES = 6, 3


def stacked(modules: Sequence[Stage]) -> Stage:
    """The modules' scaling must have been fitted, each to its own run's rows."""
    modules[0].setup("fit")
    joint = stack(modules)
    joint.stacked_runs = len(modules)
    return joint


def runs_that_fit(module: Stage, data_bytes: int, device: torch.device) -> int:
    """`data_bytes` is the size of one run's training rows."""
    needed = BYTES_PER_WEIGHT * sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    if device.type == "cpu":
        return max(1, CPU_STACK_BYTES // needed)
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else torch.mps.recommended_max_memory()
    return max(1, int(SHARE_OF_DEVICE_MEMORY * memory / (needed + 2 * data_bytes)))


def can_stack(module: Stage) -> bool:
    """False for a subclass or another network, and if an edit of the usual code lets runs affect each other."""
    settings: dict[str, Any] = dict(module.hparams) | module.recorded_arguments
    own_cptn = (settings.get("cptn") or {}).get("network")
    if type(module) not in (CPTN, ProtoGAN) or any(settings[name] for name in module.parts) or own_cptn:
        return False
    if settings.get("gradient_clip_val"):  # A norm would be taken over all runs.
        return False
    alone = deepcopy(module).cpu().double()
    features = torch.randn(2, PROBE_ROWS, settings["width"], generator=random_stream("probe"), dtype=torch.float64)
    labels = torch.arange(PROBE_ROWS) % PROBE_CLASSES + torch.tensor([[0], [PROBE_CLASSES]])
    alone.fit_targets({"features": features.flatten(0, 1), "labels": labels.flatten()})
    pair = stack([alone, alone])
    try:
        in_stack = gradients_of(pair, _all_losses, pair, {"features": features, "labels": labels})
    except (RuntimeError, ValueError, IndexError):
        return False
    expected = gradients_of(alone, _all_losses, alone, {"features": features[1], "labels": labels[1]})
    return same_gradients([2 * gradient[1] for gradient in in_stack], expected)


def _all_losses(module: Stage, batch: Batch) -> Tensor:
    if not isinstance(module, ProtoGAN):
        return module.training_step(batch)  # type: ignore[return-value]
    real, conditions = batch["features"], module.conditions(batch)
    fake = module.gan(conditions)
    return module.critic_loss(real, fake, conditions) + module.generator_loss(real, fake, conditions, batch["labels"])
