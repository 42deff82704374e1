"""Encoder pretraining on base classes (Multimodal Prototypical Networks, Sections 3.2 and 4.2)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.classification import MulticlassAccuracy

from fewforge.backbones.resnet import WIDTH, HalfResNet
from fewforge.evaluation.runs import Run
from fewforge.features import FeatureSet, caption_mean
from fewforge.media.augmentation import CENTRE_SHARE, jitter_colours
from fewforge.methods.prototypes import Prototypes
from lightning_modules.stage import TrainedStage, adam, cosine_schedule

CAPTION_TEMPERATURE = 0.1


class EncoderPretraining(TrainedStage):
    """Trains the half-width ResNet-18 to classify base classes. The defaults are the paper's recipe."""

    def __init__(
        self,
        image_size: int = 224,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        schedule: Literal["step", "cosine"] = "step",
        weight_decay: float = 0.0,
        label_smoothing: float = 0.0,
        least_crop_area: float = 0.4,
        colour_jitter: float = 0.0,
        caption_weight: float = 0.0,
        dense_layers: int = 2,
    ) -> None:
        """
        Args:
            schedule: `step` halves the learning rate from epoch 20. `cosine` warms up, then falls to zero.
            weight_decay: Decoupled, as in AdamW.
            caption_weight: The weight of a loss that picks an image's captions among those of all base images.
            dense_layers: 256-wide layers between pooling and the embedding.
        """
        super().__init__(batch_size)
        self.image_size, self.dense_layers = image_size, dense_layers
        self.learning_rate, self.schedule, self.weight_decay = learning_rate, schedule, weight_decay
        self.label_smoothing, self.caption_weight = label_smoothing, caption_weight
        self.least_crop_area, self.colour_jitter = least_crop_area, colour_jitter
        self.stored_side = round(image_size / CENTRE_SHARE)

    def runs(self) -> Sequence[Run]:
        return self.data.runs[:1]

    def inputs(self, run: Run) -> dict[str, Any]:
        return self.data.picture_provenance(run, with_text=self.caption_weight > 0)

    def trained_classes(self, run: Run) -> tuple[str, ...]:
        return tuple(map(str, run.split.names(self.data.index)["base"]))

    def setup(self, stage: str) -> None:
        run = self.data.stack[0]
        classes = int(run.split.base.sum())
        self.seed_weights(run)
        self.encoder = HalfResNet(self.image_size, self.dense_layers, self.data.centre_crop)
        self.encoder.to(memory_format=torch.channels_last)
        self.class_head = nn.Sequential(nn.LeakyReLU(), nn.Linear(WIDTH, classes))
        self.caption_head = nn.Linear(WIDTH, self.data.text.shape[2]) if self.caption_weight else None
        self.accuracy = MulticlassAccuracy(classes, average="micro", validate_args=False)
        self.held_out: dict[str, Any] = {}

    def on_train_start(self) -> None:
        pictures = self.data.pictures(self.data.stack[0], "base", self.stored_side, with_text=self.caption_weight > 0)
        self.pictures, self.labels = pictures.to(self.device), pictures.index.labels.to(self.device)
        if self.caption_weight:
            captions = caption_mean(pictures.index.text)
            self.captions = F.normalize(captions - captions.mean(0), dim=1).to(self.device)

    def training_step(self, batch: Tensor) -> Tensor:
        rows, rng = batch[0, 0], self.rngs[0]
        with torch.autocast(self.device.type, enabled=False):
            images = self.pictures.random_crops(rows, self.image_size, self.least_crop_area, rng)
            if self.colour_jitter:
                images = jitter_colours(images, self.colour_jitter, rng)
        embeddings = self.encoder(images)
        logits = self.class_head(embeddings).float()
        loss = F.cross_entropy(logits, self.labels[rows], label_smoothing=self.label_smoothing)
        if self.caption_head is not None:
            matches = F.normalize(self.caption_head(embeddings), dim=1) @ self.captions.T
            loss = loss + self.caption_weight * F.cross_entropy(matches.float() / CAPTION_TEMPERATURE, rows)
        self.accuracy.update(logits, self.labels[rows])
        self.record(loss=loss)
        return loss

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.log("train/accuracy", 100 * self.accuracy.compute(), prog_bar=True, sync_dist=True)
        self.accuracy.reset()
        if self.trainer.world_size > 1:  # DDP copies rank 0's batch statistics before a step, but not after the last.
            for statistic in self.encoder.buffers():
                torch.distributed.broadcast(statistic, 0)

    def configure_optimizers(self) -> Any:
        optimizer = adam(
            "encoder",
            self.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=True,
        )
        return self.scheduled(
            optimizer, cosine_schedule if self.schedule == "cosine" else lambda done, _: 1 if done < 20 else 0.5
        )

    def network(self, stack_index: int) -> HalfResNet:
        return self.encoder

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        if part not in self.held_out:
            self.held_out[part] = self.data.pictures(self.data.stack[0], part, self.stored_side).to(self.device)
        pictures = self.held_out[part]
        batches = torch.arange(len(pictures.index), device=self.device).split(self.batch_size)
        view = pictures.centre_crops if self.data.centre_crop else pictures.whole
        features = torch.cat([self.encoder(view(rows, self.image_size)) for rows in batches])
        return replace(pictures.index, features=features.float().cpu())

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        return {"one_shot_accuracy": self.one_shot_accuracy(Prototypes(), self.outputs(stack_index, part))}
