"""The learned generator that `auto` weighs beside its ridge regression."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.features import FeatureSet, Label
from fewforge.generators.contrastive import ContrastiveGenerator
from fewforge.generators.gaussian import Gaussian
from fewforge.generators.tcgan import centre_and_scale
from fewforge.losses import matching_loss
from fewforge.methods.auto.space import REDUCED_WIDTH, WIDEST, reduction
from fewforge.utils.batches import Batch, captions_of, random_captions
from fewforge.utils.storage import Part
from lightning_modules.base import Stage, every_step, frozen_copy
from lightning_modules.metrics import DirectionDistance

CAPTIONS_PER_SAMPLE = 3
TEXT_DEVIATION = 0.5
LOGIT_SCALE = 8.0
SHRINKAGE, FLOOR = 0.2, 0.1
WEIGHT_DECAY = 0.1


class ContrastiveGeneration(Stage):
    """Learns to turn an image's captions into a feature that picks that image out of a batch, in a whitened space.

    A batch holds the same tensors as the tcGAN's.
    """

    statistics_of = ("features", "labels", "text")
    parts = ("network",)

    def __init__(
        self,
        width: int = 256,
        text_width: int = 1024,
        class_names: list[Label] | None = None,
        held_out: list[list[Label]] | None = None,
        hidden: int = 512,
        network: Part = None,
        dropout: float = 0.3,
        learning_rate: float = 2e-3,
        batch_size: int = 256,
    ) -> None:
        """
        Args:
            width: D, the width of the features.
            text_width: T, the width of a caption's vector.
            class_names: The name of each label, for `held_out`.
            held_out: Lists of classes on which `auto` judges the generator. For each list of training classes, a
                further member is trained without them.
            network: Your own member, from (B, K, T) captions and their (B, K) shares to (B, width). It is offered
                `text_width`, `width`, `hidden` and `dropout`.
            batch_size: What the command line asks of the DataModule.
        """
        super().__init__(network=network)
        self.save_hyperparameters(ignore=self.parts)
        if held_out and not class_names:
            raise InputError("held_out needs class_names. Give both, or neither.")
        held_out, reduced = held_out or [], width if width <= WIDEST else REDUCED_WIDTH
        fold_members = any(name in (class_names or ()) for held in held_out for name in held)
        self.generator = ContrastiveGenerator(
            text_width, width, held_out, fold_members, hidden, reduced, dropout, network
        )
        self.distance = DirectionDistance()

    def forward(self, text: Tensor) -> Tensor:
        """(N, K, T) or (N, T) captions to the (N, D) direction from the base classes' centre to each image."""
        return self.generator.embed(captions_of({"text": text}))

    def fit_scaling(self, rows: Batch) -> None:
        text = captions_of(rows)
        centre_and_scale(text[text.any(2)], self.generator.text_mean, self.generator.text_scale)
        self.generator.text_scale /= TEXT_DEVIATION

    def fit_targets(self, rows: Batch) -> None:
        """Whiten by the variation within classes, and say which classes each member trains on."""
        units = F.normalize(rows["features"], dim=1)
        reduce = reduction(units - units.mean(0))
        gaussian = Gaussian(FeatureSet.from_arrays(units if reduce is None else units @ reduce.T, rows["labels"]))
        projection = gaussian.projection(SHRINKAGE, FLOOR)
        whitening = projection if reduce is None else projection @ reduce
        self.whitening = self.placed(whitening)
        self.whitened_centre = self.placed(projection @ gaussian.centre)
        self.generator.unwhitening.copy_(torch.linalg.pinv(whitening).T)

        names = self.hparams["class_names"] or range(int(rows["labels"].max()) + 1)
        left_out: list[list[Label]] = [[], *self.generator.settings["held_out"]][: len(self.generator.members)]
        self.trains_on = torch.tensor([[name not in held for name in names] for held in left_out], device=self.device)

    def training_step(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            targets = F.normalize(F.linear(F.normalize(batch["features"]), self.whitening) - self.whitened_centre)
        targets, labels = self.gathered(targets), self.gathered(batch["labels"])
        text, losses = random_captions(batch, CAPTIONS_PER_SAMPLE), []
        for member, trains_on in enumerate(self.trains_on):
            generated = self.gathered(F.normalize(self.generator(text, member)))
            losses.append(matching_loss(LOGIT_SCALE * generated @ targets.T, trains_on[labels]))
        self.record(loss=losses[0])
        return torch.stack(losses).sum()

    def configure_optimizers(self) -> Any:
        optimizer = self.adam("generator", self.parameters(), weight_decay=WEIGHT_DECAY, decoupled_weight_decay=True)
        return every_step(optimizer, self.cosine_schedule())

    def measure(self, batch: Batch, part: str) -> None:
        self.distance.update(self(batch["text"]), batch["features"])
        self.log(f"{part}/loss", self.distance)

    def predict_step(self, batch: Batch) -> Tensor:
        return self(batch["text"])

    def export(self) -> ContrastiveGenerator:
        return frozen_copy(self.generator)
