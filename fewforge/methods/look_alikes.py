"""Which examples show the same thing. Held out one by one, they would make any model look better than it is."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, widths_of
from fewforge.media.near_copies import hash_distances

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


def look_alike_groups(rows: FeatureSet) -> Tensor:
    """(N,) group numbers from 0. They join the groups that the rows came with and the look-alikes of each class."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import squareform

    given, blocks = rows.group_numbers, _blocks(rows)
    if not blocks:
        return given
    measures = _measures(rows, blocks)
    reference = rows.thinned_rows(ROWS_FOR_REFERENCE)
    clusters = torch.arange(len(rows))
    for block in blocks:
        others = reference[rows.labels[reference] != rows.labels[block[0]]]
        relative = torch.full((len(block), len(block)), LARGEST_RATIO)
        for distances, reach in measures:
            limits = torch.full((len(block),), reach)
            if len(others):
                nearer = distances(block, others).quantile(NEARER_QUANTILE, dim=1)
                limits = limits.minimum(SHARE_OF_OTHER_CLASSES * nearer)
            relative = relative.minimum(distances(block, block) / (limits[:, None] * limits).sqrt().clamp(min=TINY))
        # Average linkage, as a chain of chance likenesses would otherwise swallow a large class.
        numbers = fcluster(linkage(squareform(relative.double().numpy(), checks=False), "average"), 1, "distance")
        _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
        clusters[block] = block[firsts[inverse]]
    links = coo_matrix((np.ones(len(rows)), (given.numpy(), given[clusters].numpy())), (len(rows), len(rows)))
    return torch.from_numpy(connected_components(links, directed=False)[1])[given].unique(return_inverse=True)[1]


def balanced_weights(labels: Tensor, groups: Tensor, tested: Tensor) -> Tensor:
    """(N,) how much each `tested` row counts: a group as one example, and every class alike."""
    _, pairs, sizes = (labels * len(labels) + groups).unique(return_inverse=True, return_counts=True)
    weights = tested / sizes[pairs]
    class_totals = torch.bincount(labels, weights)
    usual_total = class_totals.sum() / (class_totals > 0).sum().clamp(min=1)
    return (weights * usual_total / class_totals.clamp(min=TINY)[labels]).float()


def _blocks(rows: FeatureSet) -> list[Tensor]:
    """The rows that are compared with each other: a class, or a part of a huge one, cut along one direction."""
    blocks = []
    for own in rows.rows_by_class:
        if len(own) > ROWS_PER_BLOCK:
            own = own[rows.features[:, 0][own].argsort(stable=True)]
        blocks += [block for block in own.split(ROWS_PER_BLOCK) if len(block) > 1]
    return blocks


def _measures(rows: FeatureSet, blocks: list[Tensor]) -> list[tuple[Callable[[Tensor, Tensor], Tensor], float]]:
    """Each measure of distance between two lists of rows, with the largest distance of look-alikes."""
    measures: list[tuple[Callable[[Tensor, Tensor], Tensor], float]] = []
    if (hashes := rows.hashes) is not None:
        measures.append((lambda a, b: hash_distances(hashes[a.numpy()], hashes[b.numpy()]), SHARE_OF_OTHER_CLASSES))
    views = dict(zip((view.name for view in rows.views), rows.features.split(widths_of(rows.views), 1), strict=True))
    features = views.get(SCENE_VIEW, rows.features)
    if features.shape[1] >= LEAST_WIDTH:

        def distances(a: Tensor, b: Tensor) -> Tensor:
            return (2 - 2 * F.normalize(features[a], dim=1) @ F.normalize(features[b], dim=1).T).clamp(min=0)

        samples = (block[:: -(-len(block) // ROWS_PER_CLASS_FOR_USUAL)] for block in blocks)
        usual = torch.cat([F.pdist(F.normalize(features[sample], dim=1)).square() for sample in samples])
        reach = SHARE_OF_OWN_CLASS * float(usual.quantile(USUAL_QUANTILE))
        measures.append((distances, max(reach, SAME_SCENE) if SCENE_VIEW in views else reach))
    return measures
