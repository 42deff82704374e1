"""Which examples show the same thing. Held out one by one, they would make any model look better than it is."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, widths_of
from fewforge.media.near_copies import hash_distances
from fewforge.methods.linkage import average_linkage, joined_groups
from fewforge.methods.products import look_up

# Look-alikes lie at most this share as far from each other as from the nearer examples of other classes. So the
# sameness of a fixed camera or of aligned scans, which all classes share, does not count.
SHARE_OF_OTHER_CLASSES = 0.5
NEARER_QUANTILE = 0.25
# A class may just be easy, so features must also lie much closer than they usually do within a class,
SHARE_OF_OWN_CLASS = 0.2
USUAL_QUANTILE = 0.75
# or, in the view that best tells one scene from another, as close as two shots of a hand-held burst.
SCENE_VIEW, SAME_SCENE = "dinov2 inner", 0.045
# Among few numbers, close pairs arise by chance.
LEAST_WIDTH = 16
ROWS_FOR_REFERENCE = 256
ROWS_PER_BLOCK = 2048
ROWS_PER_CLASS_FOR_USUAL = 16
# One odd pair must not keep two bursts apart, so a distance counts as at most this many times the limit.
LARGEST_RATIO = 1.5
TINY = 1e-6

Measure = Callable[[Tensor, Tensor], Tensor]
"""From (..., A) and (..., B) rows to their (..., A, B) distances."""


def look_alike_groups(rows: FeatureSet) -> Tensor:
    """(N,) group numbers from 0. They join the groups that the rows came with and the look-alikes of each class."""
    groups = LookAlikes(rows).groups(torch.arange(len(rows))[None], rows.labels, rows.group_numbers[None])
    return groups[0].unique(return_inverse=True)[1]


class LookAlikes:
    """Finds them within each of E episodes from `pool`. If `tabled`, all pairs of its rows are measured at once."""

    def __init__(self, pool: FeatureSet, tabled: bool = False) -> None:
        names, every = [view.name for view in pool.views], torch.arange(len(pool))
        features = dict(zip(names, pool.features.split(widths_of(pool.views), 1), strict=True)).get(
            SCENE_VIEW, pool.features
        )

        def prepared(measure: Measure) -> Measure:
            return partial(look_up, measure(every, every)) if tabled else measure

        self.pool, self.least_reach = pool, SAME_SCENE if SCENE_VIEW in names else 0.0
        self.by_hash = None if pool.hashes is None else prepared(partial(_hash_distances, pool.hashes))
        self.by_features = None if features.shape[1] < LEAST_WIDTH else prepared(partial(_unit_distances, features))

    def given(self, rows: Tensor) -> Tensor:
        """(E, S) rows to the groups that they came with, numbered from 0 in each episode."""
        numbers, order = self.pool.group_numbers[rows].sort(1)
        return torch.empty_like(rows).scatter_(1, order, (numbers.diff(prepend=numbers[:, :1]) > 0).cumsum(1))

    def groups(self, rows: Tensor, labels: Tensor, given: Tensor) -> Tensor:
        """(E, S) numbers for (E, S) rows with (S,) labels, which join their (E, S) given groups and look-alikes."""
        if not (stacks := self._stacks(rows, labels)):
            return given
        measures = self._measures(rows, stacks)
        layout = FeatureSet(torch.empty(len(labels), 0), labels, list(range(int(labels.max()) + 1)))
        reference, clusters = layout.thinned_rows(ROWS_FOR_REFERENCE), np.tile(np.arange(len(labels)), (len(rows), 1))
        for blocks in stacks:
            own, size = rows[:, blocks], blocks.shape[1]
            relative, apart = torch.full((*own.shape, size), LARGEST_RATIO), ~torch.eye(size, dtype=torch.bool)
            for measure, reach in measures:
                within, limits = measure(own, own), reach[:, None, None].expand(own.shape)
                if not ((within < LARGEST_RATIO * limits[..., None].clamp(min=TINY)) & apart).any():
                    continue
                others = labels[blocks[:, :1]] != labels[reference]
                if others.any():
                    across = measure(own.flatten(1), rows[:, reference]).unflatten(1, blocks.shape)
                    limits = limits.minimum(SHARE_OF_OTHER_CLASSES * _nearer(across, others))
                relative = relative.minimum(within / (limits[..., None] * limits[..., None, :]).sqrt().clamp(min=TINY))
            # Average linkage, as a chain of chance likenesses would otherwise swallow a large class.
            for episode, index in ((relative <= 1) & apart).flatten(2).any(2).nonzero().tolist():
                block = blocks.numpy()[index]
                clusters[episode, block] = block[average_linkage(relative.numpy()[episode, index], 1)]
        return joined_groups(given, torch.from_numpy(clusters))

    def _stacks(self, rows: Tensor, labels: Tensor) -> list[Tensor]:
        """(B, K) stacks of the positions to compare: a class, or a part of a huge one, cut along one direction."""
        by_size: dict[int, list[Tensor]] = {}
        for own in labels.argsort(stable=True).split(labels.bincount().tolist()):
            if len(own) > ROWS_PER_BLOCK:  # Only whole sets of examples are so large, and they come one at a time.
                own = own[self.pool.features[:, 0][rows[0, own]].argsort(stable=True)]
            for block in own.split(ROWS_PER_BLOCK):
                by_size.setdefault(len(block), []).append(block)
        by_size.pop(1, None)
        return [part for size, own in by_size.items() for part in torch.stack(own).split(ROWS_PER_BLOCK // size)]

    def _measures(self, rows: Tensor, stacks: list[Tensor]) -> list[tuple[Measure, Tensor]]:
        """Each measure, with the (E,) largest distance of look-alikes."""
        measures = [(self.by_hash, torch.full((len(rows),), SHARE_OF_OTHER_CLASSES))] if self.by_hash else []
        if self.by_features:
            usual = []
            for blocks in stacks:
                sample = rows[:, blocks[:, :: -(-blocks.shape[1] // ROWS_PER_CLASS_FOR_USUAL)]]
                first, second = torch.triu_indices(sample.shape[2], sample.shape[2], 1)
                usual.append(self.by_features(sample, sample)[..., first, second].flatten(1))
            reach = SHARE_OF_OWN_CLASS * torch.cat(usual, 1).quantile(USUAL_QUANTILE, dim=1)
            measures.append((self.by_features, reach.clamp(min=self.least_reach)))
        return measures


def balanced_weights(labels: Tensor, groups: Tensor, tested: Tensor) -> Tensor:
    """(..., N) how much each `tested` row with (N,) labels counts: a group as one example, and every class alike."""
    episodes = torch.arange(groups.shape[:-1].numel()).view(*groups.shape[:-1], 1)
    keys = (episodes * len(labels) + labels) * len(labels) + groups
    _, pairs, sizes = keys.unique(return_inverse=True, return_counts=True)
    weights = tested / sizes[pairs]
    classes = len(labels.bincount())
    class_totals = weights.new_zeros(*groups.shape[:-1], classes).index_add_(-1, labels, weights)
    usual_total = class_totals.sum(-1, keepdim=True) / (class_totals > 0).sum(-1, keepdim=True).clamp(min=1)
    return weights * usual_total / class_totals.clamp(min=TINY)[..., labels]


def _nearer(distances: Tensor, others: Tensor) -> Tensor:
    """(E, B, K) the `NEARER_QUANTILE` of (E, B, K, R) distances, among the (B, R) columns of other classes."""
    # NumPy sorts short rows many times as fast as torch.
    ordered = torch.from_numpy(np.sort(distances.masked_fill(~others[:, None], torch.inf).numpy()))
    place = (NEARER_QUANTILE * (others.sum(1) - 1))[:, None, None].expand(*ordered.shape[:3], 1)
    below, above = (ordered.gather(3, index.long()) for index in (place.floor(), place.ceil()))
    return below.lerp(above, place.frac())[..., 0]


def _hash_distances(hashes: np.ndarray, left: Tensor, right: Tensor) -> Tensor:
    pairs = zip(*(side.reshape(-1, side.shape[-1]).numpy() for side in (left, right)), strict=True)
    return torch.stack([hash_distances(hashes[a], hashes[b]) for a, b in pairs]).view(*left.shape, -1)


def _unit_distances(features: Tensor, left: Tensor, right: Tensor) -> Tensor:
    a, b = (F.normalize(features[side], dim=-1) for side in (left, right))
    return (2 - 2 * (fast_linear(a, b) if b.ndim == 2 else a @ b.mT)).clamp_(min=0)
