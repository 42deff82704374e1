"""What both DataModules share: features, the runs that divide them, and batches of named tensors."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from datamodules.datasets import DataSet, Listing, read_data
from datamodules.loaders import Shuffle, device_of, held_out_loader, training_loader
from fewforge.errors import InputError
from fewforge.evaluation.leaks import check_novel
from fewforge.evaluation.runs import TEST_SHARE, Run, draw_run, training_record
from fewforge.evaluation.splits import PARTS, choose_split
from fewforge.features import FeatureSet
from fewforge.utils.batches import Batch, Rows
from fewforge.utils.devices import best_device
from fewforge.utils.files import bytes_digest, digest
from fewforge.utils.seeding import derive_seed
from fewforge.utils.sharing import without_paths

BATCH_SIZE = 64
HELD_OUT_BATCH_SIZE = 256


class FewShotData(LightningDataModule):
    """A data set, divided once for each run.

    Training batches hold rows of base classes, validation batches those of validation classes, and test and
    prediction batches those of novel classes. Their `labels` count the classes in that order.

    Attributes:
        selected: The indices of the runs that the loaders serve. Several make a stack, with (R, B, ...) batches.
    """

    generalized: bool
    default_backbone: str

    def __init__(
        self,
        path: str,
        backbone: str | dict[str, Any] | None = None,
        layout: str | dict[str, Any] | DataSet | None = None,
        split: str | None = None,
        novel_classes: int | None = None,
        validation_classes: int = 0,
        runs: int = 1,
        seed: int = 0,
        split_by: Literal["clip", "source"] = "source",
        batch_size: int | None = None,
    ) -> None:
        """
        Args:
            path: A data set's folder, or a feature file.
            backbone: The network that turns files into features. A feature file needs none.
            layout: How the data set is laid out: a built-in name, or your own class. By default, its files tell.
            split: A file that lists the base, validation and novel classes.
            novel_classes: How many novel classes to draw if the data names none. By default, half.
            validation_classes: How many base classes every trained network leaves out.
            runs: How often to repeat the experiment.
            split_by: `source` keeps the clips of one video, or the files of one group, on one side. `clip`, the video
                paper's way, lets them leak.
            batch_size: Rows per batch, over all devices. By default 64, and on the command line the module's own.
        """
        super().__init__()
        if runs < 1 or validation_classes < 0:
            raise InputError("runs must be at least 1, and validation_classes at least 0.")
        self.path, self.layout, self.seed = Path(path).expanduser(), layout, seed
        self.backbone = backbone or self.default_backbone
        self.split_file = Path(split).expanduser() if split else None
        self.novel_classes, self.validation_classes, self.run_count = novel_classes, validation_classes, runs
        self.by_source, self.batch_size = split_by == "source", BATCH_SIZE if batch_size is None else batch_size
        self.selected = [0]
        self.extraction: tuple[torch.device, str | None] | None = None

    def setup(self, stage: str) -> None:
        """Files are encoded here, once, shared out over the ranks, on their devices and in the Trainer's precision."""
        if self.trainer:
            self.extraction = self.trainer.strategy.root_device, self.trainer.precision

    def train_dataloader(self) -> DataLoader[Batch]:
        runs, columns, first_label = [self.runs[index] for index in self.selected], [], 0
        for run in runs:  # The runs of a stack have no label in common.
            columns.append(own := self.columns(run, "base"))
            own["labels"], first_label = own["labels"] + first_label, first_label + len(self.index.classes)
        joined = columns[0] if len(runs) == 1 else {key: torch.cat([own[key] for own in columns]) for key in columns[0]}
        joined.pop("groups", None)
        shuffles = [Shuffle(len(self.rows(run, "base")), derive_seed(self.seed, run.index)) for run in runs]
        steps = max(1, self.rows_per_epoch() // max(1, self.batch_size))
        return training_loader(Rows(joined, device_of(self.trainer)), shuffles, steps, self.batch_size, self.trainer)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self._held_out("validation") if self.validates else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._held_out("novel")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self._held_out("novel")

    def columns(self, run: Run, part: str) -> Batch:
        """The named tensors of all rows of `base`, `validation` or `novel` classes."""
        rows = self.rows(run, part)
        classes = torch.cat([getattr(run.split, each).nonzero()[:, 0] for each in PARTS])
        labels = torch.zeros(len(self.index.classes), dtype=torch.long).index_put(
            (classes,), torch.arange(len(classes))
        )
        groups = {"groups": self.index.sources[rows]} if self.by_source and self.index.groups is not None else {}
        return self.inputs(rows) | {"labels": labels[self.index.labels[rows]]} | groups

    def inputs(self, rows: Tensor) -> Batch:
        return {"features": self.features.features[rows]}

    def sizes(self, run: Run) -> dict[str, Any]:
        """The arguments of a module that this run's training rows decide."""
        features, names = self.features, run.split.names(self.index)["base"]
        signed = bool((features.features.amin(1)[self.rows(run, "base")] < 0).any())
        return {"width": features.width, "signed": signed, "classes": len(names), "class_names": names}

    def read(self) -> Listing | FeatureSet:
        source = read_data(self.path, self.layout)
        has_inner_views = isinstance(source, FeatureSet) and any(view.part != "output" for view in source.views)
        return source.outputs() if has_inner_views else source  # type: ignore[union-attr]

    def encode(self, listing: Listing) -> FeatureSet:
        from fewforge.backbones import Backbone
        from fewforge.backbones.ranks import extract_shared, placed

        # The papers' methods are defined on a network's output.
        backbone = Backbone(self.backbone_name, inner_layers=False)
        return extract_shared(placed(backbone, *self.extraction or (best_device(), None)), listing.items)

    @cached_property
    def backbone_name(self) -> str:
        from fewforge.backbones.own import backbone_name

        return backbone_name(self.backbone)

    @cached_property
    def source(self) -> Listing | FeatureSet:
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Give a data set's folder or a feature file with --data.")
        return self.read()

    @cached_property
    def index(self) -> FeatureSet:
        """The labels, sources and novel classes, known before any file is encoded."""
        return self.source if isinstance(self.source, FeatureSet) else self.source.index()

    @cached_property
    def features(self) -> FeatureSet:
        if isinstance(self.source, FeatureSet):
            return self.source
        features = self.source.encoded(self.encode(self.source))
        for run in self.runs:  # They were drawn before the encoder was opened, or even trained.
            check_novel(features, run.split.novel)
        return features

    @cached_property
    def runs(self) -> list[Run]:
        runs, test_share = [], TEST_SHARE if self.generalized else 0
        for index in range(self.run_count):
            drawn = self.novel_classes, self.validation_classes, self.seed, index if self.generalized else 0
            split = choose_split(self.index, self.split_file, *drawn)
            if split.base.sum() < 2:
                raise InputError(
                    f"The split leaves {int(split.base.sum())} base classes, but training needs two. "
                    "Add classes, or make fewer of them novel or validation classes."
                )
            runs.append(draw_run(self.index, split, index, self.seed, self.by_source, test_share))
        return runs

    @property
    def validates(self) -> bool:
        return bool(self.runs[0].split.validation.sum() > 1)

    def rows(self, run: Run, part: str) -> Tensor:
        """The rows of `base`, `validation` or `novel` classes. Seen test rows are in none."""
        return run.pool() if part == "novel" else run.train[getattr(run.split, part)[self.index.labels[run.train]]]

    def rows_per_epoch(self) -> int:
        return len(self.rows(self.runs[0], "base"))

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
            **({} if isinstance(self.source, FeatureSet) else {"encoding": self._encoding_key(self.source, run)}),
            "text_encoder": features.text_encoder,
        }

    def _encoding_key(self, listing: Listing, run: Run) -> str:
        """All besides their files that the training rows' features and captions depend on, up to rounding."""
        rows = self.rows(run, "base")
        items = [listing.items[row] for row in rows.tolist()]
        networks = without_paths([self.features.recipe, self.features.text_encoder])
        stored_text = None if listing.text is None else bytes_digest(listing.text[rows].numpy().tobytes())
        return digest(networks, [(item.label, item.box, item.captions) for item in items], stored_text)

    def _held_out(self, part: str) -> DataLoader[Batch]:
        rows = Rows(self.columns(self.runs[self.selected[0]], part), device_of(self.trainer))
        return held_out_loader(rows, self.batch_size if "images" in rows.columns else HELD_OUT_BATCH_SIZE, self.trainer)
