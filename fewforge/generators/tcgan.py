"""A trained tcGAN as a generator of features (Multimodal Prototypical Networks, Sections 3.4 and 4.2)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from fewforge.errors import InputError
from fewforge.features import FeatureSet, caption_mean
from fewforge.networks.layers import LEAST_SCALE
from fewforge.networks.tcgan import RANDOM_WIDTH, Body, CaptionToFeature
from fewforge.utils.seeding import random_stream
from fewforge.utils.storage import Network, Part, part_record

CAPTIONS_PER_PASS = 1024


def centre_and_scale(values: Tensor, mean: Tensor, scale: Tensor) -> None:
    """Fill two buffers with the (D,) mean of (N, D) values, and with the root of their mean variance."""
    mean.copy_(values.mean(0))
    scale.copy_(values.var(0).mean().sqrt().clamp(min=LEAST_SCALE))


class TextGenerator(Network):
    """The generator as it stood after each of its last epochs, with the scaling of its inputs and outputs."""

    text_mean: Tensor
    text_scale: Tensor
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(
        self, text_width: int, width: int, body: Body = "convolutions", snapshots: int = 10, generator: Part = None
    ) -> None:
        super().__init__(
            text_width=text_width, width=width, body=body, snapshots=snapshots, generator=part_record(generator)
        )
        if not 1 <= snapshots <= 1000:
            raise ValueError("snapshots must lie between 1 and 1000")
        network = CaptionToFeature(text_width, width, body, generator)
        self.snapshots = nn.ModuleList(deepcopy(network) for _ in range(snapshots))
        for name, size in (("text", text_width), ("feature", width)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(()))

    @torch.no_grad()
    def embed(self, text: Tensor) -> Tensor:
        """(N, K, T) captions to each image's (N, D) mean generated feature, or zeros for an image without any.

        The noise is fixed for each snapshot and caption position, so an image's result depends on its captions alone.
        """
        captions, snapshots = text.shape[1], len(self.snapshots)
        streams = [random_stream("caption", position) for position in range(captions)]
        random = torch.stack([torch.randn(snapshots, RANDOM_WIDTH, generator=rng) for rng in streams], 1).to(
            text.device
        )
        means = []
        for part in text.split(max(1, CAPTIONS_PER_PASS // captions)):
            samples = [
                self.sample(snapshot, part.flatten(0, 1), values.repeat(len(part), 1))
                for snapshot, values in zip(self.snapshots, random, strict=True)
            ]
            means.append(caption_mean(torch.stack(samples).mean(0).unflatten(0, (-1, captions)), part))
        return torch.cat(means)

    @torch.no_grad()
    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Generate from each class's captions in turn."""
        text = []
        for name, rows in zip(shots.classes, shots.rows_by_class, strict=True):
            if shots.text is None or not (present := shots.text[rows].any(2)).any():
                raise InputError(
                    f"The tcGAN generates from captions, but class {name} has none. "
                    "Add a caption, or choose another method."
                )
            text.append(shots.text[rows][present][torch.arange(count) % int(present.sum())])
        random = torch.randn(len(text) * count, RANDOM_WIDTH, generator=rng)
        return self.sample(self.snapshots[-1], torch.cat(text), random).unflatten(0, (-1, count))

    def sample(self, network: nn.Module, text: Tensor, random: Tensor | None = None) -> Tensor:
        """One (B, D) feature for each of (B, T) captions, both in their own units."""
        if text.shape[1] != len(self.text_mean):
            raise InputError(
                f"The tcGAN takes text vectors of width {len(self.text_mean)}, but these have {text.shape[1]}. "
                "Use the text encoder that it was trained with."
            )
        features = network((text - self.text_mean) / self.text_scale, random)[0]
        return features.float() * self.feature_scale + self.feature_mean
