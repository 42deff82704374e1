"""Measures, on base birds and flowers only, the defaults that `teach` uses when its examples are too few to tell."""

from dataclasses import replace
from itertools import product

import torch
from torch.nn import functional as F

from benchmarks.photos import draw_folder, flower_names_argument, named_items
from fewforge.backbones import Backbone
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import extract_items
from fewforge.backbones.text import encode_captions
from fewforge.features import FeatureSet
from fewforge.methods.auto import Auto
from fewforge.methods.experts import EXPERTS
from fewforge.methods.weighting import Episode, class_terms, fit_weights


def folders(rows: FeatureSet, shots=(1, 2, 5)):
    for way, shot in product((5, 10, 25), shots):
        for seed in range(100 // way):
            support, queries = draw_folder(rows, way, shot, seed)
            taught = rows.take(support)
            targets = torch.searchsorted(rows.labels[support].unique(), rows.labels[queries])
            yield taught, rows.features[queries], targets, support


def head_scores(taught, queries, weights=None):
    method = Auto()
    method.weights = method.weights if weights is None else weights
    return method.fit(taught).scores(queries)


def plain_fit(columns_and_targets):
    """The weights of score columns that best predict the targets."""
    episodes = [
        Episode(torch.stack(scores, 2), torch.ones(scores[0].shape[1], 1), targets, 0)
        for scores, targets in columns_and_targets
    ]
    count = episodes[0].scores.shape[2]
    return (
        fit_weights(episodes, torch.zeros(1, count), torch.ones(count, dtype=torch.bool), pull=1e-4)[0]
        .round(decimals=2)
        .tolist()
    )


def threshold_share(rows: FeatureSet) -> float:
    """Where one-shot answers for known and for unknown classes are equally often wrong about "none of these"."""
    known, unknown = [], []
    for taught, queries, _, support in folders(rows, shots=(1,)):
        means = F.normalize(taught.features, dim=1)
        stranger = (means @ means.T).fill_diagonal_(-1).amax(1).mean()
        others = rows.features[~torch.isin(rows.labels, rows.labels[support])][:: len(rows) // len(queries)]
        for shares, features in ((known, queries), (unknown, others)):
            shares.append(((F.normalize(features, dim=1) @ means.T).amax(1) - stranger) / (1 - stranger))
    return equal_errors(torch.cat(known), torch.cat(unknown))


def equal_errors(known, unknown) -> float:
    return round(
        min(
            torch.linspace(0, 0.6, 121).tolist(),
            key=lambda line: abs((known < line).float().mean() - (unknown >= line).float().mean()),
        ),
        3,
    )


def main() -> None:
    flower_names, backbone = flower_names_argument(__doc__), Backbone()
    reader, start = backbone.text_reader, backbone.widths[0]
    episodes, alone, with_names, with_captions, shares, name_scores = [], [], [], [], {}, ([], [])
    for dataset, each in (("birds", 14), ("flowers", 12)):
        items = named_items(dataset, "base", each, flower_names)
        pair = extract_items(backbone, items)
        views = {backbone.name: pair} | {
            encoder.name: replace(pair, features=part, blocks=())
            for encoder, part in zip(backbone.encoders, pair.features.split(backbone.widths, 1), strict=True)
        }
        for name, rows in views.items():
            shares.setdefault(name, []).append(threshold_share(rows))
            for taught, queries, targets, _ in folders(rows):
                units = [
                    F.one_hot(torch.tensor(position), 2 * len(EXPERTS)).view(2, -1).float()
                    for position in range(len(EXPERTS))
                ]
                episodes.append(
                    Episode(
                        torch.stack([head_scores(taught, queries, unit) for unit in units], 2),
                        class_terms(taught.counts),
                        targets,
                        0,
                    )
                )
        names = name_vectors(reader, pair.classes, {}, ())
        cosines = pair.features[:, start:] @ names.T
        name_scores[0].append(cosines.gather(1, pair.labels[:, None])[:, 0])
        name_scores[1].append(cosines.scatter(1, pair.labels[:, None], -1)[:, :10].amax(1))
        for number, (taught, queries, targets, support) in enumerate(folders(pair, shots=(1,))):
            seen, named = head_scores(taught, queries), queries[:, start:] @ names[pair.labels[support].unique()].T
            alone.append(([named], targets))
            with_names.append(([seen, named], targets))
            if number % 3 == 0:
                captions = encode_captions(reader.name, [items[row].captions for row in support], reader.revision)[:, 0]
                with_captions.append(([seen, queries[:, start:] @ taught.class_means(captions).T], targets))
    print(
        "USUAL_WEIGHTS",
        fit_weights(episodes, torch.zeros(2, len(EXPERTS)), torch.tensor([True, False, False, True, False]))
        .round(decimals=1)
        .tolist(),
    )
    print("NAMES_ALONE_SCALE", plain_fit(alone), "NAMES_ALONE_THRESHOLD", equal_errors(*map(torch.cat, name_scores)))
    print("WEIGHTS_WITH_NAMES", plain_fit(with_names), "head and CAPTION_WEIGHT", plain_fit(with_captions))
    print("THRESHOLD_SHARES, for birds and for flowers", shares)


if __name__ == "__main__":
    main()
