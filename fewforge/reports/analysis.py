"""The numbers behind the image paper's Figures 3 and 5 to 10."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.evaluation.episodes import EpisodeSampler
from fewforge.features import FeatureSet
from fewforge.media.folders import Item
from fewforge.methods.base import Task
from fewforge.methods.prototypes import Prototypes

SHIFT_EPISODES = 100
RETRIEVED = 5
POINTS_PER_CLASS = 30


def analyse(
    pool: FeatureSet, multimodal: Prototypes, seed: int, by_source: bool, items: Sequence[Item] | None
) -> dict[str, Any]:
    """`pool` holds the novel rows, and `items` their files if those are at hand."""
    blended, ways = multimodal.row_vectors(pool), [way for way in (5, 10, 20, 50) if way <= len(pool.classes)]
    analysis: dict[str, Any] = {"gain_by_shift": _gain_by_shift(pool, blended, seed, by_source), "tsne": {}}
    for way in ways:
        episode = EpisodeSampler(pool, Task(way, 1, episodes=1, seed=seed), by_source)[0]
        shots, queries, targets = episode.support.flatten(), episode.queries[0], episode.targets[0]
        shown = torch.cat([(targets == label).nonzero()[:POINTS_PER_CLASS, 0] for label in range(way)])
        points = _tsne(torch.cat([pool.features[shots], blended[shots]]), pool.features[queries[shown]], seed)
        analysis["tsne"][str(way)] = {"points": points, "classes": targets[shown].tolist()}
        if way == 5 and items and pool.text is not None:
            generated = multimodal.generator.embed(pool.text[shots, :1])
            vectors = {"image-only": pool.features[shots], "multimodal": blended[shots], "generated": generated}
            nearest = {
                name: (own @ F.normalize(pool.features[queries]).T).topk(RETRIEVED).indices
                for name, own in vectors.items()
            }
            analysis["retrieval"] = [
                {
                    "shot": _picture(items, row) | {"caption": next(iter(items[row].captions), "")},
                    **{
                        name: [_picture(items, found) for found in queries[ranked[label]].tolist()]
                        for name, ranked in nearest.items()
                    },
                }
                for label, row in enumerate(shots.tolist())
            ]
    return analysis


def _gain_by_shift(pool: FeatureSet, blended: Tensor, seed: int, by_source: bool) -> list[float]:
    """The mean top-5 gain of the class whose prototype moved most, second most, and so on."""
    way = len(pool.classes)
    gains, sampler = [], EpisodeSampler(pool, Task(way, 1, episodes=SHIFT_EPISODES, seed=seed), by_source)
    for batch in range(len(sampler)):
        episodes = sampler[batch]
        shots, queries = episodes.support[..., 0], pool.features[episodes.queries]
        before, after = (F.normalize(vectors[shots], dim=2) for vectors in (pool.features, blended))
        hits = [(episodes.ranks(prototypes @ queries.mT) <= 5).float() for prototypes in (before, after)]
        members = F.one_hot(episodes.targets, way) * torch.as_tensor(episodes.real)[..., None]
        by_class = ((hits[1] - hits[0])[..., None] * members).sum(1) / members.sum(1).clamp(min=1)
        gains.append(by_class.gather(1, (before * after).sum(2).argsort(1)))
    return (100 * torch.cat(gains).mean(0)).double().round(decimals=2).tolist()


def _tsne(prototypes: Tensor, images: Tensor, seed: int) -> list[list[float]]:
    """The prototypes' coordinates, then the images'.

    Within one t-SNE a class's two prototypes would sit on top of each other, as each is the other's nearest neighbour.
    So each goes to the weighted mean of the images nearest to it.
    """
    from sklearn.manifold import TSNE

    images = F.normalize(images, dim=1)
    tsne = TSNE(perplexity=min(30, len(images) // 4), max_iter=500, random_state=seed)
    points = torch.from_numpy(tsne.fit_transform(images.numpy())).float()
    nearness, nearest = (F.normalize(prototypes, dim=1) @ images.T).topk(5)
    placed = ((30 * nearness).softmax(1)[..., None] * points[nearest]).sum(1)
    return torch.cat([placed, points]).double().round(decimals=2).tolist()


def _picture(items: Sequence[Item], row: int) -> dict[str, Any]:
    """`row` counts the novel rows, and `id` names the file within the data set."""
    return {"row": row, "id": items[row].id, "label": items[row].label}
