"""The text-conditional GAN's two networks (Multimodal Prototypical Networks, Sections 3.3 and 4.2)."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.networks.layers import LEAK, ConditionalGenerator, mlp_generator
from fewforge.utils.storage import Part, build_part

Body = Literal["convolutions", "mlp"]
CONDITION_WIDTH = 128
NOISE_WIDTH = 100
RANDOM_WIDTH = CONDITION_WIDTH + NOISE_WIDTH


def convolutional_generator(width: int, condition_width: int, noise_width: int) -> ConditionalGenerator:
    """64, 32 and 16 channels at 2, 4 and 8 pixels, then a projection to the features' width."""
    layers = [nn.Linear(condition_width + noise_width, 64 * 2 * 2), nn.LeakyReLU(LEAK), nn.Unflatten(1, (64, 2, 2))]
    for channels in (64, 32):
        upsampling = nn.ConvTranspose2d(channels, channels // 2, kernel_size=4, stride=2, padding=1)
        bound = (6 / (4 * channels)) ** 0.5  # He's rule, for the 2 x 2 inputs that reach each output.
        nn.init.uniform_(upsampling.weight, -bound, bound)
        layers += [upsampling, nn.LeakyReLU(LEAK)]
    return ConditionalGenerator(*layers, nn.Flatten(), nn.Linear(16 * 8 * 8, width))


class CaptionToFeature(nn.Module):
    """Conditioning augmentation, then a generator on the condition and noise."""

    def __init__(self, text_width: int, width: int, body: Body, generator: Part = None) -> None:
        super().__init__()
        self.augmentation = nn.Linear(text_width, 2 * CONDITION_WIDTH)
        usual = convolutional_generator if body == "convolutions" else mlp_generator
        self.body = build_part(generator, usual, width=width, condition_width=CONDITION_WIDTH, noise_width=NOISE_WIDTH)

    def forward(self, text: Tensor, random: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """(B, T) text and (B, 228) normal values to (B, D) features, and the condition's mean and log-variance."""
        random = torch.randn(len(text), RANDOM_WIDTH, device=text.device) if random is None else random
        shift, noise = random.split([CONDITION_WIDTH, NOISE_WIDTH], 1)
        mean, log_variance = self.augmentation(text).float().chunk(2, 1)
        condition = mean + shift * (log_variance / 2).exp()
        return self.body(condition.to(text.dtype), noise.to(text.dtype)), mean, log_variance


class Verdict(NamedTuple):
    """(B,) logits for "real" and for "real and matching the text", and (B, C) logits for the class."""

    real: Tensor
    matching: Tensor
    classes: Tensor


class Discriminator(nn.Module):
    """One trunk with three heads."""

    def __init__(self, text_width: int, width: int, classes: int, hidden: int = 512) -> None:
        super().__init__()
        self.trunk = nn.Linear(width, hidden)
        self.plain_heads = nn.Linear(hidden, 1 + classes)
        self.on_features, self.on_text = nn.Linear(hidden, hidden // 2), nn.Linear(text_width, hidden // 2, bias=False)
        self.match_head = nn.Linear(hidden // 2, 1)

    def forward(self, features: Tensor, text: Tensor) -> Verdict:
        """For (B, D) features and (B, T) text."""
        hidden = F.leaky_relu(self.trunk(features), LEAK)
        logits = self.plain_heads(hidden).float()
        joint = F.leaky_relu(self.on_features(hidden) + self.on_text(text), LEAK)
        return Verdict(logits[:, 0], self.match_head(joint).squeeze(1), logits[:, 1:])
