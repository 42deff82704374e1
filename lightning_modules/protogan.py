"""ProtoGAN's conditional WGAN-GP (Section 3.3)."""

from collections import deque
from copy import deepcopy
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewforge.errors import InputError
from fewforge.fast import critic as fast_critic
from fewforge.fast.checks import gradients_of, same_gradients
from fewforge.features import FeatureSet
from fewforge.generators.protogan import Condition, ProtoGenerator, as_condition
from fewforge.losses import cosine_loss, embedding_loss, gradient_penalty
from fewforge.networks.cptn import Pooling, PrototypeNetwork, feature_scale, pool
from fewforge.networks.protogan import Critic
from fewforge.utils.batches import Batch, Classmates
from fewforge.utils.seeding import random_stream
from fewforge.utils.storage import Part, build_part, load_network
from lightning_modules.adversarial import BETAS, GAN, Clipping, frozen
from lightning_modules.base import frozen_copy
from lightning_modules.cptn import CPTN
from lightning_modules.metrics import MeanDistance, means_by_label

GENERATED_PER_CLASS = 100
PROBE_ROWS = 4


class ProtoGAN(GAN):
    """Learns to generate a class's features from its prototype, on seen classes.

    A batch holds (B, D) `features` and (B,) `labels`.

    Attributes:
        closed_form: Whether Eq. 3 comes from its fast twin. If None, that is decided when the fit starts.
    """

    parts = ("generator", "decoder", "critic")
    closed_form: bool | None = None

    def __init__(
        self,
        width: int = 4096,
        signed: bool = True,
        condition: Condition = "learned",
        cptn: str | dict[str, Any] | nn.Module | None = None,
        pooling: Pooling = "average",
        hidden: int = 1024,
        generator: Part = None,
        decoder: Part = None,
        critic: Part = None,
        critic_steps: int = 5,
        learning_rate: float = 1e-3,
        weight_decay: float = 1e-4,
        penalty_weight: float = 10.0,
        reconstruction_weight: float = 0.01,
        embedding_weight: float = 0.1,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Clipping | None = None,
        accumulate_grad_batches: int = 1,
        batch_size: int = 64,
        runs_at_once: int | None = None,
        fast: bool = True,
    ) -> None:
        """
        Args:
            width: D, the width of the features.
            signed: Whether features can be negative. If they cannot, the generator ends in a ReLU.
            condition: `learned` and `heuristic` train alike, on Eq. 1, and `learned` serves both methods. `sample`
                conditions on another clip of the class.
            cptn: The trained CPTN that `learned` uses on novel classes: the module, its network or that one's file.
                A config gives the CPTN stage's folder.
            generator: Your own, from (B, P) conditions and (B, 128) noise to (B, D). It is offered `width`,
                `condition_width`, `noise_width` and `hidden`.
            decoder: Your own, from (B, D) to (B, P). It is offered `width`, `condition_width` and `hidden`.
            critic: Your own, from (B, D) and (B, P) to (B,) scores. It is offered the same as the decoder.
            penalty_weight: Alpha in Eq. 3.
            reconstruction_weight: Lambda in Eq. 4.
            embedding_weight: Gamma in Eq. 4.
            batch_size: What the command line asks of the DataModule.
            runs_at_once: How many runs the command line trains as one batch. By default, as many as fit.
            fast: Take Eq. 3 in closed form, as long as that gives the gradients of `critic_loss`.
        """
        super().__init__(generator=generator, decoder=decoder, critic=critic)
        self.save_hyperparameters(ignore=[*self.parts, "cptn"])
        if critic_steps < 1:
            raise InputError("critic_steps must be at least 1.")
        transfer = _trained_cptn(cptn, pooling) if condition == "learned" else None
        if condition == "learned" and transfer is None:
            condition = "heuristic"
        self.recorded_arguments["cptn"] = settings = transfer.settings if transfer else None
        self.gan = ProtoGenerator(width, signed, condition, pooling, hidden, settings, generator, decoder)
        self.gan.cptn = transfer
        self.critic = build_part(critic, Critic, width=width, condition_width=self.gan.condition_width, hidden=hidden)
        self.distance = MeanDistance()

    def forward(self, prototypes: Tensor) -> Tensor:
        """One generated (N, D) feature for each of (N, P) class prototypes, such as a CPTN's."""
        return self.gan(as_condition(prototypes)).float() * self.gan.scale

    def fit_scaling(self, rows: Batch) -> None:
        self.gan.scale.fill_(feature_scale(rows["features"]))

    def fit_targets(self, rows: Batch) -> None:
        if self.hparams["condition"] == "sample":
            self.classmates = Classmates(self.placed(rows["features"]), rows["labels"].to(self.device))
        else:
            prototypes = pool(means_by_label(rows["features"], rows["labels"]), self.hparams["pooling"])  # Eq. 1
            self.prototypes = self.placed(as_condition(prototypes))

    def conditions(self, batch: Batch) -> Tensor:
        """(B, P) for clips of seen classes."""
        if self.hparams["condition"] == "sample":
            return as_condition(self.classmates(batch["features"], batch["labels"])).to(self.dtype)
        return self.prototypes[batch["labels"]]

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=self.hparams["critic_steps"])

    def training_step(self, batch: Batch, batch_index: int) -> None:
        if (batch := self.accumulated(batch, batch_index)) is None:  # type: ignore[assignment]
            return
        generator_optimizer, critic_optimizer = self.optimizers()  # type: ignore[attr-defined]
        real, conditions = batch["features"] / self.gan.scale, self.conditions(batch)

        critic_loss = self._closed_form_critic_loss if self.closed_form else self.critic_loss
        for inputs in self.critic_batches(real, conditions):
            self.update(critic_optimizer, critic_loss(*inputs))

        with frozen(self.critic):
            generator_loss = self.generator_loss(real, self.gan(conditions), conditions, batch["labels"])
        self.update(generator_optimizer, generator_loss)

    def critic_batches(self, real: Tensor, conditions: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Real features, generated ones and conditions for each critic step, from this batch and those before it."""
        self._recent.append((real, conditions))
        reals, all_conditions = zip(*islice(cycle(self._recent), self.hparams["critic_steps"]), strict=True)
        with torch.no_grad():  # The generator stands still during the critic's steps, so one pass serves them all.
            fakes = self.gan(torch.cat(all_conditions, -2)).split([rows.shape[-2] for rows in reals], -2)
        return list(zip(reals, fakes, all_conditions, strict=True))

    def critic_loss(self, real: Tensor, fake: Tensor, conditions: Tensor) -> Tensor:
        """Eq. 3, for (B, D) features and (B, P) conditions."""
        distance = self.critic(real, conditions).float().mean() - self.critic(fake, conditions).float().mean()
        penalty = gradient_penalty(self.critic, real, fake, conditions)
        self.record(critic_distance=distance, penalty=penalty)
        return self.hparams["penalty_weight"] * penalty - distance

    def generator_loss(self, real: Tensor, fake: Tensor, conditions: Tensor, labels: Tensor) -> Tensor:
        """Eq. 4, which also trains the decoder."""
        adversarial = -self.critic(fake, conditions).float().mean()
        reconstruction = cosine_loss(self.gan.decoder(fake), conditions)
        embedding = embedding_loss(self.gathered(real, -2), self.gathered(fake, -2), self.gathered(labels, -1))
        self.record(reconstruction=reconstruction, embedding=embedding)
        weights = self.hparams
        return adversarial + weights["reconstruction_weight"] * reconstruction + weights["embedding_weight"] * embedding

    def configure_optimizers(self) -> Any:
        options = {"betas": BETAS, "weight_decay": self.hparams["weight_decay"]}
        return [
            self.adam("generator", [*self.gan.generator.parameters(), *self.gan.decoder.parameters()], **options),
            self.adam("critic", self.critic.parameters(), **options),
        ]

    def measure(self, batch: Batch, part: str) -> None:
        """How far the mean of what one clip generates is from its class's real mean, for each class in the batch."""
        features, labels = batch["features"], batch["labels"]
        first = ~(labels[:, None] == labels).tril(-1).any(1)
        conditions = self._one_shot_conditions(features[first]).repeat_interleave(GENERATED_PER_CLASS, 0)
        generated = self.gan(conditions, random_stream("held-out noise", device=self.device)).float()
        self.distance.update(generated.unflatten(0, (-1, GENERATED_PER_CLASS)).mean(1), labels[first], features, labels)
        self.log(f"{part}/mean_distance", self.distance)

    def predict_step(self, batch: Batch) -> Tensor:
        """One feature generated from each clip, as if it were the only shot of its class."""
        return self(self._one_shot_conditions(batch["features"]))

    def export(self) -> ProtoGenerator:
        return frozen_copy(self.gan)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.closed_form is None:
            self.closed_form = self.hparams["fast"] and self._closed_form_agrees()

    def _closed_form_critic_loss(self, real: Tensor, fake: Tensor, conditions: Tensor) -> Tensor:
        weight = self.hparams["penalty_weight"]
        loss, distance, penalty = fast_critic.closed_form_loss(self.critic, real, fake, conditions, weight)
        self.record(critic_distance=distance, penalty=penalty)
        return loss

    def _closed_form_agrees(self) -> bool:
        """False for a subclass's loss or another critic, and also if the usual ones were edited where they stand."""
        if type(self).critic_loss is not ProtoGAN.critic_loss or not fast_critic.is_usual(self.critic):
            return False
        probe, rng = deepcopy(self).cpu().double(), random_stream("probe")
        widths = self.hparams["width"], self.hparams["width"], self.gan.condition_width
        inputs = [torch.randn(PROBE_ROWS, width, generator=rng, dtype=torch.float64) for width in widths]
        losses = probe.critic_loss, probe._closed_form_critic_loss
        return same_gradients(*(gradients_of(probe.critic, loss, *inputs) for loss in losses))

    def _one_shot_conditions(self, features: Tensor) -> Tensor:
        """(B, D) clips to (B, P)."""
        shots = FeatureSet(features, torch.arange(len(features), device=features.device), list(range(len(features))))
        return torch.cat(self.gan.conditioned(self.gan.settings["condition"]).conditions(shots)).to(self.dtype)


def _trained_cptn(cptn: str | dict[str, Any] | nn.Module | None, pooling: Pooling) -> PrototypeNetwork | None:
    """A checkpoint gives only the network's settings here, and its weights later."""
    if cptn is None:
        return None
    network: Any = cptn.export() if isinstance(cptn, CPTN) else cptn
    if isinstance(cptn, str | Path):
        network = load_network(Path(cptn))
    elif isinstance(cptn, dict):
        network = PrototypeNetwork(**cptn)
    if not isinstance(network, PrototypeNetwork) or network.settings["pooling"] != pooling:
        raise InputError(f"`cptn` is not a CPTN with `pooling: {pooling}`. Give both stages the same pooling.")
    return frozen_copy(network)
