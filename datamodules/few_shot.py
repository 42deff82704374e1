"""What both DataModules share: features, runs, and batches of training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.listing import Listing
from fewforge.errors import InputError
from fewforge.evaluation.leaks import check_novel
from fewforge.evaluation.runs import Run, draw_run, training_record
from fewforge.evaluation.splits import choose_split, named_classes
from fewforge.features import FeatureSet
from fewforge.media.folders import source_groups
from fewforge.utils.seeding import random_stream


@dataclass(frozen=True)
class Steps:
    """A data loader over tensors that are already in memory."""

    count: int
    make: Callable[[], Iterator[Any]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self.make()


class FewShotData(LightningDataModule):
    """A data set, divided once for each run.

    A stage gets its training rows from `training_set` alone, keeps them on its device, and is fed indices into them.

    Attributes:
        stack: The runs that the current fit trains side by side.
    """

    generalized: bool

    def __init__(
        self,
        path: str,
        backbone: str,
        split: str | None = None,
        novel_classes: int | None = None,
        validation_classes: int = 0,
        runs: int = 1,
        seed: int = 0,
        split_by: Literal["clip", "source"] = "source",
    ) -> None:
        """
        Args:
            path: A data set's folder, or a feature file.
            backbone: The network that turns files into features. A feature file needs none.
            split: A file that lists the base, validation and novel classes.
            novel_classes: How many novel classes to draw if the data names none. By default, half.
            validation_classes: How many base classes every trained network leaves out.
            runs: How often to repeat the experiment.
            split_by: `source` keeps the clips of one video, or the files of one group, on one side. `clip`, the video
                paper's way, lets them leak.
        """
        super().__init__()
        if runs < 1 or validation_classes < 0:
            raise InputError("runs must be at least 1, and validation_classes at least 0.")
        self.path, self.backbone, self.seed = Path(path).expanduser(), backbone, seed
        self.split_file = Path(split).expanduser() if split else None
        self.novel_classes, self.validation_classes, self.run_count = novel_classes, validation_classes, runs
        self.by_source = split_by == "source"
        self.stack: list[Run] = []

    def read_folder(self) -> Listing | FeatureSet:
        raise NotImplementedError

    def encode(self, listing: Listing) -> FeatureSet:
        from fewforge.backbones import Backbone
        from fewforge.backbones.extraction import extract_items

        # The papers' methods are defined on a network's output.
        return extract_items(Backbone(self.backbone, inner_layers=False), listing.items)

    @cached_property
    def source(self) -> Listing | FeatureSet:
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Give a data set's folder or a feature file with --data.")
        return self.read_folder() if self.path.is_dir() else FeatureSet.load(self.path)

    @cached_property
    def index(self) -> FeatureSet:
        """The labels, sources and novel classes, known before any file is encoded."""
        if isinstance(self.source, FeatureSet):
            return self.source
        items, novel = self.source.items, self.source.novel
        labels, ids = [item.label for item in items], [item.id for item in items]
        blank = np.zeros((len(items), 1))  # No encoder has made these, so they have no training classes.
        index = FeatureSet.from_arrays(blank, labels, ids=ids, groups=source_groups(items), trained_classes=())
        if novel is None:
            return index
        return replace(index, novel=named_classes(index, novel, f"The class list of {self.path}")[index.labels].numpy())

    @cached_property
    def features(self) -> FeatureSet:
        if isinstance(self.source, FeatureSet):
            return self.source
        features = replace(self.encode(self.source), novel=self.index.novel)
        for run in self.runs:  # They were drawn before the encoder was opened, or even trained.
            check_novel(features, run.split.novel)
        return features

    @cached_property
    def runs(self) -> list[Run]:
        runs = []
        for index in range(self.run_count):
            drawn = self.novel_classes, self.validation_classes, self.seed, index if self.generalized else 0
            split = choose_split(self.index, self.split_file, *drawn)
            if split.base.sum() < 2:
                raise InputError(f"The split leaves {int(split.base.sum())} base classes, but training needs two.")
            runs.append(draw_run(self.index, split, index, self.seed, self.by_source, 0.2 if self.generalized else 0))
        return runs

    def rows(self, run: Run, part: str) -> Tensor:
        """The rows of `base`, `validation` or `novel` classes. Seen test rows are in none."""
        if part == "novel":
            return self.index.rows_of(run.split.novel.nonzero()[:, 0])
        return run.train[getattr(run.split, part)[self.index.labels[run.train]]]

    def training_set(self, run: Run) -> FeatureSet:
        return self.features.take(self.rows(run, "base"))

    def split_record(self, run: Run) -> dict[str, Any]:
        names = run.split.names(self.index)
        return {
            "classes": names["base"],
            "validation": names["validation"],
            "run": run.index,
            "seed": self.seed,
            "by_source": self.by_source,
        }

    def provenance(self, run: Run) -> dict[str, Any]:
        """The split and the features that a network of this run is trained on."""
        features = self.features
        return self.split_record(run) | {
            "width": features.width,
            "text_width": None if features.text is None else features.text.shape[2],
            **training_record(features, self.rows(run, "base")),
            "backbone": features.backbone,
            "text_encoder": features.text_encoder,
        }

    def rows_per_epoch(self) -> int:
        return len(self.rows(self.runs[0], "base"))

    def train_dataloader(self) -> Steps:
        """Yield (runs, batches per step, batch) indices into each run's training set. Ranks share out the last axis."""
        trainer: Any = self.trainer
        stage = trainer.lightning_module
        if stage.batch_size < 2 * trainer.world_size:
            raise InputError(
                f"batch_size must be at least 2 per device, not {stage.batch_size} for {trainer.world_size}."
            )
        shape = (max(1, self.rows_per_epoch() // stage.batch_size), stage.batches_per_step, stage.batch_size)

        def shuffled(run: Run) -> Tensor:
            rng = random_stream(self.seed, "batches", run.index, trainer.current_epoch)
            rows, needed = len(self.rows(run, "base")), shape[0] * shape[1] * shape[2]
            return torch.cat([torch.randperm(rows, generator=rng) for _ in range(-(-needed // rows))])[:needed].view(
                shape
            )

        def epoch() -> Iterator[Tensor]:
            batches = torch.stack([shuffled(run) for run in self.stack], 1)
            yield from batches[..., trainer.global_rank :: trainer.world_size]

        return Steps(shape[0], epoch)

    def val_dataloader(self) -> Steps:
        return Steps(int(self.runs[0].split.validation.sum() > 1), lambda: iter(["validation"]))

    def test_dataloader(self) -> Steps:
        """Yield this rank's share of the stage's test jobs, by number. None pads the last step."""
        trainer: Any = self.trainer
        jobs, ranks = trainer.lightning_module.test_jobs(), trainer.world_size
        steps = -(-jobs // ranks)
        shares = [{"job": job if job < jobs else None} for job in range(trainer.global_rank, steps * ranks, ranks)]
        return Steps(steps, lambda: iter(shares))

    def predict_dataloader(self) -> Steps:
        return Steps(1, lambda: iter(["novel"]))
