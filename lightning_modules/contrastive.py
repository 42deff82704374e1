"""The learned generator that `auto` weighs beside its ridge regression."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet
from fewforge.generators.contrastive import ContrastiveGenerator
from fewforge.generators.gaussian import Gaussian
from fewforge.methods.auto.folds import held_out_classes
from fewforge.methods.auto.space import reduction
from lightning_modules.stage import TrainedStage, adam, cosine_schedule
from lightning_modules.tcgan import check_captions

CAPTIONS_PER_SAMPLE = 3
SCALE = 8.0


class ContrastiveGeneration(TrainedStage):
    """Learns to turn an image's captions into a feature that picks that image out of a batch, in a whitened space."""

    def __init__(
        self, hidden: int = 512, batch_size: int = 256, learning_rate: float = 2e-3, dropout: float = 0.3
    ) -> None:
        super().__init__(batch_size)
        self.hidden, self.learning_rate, self.dropout = hidden, learning_rate, dropout

    def check(self) -> None:
        check_captions(self.data)

    def setup(self, stage: str) -> None:
        run = self.data.stack[0]
        self.base = base = self.data.training_set(run)
        held_out = held_out_classes(run.seen(self.data.features))
        fold_members = any(name in base.classes for held in held_out for name in held)
        units = F.normalize(base.features, dim=1)
        reduce = reduction(units - units.mean(0))
        rows = base.with_features(units if reduce is None else units @ reduce.T)
        gaussian = Gaussian(rows)
        projection = gaussian.projection(shrinkage=0.2, floor=0.1)
        self.targets = F.normalize((rows.features - gaussian.centre) @ projection.T, dim=1)

        self.seed_weights(run)
        self.generator = ContrastiveGenerator(
            base.text.shape[2], base.width, held_out, fold_members, self.hidden, len(projection)
        )
        captions = base.text[base.text.any(2)]
        self.generator.text_mean.copy_(captions.mean(0))
        self.generator.text_scale.copy_(2 * captions.var(0).mean().sqrt().clamp(min=1e-8))
        self.generator.unwhitening.copy_(torch.linalg.pinv(projection if reduce is None else projection @ reduce).T)
        lists = [[], *held_out][: self.generator.members]
        self.trains_on = torch.tensor([[name not in held for name in base.classes] for held in lists])[:, base.labels]

    def on_train_start(self) -> None:
        self.text, self.targets, self.trains_on = (
            values.to(self.device) for values in (self.base.text, self.targets, self.trains_on)
        )
        self.present = self.text.any(2).float()

    def training_step(self, batch: Tensor) -> Tensor:
        rows, rng = batch[0, 0], self.rngs[0]
        picks = torch.multinomial(self.present[rows], CAPTIONS_PER_SAMPLE, replacement=True, generator=rng)
        text = self.text[rows[:, None], picks].flatten(0, 1)
        kept = torch.rand(len(text), self.hidden, generator=rng, device=self.device) >= self.dropout
        hidden = self.generator.hidden(text)
        hidden = (hidden * (kept / (1 - self.dropout)).to(hidden.dtype)).unflatten(1, picks.shape).mean(2)
        scores = SCALE * (F.normalize(self.generator.last(hidden), dim=2) @ self.targets[rows].T).float()
        allowed = self.trains_on[:, rows]
        scores = scores.masked_fill(~(allowed[:, :, None] & allowed[:, None]), -1e4)
        losses = -(scores.log_softmax(1) + scores.log_softmax(2)).diagonal(dim1=1, dim2=2)
        losses = (losses * allowed).sum(1) / allowed.sum(1).clamp(min=1)
        self.record(loss=losses[0])
        return losses.sum()

    def configure_optimizers(self) -> Any:
        optimizer = adam(
            "generator", self.parameters(), self.learning_rate, weight_decay=0.1, decoupled_weight_decay=True
        )
        return self.scheduled(optimizer, cosine_schedule)

    def network(self, stack_index: int) -> ContrastiveGenerator:
        return deepcopy(self.generator).cpu().requires_grad_(False)

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        examples = self.examples(stack_index, part)
        assert examples.text is not None
        return examples.with_features(self.network(stack_index).embed(examples.text))

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        """One minus the cosine between what captions suggest and the image's own direction from the base classes."""
        centre = F.normalize(self.base.features, dim=1).mean(0)
        directions = F.normalize(self.examples(stack_index, part).features, dim=1) - centre
        return {"loss": 1 - F.cosine_similarity(self.outputs(stack_index, part).features, directions).mean().item()}
