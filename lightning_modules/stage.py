"""What all stages share: provenance, random streams, logging, and exporting their networks."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from fewforge.errors import InputError
from fewforge.evaluation.episodes import EpisodeSampler, score_episodes
from fewforge.evaluation.leaks import also_trained_on
from fewforge.evaluation.runs import Run
from fewforge.evaluation.splits import check_provenance
from fewforge.features import FeatureSet
from fewforge.methods.base import Method, Task
from fewforge.utils.files import digest
from fewforge.utils.seeding import derive_seed, random_stream
from fewforge.utils.storage import Network, network_path, save_network, stored_provenance
from lightning_modules.callbacks import CHECKPOINT_NAME, CHECKPOINT_VERSION, read_checkpoint
from lightning_modules.versions import is_kept, keep_stage

PREDICTIONS_NAME = "predictions.npz"
VALIDATION_EPISODES = 100


class Stage(LightningModule):
    """One step of an experiment.

    Attributes:
        recipe: The settings that shape the result. The command line fills it in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.recipe: dict[str, Any] = {}

    @property
    def data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def folder(self) -> Path:
        return Path(self.trainer.default_root_dir)

    def check(self) -> None:
        """Refuse unsuitable data from its labels alone, before any stage trains."""

    def pending(self) -> list[list[Run]]:
        """The stacks of runs whose results are missing or stale."""
        raise NotImplementedError

    def keep_earlier(self, runs: Sequence[Run]) -> None:
        """Keep whatever working on these runs would replace."""
        raise NotImplementedError

    def trained_classes(self, run: Run) -> tuple[str, ...]:
        """The classes that the stage's outputs were learned from."""
        return also_trained_on(self.data.features, run.split.names(self.data.index)["base"])

    def one_shot_accuracy(self, method: Method, pool: FeatureSet) -> float:
        """Top-1 accuracy among all classes of `pool`, over one-shot episodes."""
        task = Task(way=len(pool.classes), shot=1, episodes=VALIDATION_EPISODES)
        sampler = EpisodeSampler(pool, task, self.data.by_source)
        return score_episodes(sampler, {"": method.scorer(pool, task)})[""][:, 0].mean().item()

    def write_predictions(self, rows: FeatureSet, run: Run) -> None:
        replace(rows, trained_classes=self.trained_classes(run)).save(self.folder / PREDICTIONS_NAME)
        print(self.folder / PREDICTIONS_NAME)

    def test_jobs(self) -> int:
        return self.trainer.world_size


