"""ProtoGAN's generator and decoder (Sections 3.3 and 3.4)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.networks.cptn import Pooling, PrototypeNetwork, pool, pooled_width
from fewforge.networks.layers import mlp_generator
from fewforge.networks.protogan import mlp_decoder
from fewforge.utils.storage import Network, Part, build_part, part_record

Condition = Literal["learned", "heuristic", "sample"]
NOISE_WIDTH = 128
VALUES_PER_PASS = 2**21


def as_condition(vectors: Tensor) -> Tensor:
    """A cosine loss fixes no length, so every condition gets that of the noise."""
    return F.normalize(vectors.float(), dim=-1) * NOISE_WIDTH**0.5


def prune(features: Tensor, losses: Tensor, count: int) -> Tensor:
    """Keep the `count` of each class's (C, M, D) features that have the lowest (C, M) reconstruction losses."""
    return features[torch.arange(len(features))[:, None], losses.argsort(dim=1, stable=True)[:, :count]]


class ProtoGenerator(Network):
    """The generator and decoder work on features divided by `scale`. A `cptn`, given by its settings, rides along."""

    scale: Tensor

    def __init__(
        self,
        width: int,
        signed: bool,
        condition: Condition = "heuristic",
        pooling: Pooling = "average",
        hidden: int = 1024,
        cptn: dict[str, Any] | None = None,
        generator: Part = None,
        decoder: Part = None,
    ) -> None:
        parts = {"generator": part_record(generator), "decoder": part_record(decoder)}
        super().__init__(
            width=width, signed=signed, condition=condition, pooling=pooling, hidden=hidden, cptn=cptn, **parts
        )
        self.condition_width = width if condition == "sample" else pooled_width(width, pooling)
        sizes = {"width": width, "condition_width": self.condition_width, "hidden": hidden}
        self.generator = build_part(generator, mlp_generator, noise_width=NOISE_WIDTH, **sizes)
        self.decoder = build_part(decoder, mlp_decoder, **sizes)
        self.cptn = PrototypeNetwork(**cptn) if cptn else None
        self.register_buffer("scale", torch.ones(1, 1))

    def forward(self, conditions: Tensor, rng: torch.Generator | None = None) -> Tensor:
        """(B, P) conditions to (B, D) features, each with noise of its own."""
        noise = torch.randn(
            conditions.shape[-2], NOISE_WIDTH, generator=rng, device=conditions.device, dtype=conditions.dtype
        )
        features = self.generator(conditions, noise.expand(*conditions.shape[:-1], -1))
        return features if self.settings["signed"] else features.relu()

    def reconstruction_losses(self, features: Tensor, conditions: Tensor) -> Tensor:
        """(B,) one minus the cosine between each feature's decoding and its condition."""
        return 1 - F.cosine_similarity(self.decoder(features).float(), conditions, dim=-1)

    def conditioned(self, condition: Condition, pruned: bool = True) -> "ConditionedGenerator":
        trained = self.settings["condition"]
        if condition != trained and (condition, trained) != ("heuristic", "learned"):
            raise InputError(
                f"{condition}-proto cannot use a ProtoGAN that was trained with `condition: {trained}`. "
                f"Train one with `condition: {condition}`, or choose another method."
            )
        return ConditionedGenerator(self, condition, pruned)

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        return self.conditioned(self.settings["condition"]).generate(shots, count, rng)


@dataclass(frozen=True)
class ConditionedGenerator:
    """A generator with a way to condition it on a novel class."""

    network: ProtoGenerator
    condition: Condition
    pruned: bool

    def conditions(self, shots: FeatureSet) -> list[Tensor]:
        """For each class, (1, P), or (K, P) if each shot is a condition."""
        if self.condition == "sample":
            return [as_condition(shots.features[rows]) for rows in shots.rows_by_class]
        if self.condition == "learned" and self.network.cptn is not None:
            return list(as_condition(shots.class_means(self.network.cptn(shots.features).float())).split(1))
        return list(as_condition(pool(shots.class_means(), self.network.settings["pooling"])).split(1))

    @torch.no_grad()
    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Make twice `count` features per class, and keep the half that the decoder reconstructs best."""
        made = 2 * count if self.pruned else count
        by_class, kept = self.conditions(shots), []
        step = max(1, VALUES_PER_PASS // (made * max(shots.width, self.network.settings["hidden"])))
        for start in range(0, len(by_class), step):
            conditions = torch.cat([own[torch.arange(made) % len(own)] for own in by_class[start : start + step]])
            features = self.network(conditions, rng)
            if self.pruned:
                losses = self.network.reconstruction_losses(features, conditions)
                features = prune(features.view(-1, made, shots.width), losses.view(-1, made), count)
            kept.append(features.view(-1, count, shots.width).float() * self.network.scale)
        return torch.cat(kept)
