"""What looks wrong among labelled files: labels, copies and outliers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fewforge.features import FeatureSet, Label
from fewforge.media.near_copies import hash_distances
from fewforge.methods.auto.defaults import Defaults, defaults_for
from fewforge.methods.auto.space import squared_distances
from fewforge.methods.linkage import joined_groups
from fewforge.methods.look_alikes import LEAST_WIDTH, look_alike_groups
from fewforge.model.plain_space import plain_space
from fewforge.model.wrong_labels import doubt_labels

ROWS_PER_PASS = 512
MOST_REFERENCE_ROWS = 4000
# Distances between features are squared, and their mean over all pairs of files is 1.
# A copy's hash lies at most this share as far from its original's as from most others, so that the pictures of a fixed
# camera are no copies. The hash is blind to colour, so the features must be near too.
COPY_HASH_SHARE, OTHERS_QUANTILE, ROWS_FOR_OTHERS, COPY_DISTANCE = 0.05, 0.75, 256, 0.75
COPY_DISTANCE_WITHOUT_HASH = 0.005
# A file's isolation is its mean distance to so many nearest files, which must be further than is usual in its class.
NEIGHBOURS, LEAST_ROWS_FOR_OUTLIERS, LEAST_ROWS_FOR_CLASS_MEDIAN = 3, 8, 5
MEDIAN_TO_STANDARD_DEVIATION, LEAST_DEVIATION = 1.4826, 0.1


@dataclass(frozen=True)
class Limits:
    """`python -m benchmarks.loop` chooses these.

    Attributes:
        wrong: The least probability of being wrong at which a label is reported.
        isolation: How many standard deviations beyond the usual isolation an outlier lies.
    """

    wrong: float = 0.1
    isolation: float = 3.0


@dataclass(frozen=True)
class Finding:
    """
    Attributes:
        row: Which file it is about.
        suggested: For a wrong label, the likelier one. `probability` is that of the given label being wrong.
        original: For a copy, the row of the earlier file.
    """

    kind: Literal["label", "copy", "outlier"]
    row: int
    digest: str
    label: Label
    suggested: Label | None = None
    probability: float | None = None
    original: int | None = None


@dataclass
class Evidence:
    """For each of N rows: the log odds of a wrong label, the likelier class, the row that it is a copy of or else
    itself, and its isolation in standard deviations."""

    log_odds: Tensor
    likelier: Tensor
    originals: Tensor
    isolation: Tensor


def find_faults(rows: FeatureSet) -> list[Finding]:
    """Likely wrong labels, the likeliest first, then copies, then outliers. The rows must be `anonymous`."""
    return findings_of(rows, gather_evidence(rows, defaults_for(rows.views)), Limits())


def gather_evidence(rows: FeatureSet, defaults: Defaults) -> Evidence:
    points = plain_space(rows, defaults)(rows.features)
    originals = _originals(rows, points)
    groups = _joined(look_alike_groups(rows), originals)
    doubts = doubt_labels(replace(rows, groups=groups.numpy()), groups, originals, defaults)
    return Evidence(doubts.log_odds, doubts.likelier, originals, _isolation(rows, points, groups))


def findings_of(rows: FeatureSet, evidence: Evidence, limits: Limits) -> list[Finding]:
    assert rows.digests is not None
    digests, labels, chances = rows.digests.tolist(), rows.row_labels, evidence.log_odds.sigmoid()
    # No other label would be right for a file that is like no other.
    is_outlier = evidence.isolation > limits.isolation
    is_wrong = (chances >= limits.wrong) & ~is_outlier

    def ranked(values: Tensor, chosen: Tensor) -> list[int]:
        order = values.argsort(descending=True, stable=True)
        return order[chosen[order]].tolist()

    findings = [
        Finding("label", row, digests[row], labels[row], rows.classes[evidence.likelier[row]], float(chances[row]))
        for row in ranked(evidence.log_odds, is_wrong)
    ]
    findings += [
        Finding("copy", row, digests[row], labels[row], original=original)
        for row, original in enumerate(evidence.originals.tolist())
        if original != row
    ]
    return findings + [
        Finding("outlier", row, digests[row], labels[row]) for row in ranked(evidence.isolation, is_outlier)
    ]


def _originals(rows: FeatureSet, points: Tensor) -> Tensor:
    """(N,) the first row that shows the same picture as each row, which may be that row itself."""
    assert rows.digests is not None and rows.hashes is not None
    hashes, hashed = rows.hashes, torch.from_numpy(rows.hashes.any(1))
    _, firsts, inverse = np.unique(rows.digests, return_index=True, return_inverse=True)
    originals, others = torch.from_numpy(firsts[inverse]), hashes[rows.thinned_rows(ROWS_FOR_OTHERS).numpy()]

    def same_hash(part: Tensor, earlier: Tensor) -> Tensor:
        own = hashes[part.numpy()]
        limits = COPY_HASH_SHARE * hash_distances(own, others).quantile(OTHERS_QUANTILE, dim=1, keepdim=True)
        near = hash_distances(own, hashes[earlier.numpy()]) <= limits
        columns = near.any(0)
        near[:, columns] &= squared_distances(points[part], points[earlier[columns]]) < COPY_DISTANCE
        return near

    def same_features(part: Tensor, earlier: Tensor) -> Tensor:
        return squared_distances(points[part], points[earlier]) < COPY_DISTANCE_WITHOUT_HASH

    _link_to_first(originals, hashed.nonzero()[:, 0], same_hash)
    if rows.width >= LEAST_WIDTH:
        _link_to_first(originals, (~hashed).nonzero()[:, 0], same_features)
    return originals


def _link_to_first(originals: Tensor, rows: Tensor, same: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Lower each of these rows' `originals` to the first of them that is the `same`."""
    for start in range(0, len(rows), ROWS_PER_PASS):
        part = rows[start : start + ROWS_PER_PASS]
        for earlier in rows[: start + ROWS_PER_PASS].split(MOST_REFERENCE_ROWS):
            firsts = torch.where(same(part, earlier), earlier, len(originals)).amin(1)
            originals[part] = originals[part].minimum(firsts)


