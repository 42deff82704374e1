"""A learned generator of features from captions, trained so that each picks out its own image among others."""

from collections.abc import Collection
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet, Label
from fewforge.networks.contrastive import CaptionNetwork
from fewforge.utils.storage import Network, Part, build_part, part_record

IMAGES_PER_PASS = 512


class ContrastiveGenerator(Network):
    """Member 0 trained on all base classes. With `fold_members`, each further one left out a list of `held_out`.

    `auto` weighs the generator by those, since a network's merit cannot be judged on classes that it has seen.
    """

    text_mean: Tensor
    text_scale: Tensor
    unwhitening: Tensor

    def __init__(
        self,
        text_width: int,
        width: int,
        held_out: list[list[Label]],
        fold_members: bool,
        hidden: int = 512,
        reduced: int | None = None,
        dropout: float = 0.0,
        network: Part = None,
    ) -> None:
        sizes = {"text_width": text_width, "hidden": hidden, "dropout": dropout}
        folds = {"held_out": held_out, "fold_members": fold_members}
        super().__init__(width=width, reduced=reduced, network=part_record(network), **sizes, **folds)
        member = build_part(network, CaptionNetwork, width=reduced or width, **sizes)
        self.members = nn.ModuleList(deepcopy(member) for _ in range(1 + len(held_out) * fold_members))
        self.register_buffer("text_mean", torch.zeros(text_width))
        self.register_buffer("text_scale", torch.ones(()))
        self.register_buffer("unwhitening", torch.zeros(reduced or width, width))

    def forward(self, text: Tensor, member: int = 0) -> Tensor:
        """(B, K, T) captions to one member's (B, d) output in the whitened space."""
        present = text.any(2)
        shares = present / present.sum(1, keepdim=True).clamp(min=1)
        return self.members[member]((text - self.text_mean) / self.text_scale, shares)

    @torch.no_grad()
    def embed(self, text: Tensor, member: int = 0) -> Tensor:
        """(N, K, T) captions to the (N, D) direction from the base centre to each image, or zeros without any."""
        if text.shape[2] != len(self.text_mean):
            raise InputError(
                f"The generator takes text vectors of width {len(self.text_mean)}, but these have {text.shape[2]}. "
                "Use the text encoder that it was trained with."
            )
        whitened = torch.cat([self(part, member) for part in text.split(IMAGES_PER_PASS)])
        return whitened @ self.unwhitening * text.flatten(1).any(1, keepdim=True)

    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Each class's shots in turn, moved along their captions' direction by up to their own length."""
        rows = torch.stack([own[torch.arange(count) % len(own)] for own in shots.rows_by_class])
        if shots.text is None:
            return shots.features[rows]
        moves = F.normalize(self.embed(shots.text), dim=1) * shots.features.norm(dim=1, keepdim=True)
        return shots.features[rows] + torch.rand(*rows.shape, 1, generator=rng) * moves[rows]

    def folds(self, base: FeatureSet) -> list[list[Label]]:
        """The held-out lists that still fit these base classes."""
        names = {str(name): name for name in base.classes}
        folds = [[names[str(name)] for name in held if str(name) in names] for held in self.settings["held_out"]]
        return [held for held in folds if 2 <= len(held) <= len(names) - 2]

    def member_without(self, held: Collection[Label]) -> int | None:
        """The member that never saw the `held` classes, if there is one."""
        if not held:
            return 0
        for member, left_out in enumerate(self.settings["held_out"], 1):
            if set(map(str, held)) <= set(map(str, left_out)):
                return member if self.settings["fold_members"] else 0
        return None
