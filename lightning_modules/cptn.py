"""The Class Prototype Transfer Network (ProtoGAN, Section 3.2)."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.networks.cptn import Pooling, PrototypeNetwork, pool, pooled_width
from fewforge.networks.stacked import single_run
from lightning_modules.stacked import StackedStage, feature_scale, look_up
from lightning_modules.stage import adam


class CPTN(StackedStage):
    """Learns to predict a class's prototype from one of its clips, on seen classes."""

    def __init__(
        self,
        pooling: Pooling = "average",
        hidden: int = 1024,
        batch_size: int = 64,
        learning_rate: float = 5e-3,
        weight_decay: float = 5e-4,
        runs_at_once: int | None = None,
    ) -> None:
        """
        Args:
            pooling: How Eq. 1 reduces a class mean.
            runs_at_once: How many runs train as one batch. By default, as many as fit.
        """
        super().__init__(batch_size, runs_at_once)
        self.pooling, self.hidden, self.learning_rate, self.weight_decay = pooling, hidden, learning_rate, weight_decay

    def weights_per_run(self, width: int) -> int:
        return self.hidden * (width + pooled_width(width, self.pooling))

    def setup(self, stage: str) -> None:
        super().setup(stage)

        def make(stack_index: int) -> PrototypeNetwork:
            network = PrototypeNetwork(self.bases[stack_index].width, self.signed, self.pooling, self.hidden)
            network.scale.fill_(feature_scale(self.bases[stack_index]))
            return network

        self.cptn = self.build(make)

    def on_train_start(self) -> None:
        self.features = self.table([base.features for base in self.bases])
        self.labels = self.table([base.labels for base in self.bases])
        self.prototypes = self.table([pool(base.class_means(), self.pooling) for base in self.bases])  # Eq. 1

    def training_step(self, batch: Tensor) -> Tensor:
        rows = batch[:, 0]
        predicted = self.cptn(look_up(self.features, rows)).float()
        targets = look_up(self.prototypes, look_up(self.labels, rows))
        losses = 1 - F.cosine_similarity(predicted, targets, dim=-1).mean(1)  # Eq. 2
        self.record(loss=losses)
        return losses.sum()

    def configure_optimizers(self) -> Any:
        return adam("cptn", self.parameters(), self.learning_rate, weight_decay=self.weight_decay)

    def network(self, stack_index: int) -> PrototypeNetwork:
        return single_run(self.cptn, stack_index)

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        examples = self.examples(stack_index, part)
        return examples.with_features(self.network(stack_index)(examples.features[None])[0])

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        examples = self.examples(stack_index, part)
        targets = pool(examples.class_means(), self.pooling)[examples.labels]
        return {"loss": 1 - F.cosine_similarity(self.outputs(stack_index, part).features, targets).mean().item()}
