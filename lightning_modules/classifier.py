"""The final classifier (ProtoGAN, Section 3.4)."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear_fits import Schedule
from fewforge.networks.classifier import FinalClassifier, unit_scale
from fewforge.utils.batches import Batch
from fewforge.utils.storage import Part
from lightning_modules.base import Stage, frozen_copy
from lightning_modules.metrics import Accuracy, HarmonicMean


class FewShotClassifier(Stage):
    """One linear layer, trained on the real features of seen and novel classes and the generated ones of the latter.

    A batch holds (B, D) `features` and (B,) `labels`, and may hold the (B,) `weights` of their losses. If held-out
    batches say which rows are `novel`, the harmonic mean is logged too.
    """

    statistics_of = ("features",)
    parts = ("network",)

    def __init__(
        self,
        width: int = 4096,
        classes: int = 101,
        network: Part = None,
        learning_rate: float = Schedule.learning_rate,
        batch_size: int = Schedule.batch_size,
    ) -> None:
        """
        Args:
            width: D, the width of the features.
            classes: C, the number of seen and novel classes together.
            network: Your own, from (B, D) to (B, C) logits. It is offered `width` and `classes`.
            batch_size: What the command line asks of the DataModule.
        """
        super().__init__(network=network)
        self.save_hyperparameters(ignore=self.parts)
        self.classifier = FinalClassifier(width, classes, network)
        self.top1, self.top5, self.harmonic_mean = Accuracy(classes), Accuracy(classes, top_k=5), HarmonicMean()

    def forward(self, features: Tensor) -> Tensor:
        """(N, D) features to (N, C) logits."""
        return self.classifier(features)

    def fit_scaling(self, rows: Batch) -> None:
        self.classifier.scale.fill_(unit_scale(rows["features"]))

    def training_step(self, batch: Batch) -> Tensor:
        losses = F.cross_entropy(self(batch["features"]).float(), batch["labels"], reduction="none")
        loss = (losses * batch.get("weights", 1)).mean()
        self.record(loss=loss)
        return loss

    def configure_optimizers(self) -> Any:
        return self.adam("classifier", self.parameters())

    def test_step(self, batch: Batch) -> None:
        self.measure(batch, "test")

    def measure(self, batch: Batch, part: str) -> None:
        logits = self(batch["features"]).float()
        for name, metric in (("top1", self.top1), ("top5", self.top5)):
            metric.update(logits, batch["labels"])
            self.log(f"{part}/{name}", metric)
        if "novel" in batch:
            self.harmonic_mean.update(logits, batch["labels"], batch["novel"])
            self.log(f"{part}/harmonic_mean", self.harmonic_mean)

    def predict_step(self, batch: Batch) -> Tensor:
        """(B, C) probabilities."""
        return self(batch["features"]).float().softmax(1)

    def export(self) -> FinalClassifier:
        return frozen_copy(self.classifier)
