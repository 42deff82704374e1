"""The text-conditional GAN (Multimodal Prototypical Networks, Section 3.3)."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet
from fewforge.generators.tcgan import RANDOM_WIDTH, Body, CaptionToFeature, Discriminator, TextGenerator
from fewforge.methods.prototypes import Prototypes
from lightning_modules.stage import TrainedStage, adam, frozen


class TcGAN(TrainedStage):
    """Learns to turn a caption into the features of its image, on base classes."""

    def __init__(
        self,
        body: Body = "convolutions",
        batch_size: int = 64,
        learning_rate: float = 2e-4,
        kl_weight: float = 2.0,
        snapshots: int = 10,
    ) -> None:
        """
        Args:
            body: The generator's body: the paper's up-sampling convolutions, or one hidden layer of 1024.
            kl_weight: The weight that keeps the augmented condition near a standard normal.
            snapshots: How many last epochs the text prototypes are averaged over.
        """
        super().__init__(batch_size)
        self.automatic_optimization = False
        self.body, self.learning_rate, self.kl_weight, self.snapshots = body, learning_rate, kl_weight, snapshots

    def check(self) -> None:
        check_captions(self.data)

    def setup(self, stage: str) -> None:
        run = self.data.stack[0]
        self.base = base = self.data.training_set(run)
        text_width = base.text.shape[2]
        self.seed_weights(run)
        self.generator = CaptionToFeature(text_width, base.width, self.body).to(memory_format=torch.channels_last)
        self.discriminator = Discriminator(text_width, base.width, len(base.classes))
        self.exported = TextGenerator(text_width, base.width, self.body, self.snapshots).requires_grad_(False)
        for name, values in (("text", base.text[base.text.any(2)]), ("feature", base.features)):
            getattr(self.exported, f"{name}_mean").copy_(values.mean(0))
            getattr(self.exported, f"{name}_scale").copy_(values.var(0).mean().sqrt().clamp(min=1e-8))

    def on_train_start(self) -> None:
        scaling, text = self.exported, self.base.text.to(self.device)
        self.features = (self.base.features.to(self.device) - scaling.feature_mean) / scaling.feature_scale
        self.present = text.any(2).float()
        self.text = (text - scaling.text_mean).div_(scaling.text_scale)
        self.labels = self.base.labels.to(self.device)

    def training_step(self, batch: Tensor) -> None:
        for_generator, for_discriminator = self.optimizers()  # type: ignore[attr-defined]
        rows, rng = batch[0, 0], self.rngs[0]
        real, labels = self.features[rows], self.labels[rows]
        text = self.text[rows, torch.multinomial(self.present[rows], 1, generator=rng)[:, 0]]
        random = torch.randn(len(rows), RANDOM_WIDTH, generator=rng, device=self.device)
        fake, mean, log_variance = self.generator(text, random)

        discriminator_loss = self.discriminator_loss(real, fake.detach(), text, labels)
        self.step_optimizer(for_discriminator, discriminator_loss)

        kl = (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        with frozen(self.discriminator):
            generator_loss = self.generator_loss(fake, text, labels) + self.kl_weight * kl
        self.step_optimizer(for_generator, generator_loss)
        self.record(discriminator_loss=discriminator_loss, generator_loss=generator_loss, kl=kl)

    def discriminator_loss(self, real: Tensor, fake: Tensor, text: Tensor, labels: Tensor) -> Tensor:
        """Eq. 7, for (B, D) features and (B, T) text. `softplus(-x)` is the loss of calling x real."""
        plain, classes, on_features = self.discriminator(torch.cat([real.to(fake.dtype), fake]))
        on_real, on_fake = on_features.chunk(2)
        on_text = self.discriminator.on_text(text)
        joint = torch.cat([on_real + on_text, on_fake + on_text, on_real + on_text.roll(1, 0)])
        plain_real, plain_fake = plain.chunk(2)
        matched, generated, mismatched = self.discriminator.matches(joint).chunk(3)
        other_class = labels != labels.roll(1)
        unconditional = F.softplus(-plain_real) + F.softplus(plain_fake)
        conditional = F.softplus(-matched) + (F.softplus(generated) + F.softplus(mismatched) * other_class) / 2
        return (unconditional + conditional).mean() + F.cross_entropy(classes[: len(labels)], labels)

    def generator_loss(self, fake: Tensor, text: Tensor, labels: Tensor) -> Tensor:
        """Eq. 8, in its non-saturating form, with the class loss as in AC-GAN."""
        plain, classes, on_features = self.discriminator(fake)
        matched = self.discriminator.matches(on_features + self.discriminator.on_text(text))
        return (F.softplus(-plain) + F.softplus(-matched)).mean() + F.cross_entropy(classes, labels)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        snapshots, slot = list(self.exported.snapshots), self.current_epoch % self.snapshots
        unfilled = self.current_epoch < self.snapshots
        for snapshot in snapshots[slot : None if unfilled else slot + 1]:
            snapshot.load_state_dict(self.generator.state_dict())

    def configure_optimizers(self) -> Any:
        networks = {"generator": self.generator, "discriminator": self.discriminator}
        return [adam(name, net.parameters(), self.learning_rate, betas=(0.5, 0.999)) for name, net in networks.items()]

    def network(self, stack_index: int) -> TextGenerator:
        return deepcopy(self.exported).cpu()

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        examples = self.examples(stack_index, part)
        assert examples.text is not None
        return examples.with_features(self.network(stack_index).embed(examples.text))

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        return {
            "one_shot_accuracy": self.one_shot_accuracy(
                Prototypes(self.network(stack_index)), self.examples(stack_index, part)
            )
        }


def check_captions(data: Any) -> None:
    source = data.source
    if not isinstance(source, FeatureSet):
        stored = source.text is not None
        bare = [] if stored else [item.path for item in source.items if not item.captions]
    elif source.text is None:
        raise InputError(f"{data.path} has no text_features. Extract it with captions, or use `fewforge evaluate`.")
    else:
        bare = [f"row {row}" for row in (~source.text.flatten(1).any(1)).nonzero()[:, 0].tolist()]
    if bare:
        raise InputError(
            f"Generating from text needs a caption for every image, but these have none: {name_some(bare)}."
        )
