"""The Class Prototype Transfer Network (ProtoGAN, Section 3.2)."""

from typing import Any

from torch import Tensor

from fewforge.losses import cosine_loss
from fewforge.networks.cptn import Pooling, PrototypeNetwork, feature_scale, pool
from fewforge.utils.batches import Batch
from fewforge.utils.storage import Part
from lightning_modules.base import Stage, frozen_copy
from lightning_modules.metrics import MeanDistance, means_by_label


class CPTN(Stage):
    """Learns to predict a class's prototype from one of its clips, on seen classes.

    A batch holds (B, D) `features` and (B,) `labels`.
    """

    parts = ("network",)

    def __init__(
        self,
        width: int = 4096,
        signed: bool = True,
        pooling: Pooling = "average",
        hidden: int = 1024,
        network: Part = None,
        learning_rate: float = 5e-3,
        weight_decay: float = 5e-4,
        batch_size: int = 64,
        runs_at_once: int | None = None,
    ) -> None:
        """
        Args:
            width: D, the width of the features.
            signed: Whether features can be negative. If they cannot, the network ends in the paper's sigmoid.
            pooling: How Eq. 1 reduces a class mean.
            network: Your own, from (B, D) to (B, P). It is offered `width`, `prototype_width` and `hidden`.
            batch_size: What the command line asks of the DataModule.
            runs_at_once: How many runs the command line trains as one batch. By default, as many as fit.
        """
        super().__init__(network=network)
        self.save_hyperparameters(ignore=self.parts)
        self.cptn = PrototypeNetwork(width, signed, pooling, hidden, network)
        self.distance = MeanDistance(pooling)

    def forward(self, features: Tensor) -> Tensor:
        """(N, D) features to (N, P) prototypes."""
        return self.cptn(features)

    def fit_scaling(self, rows: Batch) -> None:
        self.cptn.scale.fill_(feature_scale(rows["features"]))

    def fit_targets(self, rows: Batch) -> None:
        class_means = means_by_label(rows["features"], rows["labels"])
        self.prototypes = pool(class_means, self.hparams["pooling"]).to(self.device)  # Eq. 1

    def training_step(self, batch: Batch) -> Tensor:
        loss = cosine_loss(self(batch["features"]), self.prototypes[batch["labels"]])  # Eq. 2
        self.record(loss=loss)
        return loss

    def configure_optimizers(self) -> Any:
        return self.adam("cptn", self.parameters(), weight_decay=self.hparams["weight_decay"])

    def measure(self, batch: Batch, part: str) -> None:
        features, labels = batch["features"], batch["labels"]
        self.distance.update(self(features), labels, features, labels)
        self.log(f"{part}/loss", self.distance)

    def predict_step(self, batch: Batch) -> Tensor:
        return self(batch["features"])

    def export(self) -> PrototypeNetwork:
        return frozen_copy(self.cptn)