class TrainedStage(Stage):
    """A stage that trains one network per run. `setup` builds those of `self.data.stack`."""

    batches_per_step = 1

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self._sums: dict[str, Tensor] = {}
        self._steps = 0
        self._provenances: dict[int, dict[str, Any]] = {}

    def network(self, stack_index: int) -> Network:
        """The trained network of the run at `stack_index` in the stack."""
        raise NotImplementedError

    def measure(self, stack_index: int, part: str) -> dict[str, float]:
        """Score a run's network on `validation` or `novel` classes."""
        raise NotImplementedError

    def outputs(self, stack_index: int, part: str) -> FeatureSet:
        """What a run's network makes of those classes."""
        raise NotImplementedError

    def runs(self) -> Sequence[Run]:
        return self.data.runs

    def stack_size(self) -> int:
        return 1

    def inputs(self, run: Run) -> dict[str, Any]:
        return self.data.provenance(run)

    def provenance(self, run: Run) -> dict[str, Any]:
        if run.index not in self._provenances:
            inputs = self.inputs(run)
            self._provenances[run.index] = inputs | {"recipe": self.recipe, "key": digest(inputs, self.recipe)}
        return self._provenances[run.index]

    def pending(self) -> list[list[Run]]:
        stale = [
            run
            for run in self.runs()
            if stored_provenance(network_path(self.folder, run.index)).get("key") != self.provenance(run)["key"]
        ]
        size = self.stack_size()
        return [stale[start : start + size] for start in range(0, len(stale), size)]

    def keep_earlier(self, runs: Sequence[Run]) -> None:
        keys = {network_path(self.folder, run.index): self.provenance(run)["key"] for run in self.runs()}
        redone = {network_path(self.folder, run.index) for run in runs}
        if any(path.exists() for path in redone):
            current = {path for path, key in keys.items() if stored_provenance(path).get("key") == key} - redone
            files = [*self.folder.glob("network-*.safetensors"), *self.folder.glob(PREDICTIONS_NAME)]
            keep_stage(self.folder, [path for path in files if path not in current])
        elif (checkpoint := self.folder / CHECKPOINT_NAME).is_file():  # A stopped fit may have had other settings.
            theirs = {record["key"] for record in read_checkpoint(checkpoint)["fewforge"]["runs"]}
            if not theirs <= set(keys.values()) and not is_kept(self.folder.parent, checkpoint):
                keep_stage(self.folder, [])

    def seed_weights(self, run: Run, name: str = "weights") -> None:
        torch.manual_seed(derive_seed(self.data.seed, name, run.index))

    def examples(self, stack_index: int, part: str) -> FeatureSet:
        return self.data.features.take(self.data.rows(self.data.stack[stack_index], part))

    def on_train_epoch_start(self) -> None:
        # Streams that depend on the epoch alone make a resumed fit equal an unbroken one.
        key = self.data.seed, "noise", self.current_epoch, self.global_rank
        self.rngs = [random_stream(*key, run.index, device=self.device) for run in self.data.stack]
        self._sums, self._steps = {}, 0

    def step_optimizer(self, optimizer: Any, loss: Tensor) -> None:
        """One step of manual optimization."""
        self.manual_backward(loss)
        optimizer.step()
        optimizer.zero_grad()

    def scheduled(self, optimizer: torch.optim.Optimizer, factor: Callable[[float, int], float]) -> Any:
        """For `configure_optimizers`: each step, the learning rate is scaled by `factor(epochs done, all epochs)`."""
        steps, epochs = max(1, self.data.rows_per_epoch() // self.batch_size), max(1, self.trainer.max_epochs or 0)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step / steps, epochs))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def record(self, **values: Tensor) -> None:
        """Add a step's losses to the epoch's means. Calling `self.log` every step would cost a tenth of a GAN step."""
        self._steps += 1
        for name, value in values.items():
            self._sums[name] = value.detach().float() + self._sums.get(name, 0)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.trainer.is_last_batch:
            gradients = [weight.grad for group in optimizer.param_groups for weight in group["params"]]
            norm = torch.nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None])
            if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
                norm = norm / scaler.get_scale()  # A fused optimizer unscales only inside its step.
            self.log(
                f"gradient_norm/{optimizer.param_groups[0]['name']}",
                norm,
                on_step=False,
                on_epoch=True,
                sync_dist=True,
                batch_size=1,
            )

    def on_train_epoch_end(self) -> None:
        means = {name: self.trainer.strategy.reduce(total.mean() / self._steps) for name, total in self._sums.items()}
        weights = torch.nn.utils.get_total_norm([weight.detach() for weight in self.parameters()])
        if broken := [name for name, value in (means | {"weights": weights}).items() if not value.isfinite()]:
            raise InputError(
                f"{self.folder.name} diverged in epoch {self.current_epoch + 1}: {', '.join(broken)} not finite. "
                "Lower model.learning_rate, or set trainer.precision to 32-true."
            )
        self.log_dict({f"train/{name}": value for name, value in means.items()}, prog_bar=True, sync_dist=True)

    def validation_step(self, part: str) -> None:
        """Every rank scores all of the few held-out rows, so that each gets the same figures."""
        with torch.autocast(self.device.type, enabled=False):
            scores = [self.measure(stack_index, part) for stack_index in range(len(self.data.stack))]
        means = {f"{part}/{name}": sum(score[name] for score in scores) / len(scores) for name in scores[0]}
        self.log_dict(means, batch_size=1, sync_dist=True)

    def test_step(self, share: Any) -> None:
        self.validation_step("novel")

    def predict_step(self, part: str) -> None:
        if self.trainer.is_global_zero:
            with torch.autocast(self.device.type, enabled=False):
                self.write_predictions(self.outputs(0, part), self.data.stack[0])

    def on_fit_end(self) -> None:
        if self.trainer.is_global_zero:
            for stack_index, run in enumerate(self.data.stack):
                network = self.network(stack_index)
                network.provenance = self.provenance(run)
                save_network(network, network_path(self.folder, run.index))
        self.trainer.strategy.barrier()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        runs = [self.provenance(run) for run in self.data.stack]
        checkpoint["fewforge"] = {"format_version": CHECKPOINT_VERSION, "stage": type(self).__name__, "runs": runs}

    def check_checkpoint(self, checkpoint: dict[str, Any], runs: Sequence[Run]) -> None:
        """Refuse one of another stage, class split or data."""
        record = checkpoint["fewforge"]
        if record["stage"] != type(self).__name__:
            raise InputError(
                f"The checkpoint holds a {record['stage']}, not a {type(self).__name__}. Correct --ckpt_path."
            )
        for recorded, run in zip(record["runs"], runs, strict=True):
            check_provenance("The checkpoint", recorded, self.provenance(run))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.check_checkpoint(checkpoint, self.data.stack)
        ours, theirs = (
            {name: weight.shape for name, weight in state.items()}
            for state in (self.state_dict(), checkpoint["state_dict"])
        )
        if ours != theirs:
            raise InputError(
                "The checkpoint's layers differ from this config's. Use the config.yaml beside the checkpoint."
            )


def adam(name: str, weights: Any, learning_rate: float, **options: Any) -> torch.optim.Adam:
    """A fused Adam, named for the logs."""
    return torch.optim.Adam([{"params": list(weights), "name": name}], learning_rate, fused=True, **options)


def cosine_schedule(done: float, epochs: int) -> float:
    """Warm up for a twentieth of the training, then fall to zero."""
    return min(1.0, 0.01 + 20 * done / epochs) * (1 + math.cos(math.pi * done / epochs)) / 2


@contextmanager
def frozen(network: torch.nn.Module) -> Iterator[None]:
    """Let gradients pass through a network without computing those of its weights."""
    network.requires_grad_(False)
    yield
    network.requires_grad_(True)
