"""Encoder pretraining on base classes (Multimodal Prototypical Networks, Sections 3.2 and 4.2)."""

from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.backbones.own_trained import OwnEncoder
from fewforge.backbones.resnet import WIDTH, HalfResNet
from fewforge.features import caption_mean
from fewforge.media.augmentation import centre_crops, jitter_colours, random_crops, whole_pictures
from fewforge.utils.batch_norm import synchronised
from fewforge.utils.batches import Batch, captions_of, groups_of
from fewforge.utils.storage import Network, Part
from lightning_modules.base import Stage, every_step, frozen_copy
from lightning_modules.metrics import Accuracy, OneShotAccuracy

CAPTION_TEMPERATURE = 0.1
HALVING_EPOCH = 20
# Up to this size, a strided convolution meets a single pixel. In bfloat16, oneDNN then leaves its gradient unset.
LARGEST_TINY_SIZE = 16


class EncoderPretraining(Stage):
    """Trains the half-width ResNet-18 to classify base classes. The defaults are the paper's recipe.

    A batch holds (B, 3, S, S) `images`, as bytes or from 0 to 1, and (B,) `labels`. The module crops and flips them.
    If pictures were squeezed to that square, (B,) `aspects` may give their true width over height. With a
    `caption_weight`, the batch also holds `text`, as the tcGAN's does.
    """

    parts = ("network",)

    def __init__(
        self,
        classes: int = 150,
        text_width: int = 1024,
        image_size: int = 224,
        centre_crop: bool = False,
        dense_layers: int = 2,
        network: Part = None,
        learning_rate: float = 1e-3,
        schedule: Literal["step", "cosine"] = "step",
        weight_decay: float = 0.0,
        label_smoothing: float = 0.0,
        least_crop_area: float = 0.4,
        colour_jitter: float = 0.0,
        caption_weight: float = 0.0,
        batch_size: int = 64,
    ) -> None:
        """
        Args:
            classes: The number of base classes.
            text_width: The width of a caption's vector, for `caption_weight`.
            centre_crop: Whether features come from the centre of a picture, as in the paper, or from all of it.
            dense_layers: 256-wide layers between pooling and the embedding.
            network: Your own, from (B, 3, H, W) pixels between 0 and 1 to (B, 256). It is offered `width` and
                `image_size`.
            schedule: `step` halves the learning rate from epoch 20. `cosine` warms up, then falls to zero.
            weight_decay: Decoupled, as in AdamW.
            caption_weight: The weight of a loss that picks an image's captions among those of all base images.
            batch_size: What the command line asks of the DataModule.
        """
        super().__init__(network=network)
        self.save_hyperparameters(ignore=self.parts)
        self.statistics_of = ("text",) if caption_weight else ()
        if network is None:
            self.encoder: Network = HalfResNet(image_size, dense_layers, centre_crop)
        else:
            self.encoder = OwnEncoder(network, image_size, centre_crop)
        self.encoder.to(memory_format=torch.channels_last)
        self.class_head = nn.Sequential(nn.LeakyReLU(), nn.Linear(WIDTH, classes))
        self.caption_head = nn.Linear(WIDTH, text_width) if caption_weight else None
        self.train_accuracy, self.accuracy = Accuracy(classes), OneShotAccuracy()

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) pixels from 0 to 1 to (N, 256) embeddings."""
        return self.encoder(images)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer.world_size > 1:  # Ranks share out each batch, but not its statistics.
            self.encoder = synchronised(self.encoder, self.trainer.strategy.root_device)

    def fit_targets(self, rows: Batch) -> None:
        captions = self.placed(caption_mean(captions_of(rows)))
        self.caption_centre = captions.mean(0)
        self.all_captions = F.normalize(captions - self.caption_centre)

    def training_step(self, batch: Batch) -> Tensor:
        settings, labels = self.hparams, batch["labels"]
        with torch.autocast(self.device.type, enabled=False):
            images = random_crops(
                batch["images"], batch.get("aspects"), settings["image_size"], settings["least_crop_area"]
            )
            if settings["colour_jitter"]:
                images = jitter_colours(images, settings["colour_jitter"])
        is_tiny = settings["image_size"] <= LARGEST_TINY_SIZE
        with torch.autocast(self.device.type, enabled=False) if is_tiny else nullcontext():
            embeddings = self(images.to(self.dtype))
        logits = self.class_head(embeddings).float()
        loss = F.cross_entropy(logits, labels, label_smoothing=settings["label_smoothing"])
        if self.caption_head is not None:
            loss = loss + settings["caption_weight"] * self.caption_loss(self.caption_head(embeddings), batch)
        self.train_accuracy.update(logits, labels)
        self.log("train/accuracy", self.train_accuracy, on_step=False, on_epoch=True, prog_bar=True)
        self.record(loss=loss)
        return loss

    def caption_loss(self, predicted: Tensor, batch: Batch) -> Tensor:
        """The cross-entropy of picking each image's mean caption among those of all base images, by (B, T) vectors."""
        predicted = F.normalize(predicted) / CAPTION_TEMPERATURE
        own = F.normalize(caption_mean(captions_of(batch)) - self.caption_centre)
        return ((predicted @ self.all_captions.T).float().logsumexp(1) - (predicted * own).sum(1)).mean()

    def configure_optimizers(self) -> Any:
        decay = {"weight_decay": self.hparams["weight_decay"], "decoupled_weight_decay": True}
        optimizer = self.adam("encoder", self.parameters(), **decay)
        if self.hparams["schedule"] == "cosine":
            return every_step(optimizer, self.cosine_schedule())
        return every_step(optimizer, lambda _: 1 if self.current_epoch < HALVING_EPOCH else 0.5)

    def measure(self, batch: Batch, part: str) -> None:
        embeddings = self.predict_step(batch)
        self.accuracy.update(embeddings, embeddings, batch["labels"], groups_of(batch))
        self.log(f"{part}/one_shot_accuracy", self.accuracy)

    def predict_step(self, batch: Batch) -> Tensor:
        images, size = batch["images"], self.hparams["image_size"]
        with torch.autocast(self.device.type, enabled=False):
            centred = self.hparams["centre_crop"]
            images = centre_crops(images, batch.get("aspects"), size) if centred else whole_pictures(images, size)
        return self(images.to(self.dtype))

    def export(self) -> Network:
        return frozen_copy(self.encoder)
