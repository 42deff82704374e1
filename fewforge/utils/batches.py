"""Rows of named tensors, and seeded batches of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from fewforge.errors import InputError
from fewforge.utils.seeding import random_stream

Batch = dict[str, Tensor]

ROWS_PER_PASS = 1024


class Rows(Dataset[Batch]):
    """Columns of N values each. One index gives a row, and a tensor of indices gives a whole batch at once."""

    def __init__(self, columns: Mapping[str, Tensor | None], device: torch.device | None = None) -> None:
        self.columns = {name: column.to(device) for name, column in columns.items() if column is not None}

    def __len__(self) -> int:
        return len(self.columns["labels"])

    def __getitem__(self, rows: int | Tensor) -> Batch:
        rows = torch.as_tensor(rows, device=self.columns["labels"].device)
        # index_select is several times faster than indexing with a tensor.
        return {
            name: column.index_select(0, rows.flatten()).view(rows.shape + column.shape[1:])
            for name, column in self.columns.items()
        }


def epoch_batches(rows: int, steps: int, batch_size: int, seed: int, epoch: int) -> Tensor:
    """(steps, batch_size) indices below `rows`: one shuffle of them after another, for as long as it takes."""
    rng, needed = random_stream(seed, "batches", epoch), steps * batch_size
    shuffles = torch.rand(-(-needed // rows), rows, generator=rng, dtype=torch.float64).argsort()
    return shuffles.flatten()[:needed].view(steps, batch_size)


def whole_data_set(loader: Any, names: Sequence[str]) -> Batch:
    """These tensors of every row behind a loader, on the CPU, also those that it drops or leaves to other ranks."""
    dataset = getattr(loader, "dataset", None)
    if isinstance(dataset, Rows):
        loader = [dataset.columns]
    elif (
        isinstance(loader, DataLoader) and loader.batch_sampler is not None and not isinstance(dataset, IterableDataset)
    ):
        loader = DataLoader(loader.dataset, ROWS_PER_PASS, num_workers=loader.num_workers, collate_fn=loader.collate_fn)
    columns: dict[str, list[Tensor]] = {name: [] for name in names}
    for batch in loader:
        if not isinstance(batch, Mapping) or columns.keys() - batch.keys():
            raise InputError(f"A batch must be a dict with the tensors {', '.join(names)}. Correct the data set.")
        for name, parts in columns.items():
            parts.append(batch[name].cpu().float() if batch[name].is_floating_point() else batch[name].cpu())
    return {name: parts[0] if len(parts) == 1 else torch.cat(parts) for name, parts in columns.items()}


def captions_of(batch: Batch) -> Tensor:
    """(B, K, T) caption vectors, also where the batch's `text` is (B, T)."""
    return batch["text"][:, None] if batch["text"].ndim == 2 else batch["text"]


def random_captions(batch: Batch, count: int) -> Tensor:
    """(B, count, T) of each image's captions, drawn with replacement. Zeros stand for no caption."""
    text = captions_of(batch)
    picks = torch.multinomial(text.norm(dim=2).sign().float(), count, replacement=True)
    return text[torch.arange(len(text), device=text.device)[:, None], picks]


def groups_of(batch: Batch) -> Tensor:
    """(B,) the batch's `groups`, or -1 if it has none."""
    return batch["groups"] if "groups" in batch else torch.full_like(batch["labels"], -1)


class Classmates:
    """Draws, for a row, another of the (N, D) rows that have its label, if there is one."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.features, self.counts = features[labels.argsort(stable=True)], torch.bincount(labels)
        self.starts = self.counts.cumsum(0) - self.counts

    def __call__(self, features: Tensor, labels: Tensor) -> Tensor:
        """(B, D) for (B, D) rows with (B,) labels."""
        counts, starts = self.counts[labels], self.starts[labels]
        # One of all but the class's last row, which stands in whenever a row draws itself.
        drawn = self.features[starts + (torch.rand(labels.shape[-1], device=labels.device) * (counts - 1)).long()]
        return torch.where((drawn == features).all(-1, keepdim=True), self.features[starts + counts - 1], drawn)
