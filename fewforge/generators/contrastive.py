"""A learned generator of features from captions, trained so that each picks out its own image among others."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, Label, caption_mean
from fewforge.networks.stacked import StackedLinear
from fewforge.utils.storage import Network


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
    ) -> None:
        super().__init__(
            text_width=text_width,
            width=width,
            held_out=held_out,
            fold_members=fold_members,
            hidden=hidden,
            reduced=reduced,
        )
        self.members = 1 + len(held_out) * fold_members
        self.first, self.last = (
            StackedLinear(self.members, text_width, hidden),
            StackedLinear(self.members, hidden, reduced or width),
        )
        self.register_buffer("text_mean", torch.zeros(text_width))
        self.register_buffer("text_scale", torch.ones(()))
        self.register_buffer("unwhitening", torch.zeros(reduced or width, width))

    def hidden(self, text: Tensor, member: int | None = None) -> Tensor:
        """(B, T) captions to (members, B, hidden), or to (B, hidden) for one member."""
        text = (text - self.text_mean) / self.text_scale
        if member is None:
            return (
                F.gelu(F.linear(text, self.first.weight.flatten(0, 1), self.first.bias.flatten()))
                .unflatten(1, (self.members, -1))
                .transpose(0, 1)
            )
        return fast_linear(text, self.first.weight[member], self.first.bias[member, 0], gelu="none")

    @torch.no_grad()
    def embed(self, text: Tensor, member: int = 0) -> Tensor:
        """(N, K, T) captions to the (N, D) direction from the base centre to each image, or zeros without any."""
        if text.shape[2] != len(self.text_mean):
            raise InputError(
                f"The generator takes text vectors of width {len(self.text_mean)}, but these have {text.shape[2]}."
            )
        hidden = torch.cat(
            [
                caption_mean(self.hidden(part.flatten(0, 1), member).unflatten(0, part.shape[:2]), part)
                for part in text.split(512)
            ]
        )
        whitened = F.linear(hidden, self.last.weight[member], self.last.bias[member, 0])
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
