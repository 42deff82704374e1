"""The text-conditional GAN (Multimodal Prototypical Networks, Section 3.3)."""

from copy import deepcopy
from typing import Any

import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor
from torch.nn import functional as F

from fewforge.generators.tcgan import TextGenerator, centre_and_scale
from fewforge.losses import called_fake, called_real, kl_from_standard_normal
from fewforge.methods.prototypes import Prototypes
from fewforge.networks.tcgan import Body, Discriminator
from fewforge.utils.batches import Batch, captions_of, groups_of, random_captions
from fewforge.utils.storage import Part, build_part
from lightning_modules.adversarial import BETAS, GAN, Clipping, frozen
from lightning_modules.base import frozen_copy
from lightning_modules.metrics import OneShotAccuracy


class TcGAN(GAN):
    """Learns to turn a caption into the features of its image, on base classes.

    A batch holds (B, D) `features`, (B,) `labels`, and `text`: (B, T) vectors of one caption each, or (B, K, T) of
    several, with zeros for those that an image lacks.
    """

    statistics_of = ("features", "text")
    parts = ("generator", "discriminator")

    def __init__(
        self,
        width: int = 256,
        text_width: int = 1024,
        classes: int = 150,
        body: Body = "convolutions",
        generator: Part = None,
        discriminator: Part = None,
        learning_rate: float = 2e-4,
        kl_weight: float = 2.0,
        snapshots: int = 10,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Clipping | None = None,
        accumulate_grad_batches: int = 1,
        batch_size: int = 64,
    ) -> None:
        """
        Args:
            width: D, the width of the features.
            text_width: T, the width of a caption's vector.
            classes: C, the number of base classes.
            body: The generator's body: the paper's up-sampling convolutions, or one hidden layer of 1024.
            generator: Your own body, from (B, 128) conditions and (B, 100) noise to (B, D). It is offered `width`,
                `condition_width` and `noise_width`.
            discriminator: Your own, from (B, D) features and (B, T) text to three logits: (B,) for "real", (B,) for
                "matches the text", and (B, C) for the class. It is offered `width`, `text_width` and `classes`.
            kl_weight: The weight that keeps the augmented condition near a standard normal.
            snapshots: How many last epochs the text prototypes are averaged over.
            batch_size: What the command line asks of the DataModule.
        """
        super().__init__(generator=generator, discriminator=discriminator)
        self.save_hyperparameters(ignore=self.parts)
        exported = TextGenerator(text_width, width, body, snapshots, generator)
        self.generator = deepcopy(exported.snapshots[0])
        self.discriminator = build_part(
            discriminator, Discriminator, width=width, text_width=text_width, classes=classes
        )
        self.exported = exported.requires_grad_(False)
        self.accuracy = OneShotAccuracy()

    def forward(self, text: Tensor) -> Tensor:
        """One generated (N, D) feature for each of (N, T) captions."""
        return self.exported.sample(self.generator, text)

    def fit_scaling(self, rows: Batch) -> None:
        text, scaling = captions_of(rows), self.exported
        centre_and_scale(text[text.any(2)], scaling.text_mean, scaling.text_scale)
        centre_and_scale(rows["features"], scaling.feature_mean, scaling.feature_scale)

    def training_step(self, batch: Batch, batch_index: int) -> None:
        if (batch := self.accumulated(batch, batch_index)) is None:  # type: ignore[assignment]
            return
        generator_optimizer, discriminator_optimizer = self.optimizers()  # type: ignore[attr-defined]
        scaling, labels = self.exported, batch["labels"]
        real = (batch["features"] - scaling.feature_mean) / scaling.feature_scale
        text = (random_captions(batch, 1)[:, 0] - scaling.text_mean) / scaling.text_scale
        fake, mean, log_variance = self.generator(text)

        discriminator_loss = self.discriminator_loss(real, fake.detach(), text, labels)
        self.update(discriminator_optimizer, discriminator_loss)

        kl = kl_from_standard_normal(mean, log_variance)
        with frozen(self.discriminator):
            generator_loss = self.generator_loss(fake, text, labels) + self.hparams["kl_weight"] * kl
        self.update(generator_optimizer, generator_loss)
        self.record(discriminator_loss=discriminator_loss, generator_loss=generator_loss, kl=kl)

    def discriminator_loss(self, real: Tensor, fake: Tensor, text: Tensor, labels: Tensor) -> Tensor:
        """Eq. 7, for (B, D) features and (B, T) text. Real features also meet the next row's text, as a mismatch."""
        features, captions = torch.cat([real, fake, real]), torch.cat([text, text, text.roll(1, 0)])
        plain, matching, classes = (logits.chunk(3) for logits in self.discriminator(features, captions))
        on_real, on_fake, on_mismatch = range(3)
        other_class = labels != labels.roll(1)
        unconditional = called_real(plain[on_real]) + called_fake(plain[on_fake])
        wrong_pairs = called_fake(matching[on_fake]) + called_fake(matching[on_mismatch]) * other_class
        conditional = called_real(matching[on_real]) + wrong_pairs / 2
        return (unconditional + conditional).mean() + F.cross_entropy(classes[on_real], labels)

    def generator_loss(self, fake: Tensor, text: Tensor, labels: Tensor) -> Tensor:
        """Eq. 8, in its non-saturating form, with the class loss as in AC-GAN."""
        plain, matching, classes = self.discriminator(fake, text)
        return (called_real(plain) + called_real(matching)).mean() + F.cross_entropy(classes, labels)

    def configure_optimizers(self) -> Any:
        networks = {"generator": self.generator, "discriminator": self.discriminator}
        return [self.adam(name, network.parameters(), betas=BETAS) for name, network in networks.items()]

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking:
            self._take_snapshot()

    def on_train_epoch_end(self) -> None:
        self._take_snapshot()
        super().on_train_epoch_end()

    def measure(self, batch: Batch, part: str) -> None:
        prototypes = Prototypes().blend(batch["features"], self.predict_step(batch))  # Eq. 10
        self.accuracy.update(batch["features"], prototypes, batch["labels"], groups_of(batch))
        self.log(f"{part}/one_shot_accuracy", self.accuracy)

    def predict_step(self, batch: Batch) -> Tensor:
        """Each image's mean generated feature, over its captions and the snapshots (Eq. 9)."""
        return self.exported.embed(captions_of(batch))

    def export(self) -> TextGenerator:
        return frozen_copy(self.exported)

    def _take_snapshot(self) -> None:
        """The generator replaces the oldest snapshot. In the first epochs it also fills those that are still empty."""
        snapshots = list(self.exported.snapshots)
        slot = self.current_epoch % len(snapshots)
        for snapshot in snapshots[slot:] if self.current_epoch < len(snapshots) else [snapshots[slot]]:
            snapshot.load_state_dict(self.generator.state_dict())
