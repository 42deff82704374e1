"""ProtoGAN's conditional WGAN-GP (Section 3.3)."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.errors import InputError
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.features import FeatureSet
from fewforge.generators import generated_set, mean_distance
from fewforge.generators.protogan import NOISE_WIDTH, Condition, ProtoGenerator, as_condition
from fewforge.networks.cptn import Pooling, PrototypeNetwork, pool, pooled_width
from fewforge.networks.critic import Critic
from fewforge.networks.stacked import product, single_run
from fewforge.utils.files import file_digest
from fewforge.utils.seeding import random_stream
from fewforge.utils.storage import load_network, network_path
from lightning_modules.stacked import StackedStage, feature_scale, look_up
from lightning_modules.stage import adam, frozen

GENERATED_PER_CLASS = 100


class ProtoGAN(StackedStage):
    """Learns to generate a class's features from its prototype, on seen classes."""

    def __init__(
        self,
        condition: Condition = "learned",
        cptn: str | None = None,
        pooling: Pooling = "average",
        hidden: int = 1024,
        batch_size: int = 64,
        critic_steps: int = 5,
        learning_rate: float = 1e-3,
        weight_decay: float = 1e-4,
        penalty_weight: float = 10.0,
        reconstruction_weight: float = 0.01,
        embedding_weight: float = 0.1,
        runs_at_once: int | None = None,
    ) -> None:
        """
        Args:
            condition: `learned` and `heuristic` train alike, on Eq. 1, and `learned` serves both methods. `sample`
                conditions on another clip of the class.
            cptn: The CPTN stage's folder, for `learned`.
            penalty_weight: Alpha in Eq. 3.
            reconstruction_weight: Lambda in Eq. 4.
            embedding_weight: Gamma in Eq. 4.
            runs_at_once: How many runs train as one batch. By default, as many as fit.
        """
        super().__init__(batch_size, runs_at_once)
        if condition == "learned" and cptn is None:
            raise InputError("`condition: learned` needs `cptn`, the folder of a trained CPTN stage.")
        self.automatic_optimization = False
        self.condition, self.pooling, self.hidden = condition, pooling, hidden
        self.cptn = Path(cptn) if cptn and condition == "learned" else None
        self.batches_per_step = critic_steps + 1
        self.learning_rate, self.weight_decay, self.penalty_weight = learning_rate, weight_decay, penalty_weight
        self.reconstruction_weight, self.embedding_weight = reconstruction_weight, embedding_weight

    def weights_per_run(self, width: int) -> int:
        return 3 * self.hidden * (width + pooled_width(width, "none" if self.condition == "sample" else self.pooling))

    def inputs(self, run: Run) -> dict[str, Any]:
        if self.cptn is None:
            return super().inputs(run)
        self.trained_cptn(run)
        return super().inputs(run) | {"cptn": file_digest(network_path(self.cptn, run.index))}

    def trained_cptn(self, run: Run) -> PrototypeNetwork | None:
        if self.cptn is None:
            return None
        cptn = load_network(path := network_path(self.cptn, run.index))
        check_provenance(str(path), cptn.provenance, self.data.provenance(run))
        if not isinstance(cptn, PrototypeNetwork) or cptn.settings["pooling"] != self.pooling:
            raise InputError(f"{path} is not a CPTN with `pooling: {self.pooling}`. Give both stages the same pooling.")
        return cptn

    def setup(self, stage: str) -> None:
        super().setup(stage)
        width = self.bases[0].width

        def make(stack_index: int) -> ProtoGenerator:
            cptn = self.trained_cptn(self.data.stack[stack_index])
            settings = None if cptn is None else cptn.settings
            network = ProtoGenerator(width, self.signed, self.condition, self.pooling, self.hidden, settings)
            network.scale.fill_(feature_scale(self.bases[stack_index]))
            network.cptn = cptn
            return network

        self.gan = self.build(make)
        if self.gan.cptn is not None:
            self.gan.cptn.requires_grad_(False)
        self.critic = self.build(lambda _: Critic(width, self.gan.condition_width, self.hidden), "critic")

    def on_train_start(self) -> None:
        self.features = self.table([base.features for base in self.bases]).div_(self.gan.scale)
        self.labels = self.table([base.labels for base in self.bases])
        self.prototypes = self.table([as_condition(pool(base.class_means(), self.pooling)) for base in self.bases])

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.condition == "sample":
            rngs = [random_stream(self.data.seed, "partners", run.index, self.current_epoch) for run in self.data.stack]
            self.partners = self.table(list(map(classmates, self.bases, rngs)))

    def training_step(self, batch: Tensor) -> None:
        """`batch` holds (R, critic steps + 1, B) rows. The last B serve the generator."""
        for_generator, for_critic = self.optimizers()  # type: ignore[attr-defined]
        steps, size = batch.shape[1] - 1, batch.shape[2]
        real, labels = look_up(self.features, batch), look_up(self.labels, batch)
        if self.condition == "sample":
            conditions = as_condition(look_up(self.features, look_up(self.partners, batch)))
        else:
            conditions = look_up(self.prototypes, labels)
        noise, mix = self.draw(torch.randn, steps + 1, size, NOISE_WIDTH), self.draw(torch.rand, steps, size, 1)

        with torch.no_grad():  # The generator stands still during the critic's steps, so one pass serves them all.
            fakes = self.gan(conditions[:, :-1].flatten(1, 2), noise[:, :-1].flatten(1, 2)).unflatten(1, (steps, size))
        for step in range(steps):
            inputs = real[:, step], fakes[:, step], conditions[:, step], mix[:, step]
            loss, distance, penalty = self.critic.loss(*inputs, self.penalty_weight)  # Eq. 3
            self.step_optimizer(for_critic, loss)

        fake = self.gan(conditions[:, -1], noise[:, -1])
        with frozen(self.critic):
            adversarial = -self.critic(fake, conditions[:, -1]).mean(1)
        reconstruction = self.gan.reconstruction_losses(fake, conditions[:, -1]).mean(1)
        embedding = embedding_losses(real[:, -1], fake, labels[:, -1])
        total = adversarial + self.reconstruction_weight * reconstruction + self.embedding_weight * embedding  # Eq. 4
        self.step_optimizer(for_generator, total.sum())
        self.record(critic_distance=distance, penalty=penalty, reconstruction=reconstruction, embedding=embedding)

    def configure_optimizers(self) -> Any:
        weights = {
            "generator": [*self.gan.generator.parameters(), *self.gan.decoder.parameters()],
            "critic": list(self.critic.parameters()),
        }
        options = {"betas": (0.5, 0.999), "weight_decay": self.weight_decay}
        return [adam(name, own, self.learning_rate, **options) for name, own in weights.items()]

    def network(self, stack_index: int) -> ProtoGenerator:
        return single_run(self.gan, stack_index)

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        """Features generated from one clip of each class."""
        examples = self.examples(stack_index, part)
        shots = examples.take(torch.stack([rows[0] for rows in examples.rows_by_class]))
        return generated_set(self.network(stack_index), shots, GENERATED_PER_CLASS, self.data.seed)

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        return {"mean_distance": mean_distance(self.outputs(stack_index, part), self.examples(stack_index, part))}


def embedding_losses(real: Tensor, fake: Tensor, labels: Tensor) -> Tensor:
    """(R,): the mean of max(0, cosine) over pairs of (R, B, D) real and generated features of different classes."""
    cosines = product(F.normalize(fake.float(), dim=-1), F.normalize(real, dim=-1).mT).float()
    unmatched = labels[:, :, None] != labels[:, None]
    return (cosines.relu() * unmatched).sum((1, 2)) / unmatched.sum((1, 2)).clamp(min=1)


def classmates(base: FeatureSet, rng: torch.Generator) -> Tensor:
    """(N,) for each row, another row of its class, if it has one."""
    partners = torch.empty_like(base.labels)
    for rows in base.rows_by_class:
        shuffled = rows[torch.randperm(len(rows), generator=rng)]
        partners[shuffled] = shuffled.roll(1)
    return partners
