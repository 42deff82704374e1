"""Batch normalisation over the rows of all ranks."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce

from fewforge.utils.ranks import world_size

M = TypeVar("M", bound=nn.Module)


class CpuSyncBatchNorm(nn.BatchNorm2d):
    """torch's SyncBatchNorm runs only on GPUs."""

    def forward(self, maps: Tensor) -> Tensor:
        """(B, C, H, W) maps, of which every rank has equally many."""
        if not self.training or world_size() == 1 or self.running_mean is None or self.running_var is None:
            return super().forward(maps)
        values = maps.float().transpose(0, 1).flatten(1)
        mean = all_reduce(values.mean(1)) / world_size()
        variance = all_reduce((values - mean[:, None]).square().mean(1)) / world_size()
        with torch.no_grad():
            count, steps = values.shape[1] * world_size(), self.get_buffer("num_batches_tracked").add_(1)
            momentum = self.momentum or 1 / int(steps)
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * count / (count - 1), momentum)
        gain = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        shift = (self.bias if self.affine else 0) - mean * gain
        return (maps * gain[:, None, None] + shift[:, None, None]).to(maps.dtype)


def synchronised(network: M, device: torch.device) -> M:
    """The network with each batch normalisation replaced by one that holds the same weights."""
    if device.type != "cpu":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for layer in network.modules():
        if type(layer) is nn.BatchNorm2d:
            layer.__class__ = CpuSyncBatchNorm
    return network