def _joined(groups: Tensor, originals: Tensor) -> Tensor:
    """(N,) groups that also hold each copy with its original, even in another class."""
    pairs = torch.arange(len(groups)).repeat(2)
    return joined_groups(torch.cat([groups, groups[originals]]), pairs)[: len(groups)].unique(return_inverse=True)[1]


def _isolation(rows: FeatureSet, points: Tensor, groups: Tensor) -> Tensor:
    """(N,) how far each row lies from the nearest rows of other groups, whatever their class."""
    reference = rows.thinned_rows(MOST_REFERENCE_ROWS)
    if len(groups[reference].unique()) < LEAST_ROWS_FOR_OUTLIERS:
        return torch.zeros(len(rows))
    known, nearest, beside = points[reference], [], []
    for part, own in zip(points.split(ROWS_PER_PASS), groups.split(ROWS_PER_PASS), strict=True):
        distances = squared_distances(part, known).masked_fill(own[:, None] == groups[reference], torch.inf)
        nearest.append(distances.topk(NEIGHBOURS, largest=False).values.mean(1))
        beside.append(rows.labels[reference[distances.argmin(1)]])
    logs = torch.cat(nearest).clamp(min=torch.finfo().eps).log()
    # In a smaller class, every file would be far from its third neighbour.
    group_counts = torch.stack([rows.labels, groups]).unique(dim=1)[0].bincount()
    if not (judged := group_counts[rows.labels] >= LEAST_ROWS_FOR_CLASS_MEDIAN).any():
        return torch.zeros(len(rows))
    medians = torch.stack([logs[own].median() for own in rows.rows_by_class])
    usual = medians[rows.labels]
    deviation = (MEDIAN_TO_STANDARD_DEVIATION * (logs - usual)[judged].abs().median()).clamp(min=LEAST_DEVIATION)
    # A file that is odd in a tight class may be ordinary in the class that it lies beside, or in the whole folder.
    beside_judged = torch.where(group_counts >= LEAST_ROWS_FOR_CLASS_MEDIAN, medians, -torch.inf)[torch.cat(beside)]
    return judged * (logs - usual.maximum(beside_judged).maximum(logs.median())) / deviation
