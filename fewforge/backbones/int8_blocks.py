"""The fast twin of `Blocks`, with the large products in int8. Tests hold it close to the plain one.

Tokens stay rotated from the first block to the last. The rotation and the layer norms' weights are folded into the
layers, so the only rotation that costs time is the one inside the MLP.
"""

import threading
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewforge.backbones.cache import size_limit
from fewforge.backbones.transformer import QUICK_GELU, QUICK_GELU_SLOPE, Block, Dense, Stack, Weights
from fewforge.fast.graphs import Graph, Threads, cached_graph
from fewforge.fast.int8 import ROTATED_CHANNELS, Linear, RotatedBlock, blocks_model, largest_weight, rotated
from fewforge.utils.devices import has_fast_bf16
from fewforge.utils.threads import workers_beside

# OpenVINO's names. The quick GELU is a swish of inputs that are scaled by its slope.
ACTIVATIONS = {"gelu": "erf", "gelu_pytorch_tanh": "tanh", QUICK_GELU: "swish"}
USUAL_WIDENING = 4
# Loading a second graph takes as long as this many lone pictures lose on the first.
LONE_CALLS_ON_A_SHARED_GRAPH = 12


def fits_int8(settings: dict[str, Any]) -> bool:
    """Whether no rotation would mix two heads, or lack channels."""
    width = settings["hidden_size"]
    hidden = settings.get("intermediate_size", width * settings.get("mlp_ratio", USUAL_WIDENING))
    return not (width / settings["num_attention_heads"] % ROTATED_CHANNELS or hidden % ROTATED_CHANNELS)


@dataclass(frozen=True)
class Int8:
    """The revision of a network's weights, and the threads that it may use."""

    revision: str
    threads: int


class Int8Blocks:
    """For one picture's or clip's tokens at a time, so that its features depend on no other's.

    A lone picture gets all threads, and many pictures share them. Each way has its own copy of the graph, which loads
    on first need, and both give the same numbers.
    """

    def __init__(self, weights: Weights, stack: Stack, int8: Int8) -> None:
        self.weights, self.stack, self.int8 = weights.in_float32(), stack, int8
        self.graphs: dict[int, Graph] = {}
        self.lone_calls, self.lock = 0, threading.Lock()

    def __call__(self, tokens: Tensor) -> list[Tensor]:
        with self.lock:
            graph = self._graph(workers_beside(), list(tokens.shape))
        return [rotated(torch.from_numpy(tapped)) for tapped in graph(rotated(tokens).numpy())]

    def _graph(self, pictures: int, shape: list[int]) -> Graph:
        self.lone_calls += pictures == 1
        if pictures not in self.graphs:
            if pictures == 1 and self.graphs and self.lone_calls <= LONE_CALLS_ON_A_SHARED_GRAPH:
                return next(iter(self.graphs.values()))
            self.graphs[pictures] = self._compiled(shape, Threads(max(self.int8.threads, pictures), pictures))
        return self.graphs[pictures]

    def _compiled(self, shape: list[int], threads: Threads) -> Graph:
        def build() -> Any:
            blocks = [_rotated_block(block) for block in self.weights.blocks(self.stack).blocks]
            taps = [self.stack.indices.index(index) for index in self.stack.taps]
            return blocks_model(blocks, shape, taps, self.stack.kept or shape[1])

        part = self.stack, shape, largest_weight(), has_fast_bf16("cpu")
        return cached_graph(self.int8.revision, part, build, threads, keep=size_limit() > 0)


def _rotated_block(block: Block) -> RotatedBlock:
    project, widen = block.attention.project, block.widen
    assert project.norm
    slope = QUICK_GELU_SLOPE if widen.activation == QUICK_GELU else 1.0
    query, key, value = zip(*(part.chunk(3) for part in _reading(project)), strict=True)
    return RotatedBlock(
        query=query,
        key=key,
        # Attention mixes tokens and not channels, so values that are rotated here reach the next layer rotated.
        value=_with_rotated_outputs(*value),
        output=_with_rotated_outputs(rotated(block.attention.output.weight), block.attention.output.bias),
        widen=_reading(widen, slope),
        narrow=_with_rotated_outputs(rotated(block.narrow.weight) / slope, block.narrow.bias),
        heads=block.attention.heads,
        epsilon=project.norm.epsilon,
        activation=ACTIVATIONS[widen.activation],
    )


def _reading(layer: Dense, factor: float = 1.0) -> Linear:
    """The layer with the weights of its norm, for rotated inputs."""
    assert layer.norm
    return rotated(layer.weight * (factor * layer.norm.weight)), factor * (layer.bias + layer.weight @ layer.norm.bias)


def _with_rotated_outputs(weight: Tensor, bias: Tensor) -> Linear:
    return rotated(weight.T).T, rotated(bias)
