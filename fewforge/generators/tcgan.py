"""The text-conditional feature generator (Multimodal Prototypical Networks, Sections 3.3 and 4.2)."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet, caption_mean
from fewforge.networks.stacked import LEAK
from fewforge.utils.seeding import random_stream
from fewforge.utils.storage import Network

Body = Literal["convolutions", "mlp"]
CONDITION_WIDTH = 128
NOISE_WIDTH = 100
RANDOM_WIDTH = CONDITION_WIDTH + NOISE_WIDTH
CAPTIONS_PER_PASS = 1024


class CaptionToFeature(nn.Module):
    """Conditioning augmentation, then noise, then the body."""

    def __init__(self, text_width: int, width: int, body: Body) -> None:
        super().__init__()
        self.augmentation = nn.Linear(text_width, 2 * CONDITION_WIDTH)
        layers: list[nn.Module] = [nn.Linear(RANDOM_WIDTH, 1024), nn.LeakyReLU(LEAK)]
        if body == "convolutions":
            layers = [nn.Linear(RANDOM_WIDTH, 64 * 2 * 2), nn.LeakyReLU(LEAK), nn.Unflatten(1, (64, 2, 2))]
            layers += [nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.LeakyReLU(LEAK)]
            layers += [nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.LeakyReLU(LEAK), nn.Flatten()]
        self.body = nn.Sequential(*layers, nn.Linear(1024, width))
        for layer in layers:
            if isinstance(layer, nn.ConvTranspose2d):  # He's rule, for the 2 x 2 inputs that reach each output.
                nn.init.uniform_(layer.weight, -(bound := (6 / (4 * layer.in_channels)) ** 0.5), bound)

    def forward(self, text: Tensor, random: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, T) text and (B, 228) normal values to (B, D) features, and the condition's mean and log-variance."""
        mean, log_variance = self.augmentation(text).float().chunk(2, 1)
        shift, noise = random.split([CONDITION_WIDTH, NOISE_WIDTH], 1)
        condition = torch.addcmul(mean, shift, (log_variance / 2).exp())
        return self.body(torch.cat([condition, noise], 1)), mean, log_variance


class Discriminator(nn.Module):
    """One trunk with three heads: real or fake, real and matching the text or not, and the class."""

    def __init__(self, text_width: int, width: int, classes: int, hidden: int = 512) -> None:
        super().__init__()
        self.trunk = nn.Linear(width, hidden)
        self.plain_heads = nn.Linear(hidden, 1 + classes)
        self.on_features, self.on_text = nn.Linear(hidden, hidden // 2), nn.Linear(text_width, hidden // 2, bias=False)
        self.match_head = nn.Linear(hidden // 2, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, D) to (B,) unconditional logits, (B, C) class logits, and the features' input to `matches`."""
        hidden = F.leaky_relu(self.trunk(features), LEAK)
        logits = self.plain_heads(hidden).float()
        return logits[:, 0], logits[:, 1:], self.on_features(hidden)

    def matches(self, joint: Tensor) -> Tensor:
        """(B,) conditional logits from the sum of the features' part and `on_text(text)`."""
        return self.match_head(F.leaky_relu(joint, LEAK)).float()[:, 0]


class TextGenerator(Network):
    """The generator as it stood after each of its last epochs, with the scaling of its inputs and outputs."""

    text_mean: Tensor
    text_scale: Tensor
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, text_width: int, width: int, body: Body = "convolutions", snapshots: int = 10) -> None:
        super().__init__(text_width=text_width, width=width, body=body, snapshots=snapshots)
        if not 1 <= snapshots <= 1000:
            raise ValueError("snapshots must lie between 1 and 1000")
        self.snapshots = nn.ModuleList(CaptionToFeature(text_width, width, body) for _ in range(snapshots))
        for name, size in (("text", text_width), ("feature", width)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(()))

    @torch.no_grad()
    def embed(self, text: Tensor) -> Tensor:
        """(N, K, T) captions to each image's (N, D) mean generated feature, or zeros for an image without any.

        The noise is fixed for each snapshot and caption position, so an image's result depends on its captions alone.
        """
        captions = text.shape[1]
        # Neighbouring positions get opposite noise, which cancels most of it in the mean.
        streams = [((-1) ** position, random_stream("caption", position // 2)) for position in range(captions)]
        random = torch.stack(
            [sign * torch.randn(len(self.snapshots), RANDOM_WIDTH, generator=rng) for sign, rng in streams], 1
        )
        means = []
        for part in text.split(max(1, CAPTIONS_PER_PASS // captions)):
            features = sum(
                self._sample(snapshot, part.flatten(0, 1), values.repeat(len(part), 1))
                for snapshot, values in zip(self.snapshots, random, strict=True)
            )
            means.append(
                caption_mean(torch.as_tensor(features).unflatten(0, (-1, captions)) / len(self.snapshots), part)
            )
        return torch.cat(means)

    @torch.no_grad()
    def generate(self, shots: FeatureSet, count: int, rng: torch.Generator) -> Tensor:
        """Generate from each class's captions in turn."""
        text = []
        for name, rows in zip(shots.classes, shots.rows_by_class, strict=True):
            if shots.text is None or not (present := shots.text[rows].any(2)).any():
                raise InputError(f"The tcGAN generates from captions, but class {name} has none.")
            text.append(shots.text[rows][present][torch.arange(count) % int(present.sum())])
        random = torch.randn(len(text) * count, RANDOM_WIDTH, generator=rng)
        return self._sample(self.snapshots[-1], torch.cat(text), random).unflatten(0, (-1, count))

    def _sample(self, snapshot: nn.Module, text: Tensor, random: Tensor) -> Tensor:
        if text.shape[1] != len(self.text_mean):
            raise InputError(
                f"The tcGAN takes text vectors of width {len(self.text_mean)}, but these have {text.shape[1]}."
            )
        return (
            snapshot((text - self.text_mean) / self.text_scale, random)[0].float() * self.feature_scale
            + self.feature_mean
        )
