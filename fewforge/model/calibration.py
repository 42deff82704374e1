"""Fitting a predictor: cross-validation on the examples sets the temperature, the weight of text and the threshold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.features import FeatureSet, Label, caption_mean
from fewforge.methods.base import Method
from fewforge.model.predictor import NAMES_ALONE_SCALE, Predictor, fuse

FOLDS = 5
ROWS_PER_FOLD = 600
# Measured on base classes with `python -m benchmarks.defaults`: the weights of the head, the names and the captions
# where names mean something, and how far above the cosine of strangers the threshold lies.
WEIGHTS_WITH_NAMES = (0.69, 65.0)
CAPTION_WEIGHT = 7.0
THRESHOLD_SHARES = {"facebook/dinov2-small": 0.225, "google/siglip-base-patch16-224": 0.2}
USUAL_THRESHOLD_SHARE = 0.22


@dataclass(frozen=True)
class CrossValidation:
    """How the examples fared when left out. `confusions` holds (true class, answer, count), the commonest first."""

    accuracy: float
    count: int
    confusions: list[tuple[Label, Label, int]]


@dataclass(frozen=True)
class Texts:
    """(C, T) name vectors, where the image-text network's features begin, and whether captions are in its space."""

    names: Tensor
    start: int
    with_captions: bool


@dataclass(frozen=True)
class _HeldOut:
    targets: Tensor  # (N,)
    seen: Tensor  # (N, E)
    text: Tensor  # (2, N, E)
    cosines: Tensor  # (N, E)


def fit_predictor(
    method: Method,
    shots: FeatureSet | None,
    seen: FeatureSet | None,
    classes: Sequence[Label],
    texts: Texts,
    width: int,
    backbone: str,
) -> tuple[Predictor, CrossValidation | None]:
    """`classes` lists those of `seen`, then those of `shots`, then any without examples."""
    if shots is None:
        shots, seen = seen, None
    predictor = _draft(shots, seen, classes, texts, width)
    if shots is None:
        return predictor, None
    parts = [part for part in (seen, shots) if part is not None]
    if len(predictor.means) < 2:
        lone = F.normalize(shots.features, dim=1) @ predictor.means.T
        return replace(predictor, threshold=(2 * lone.min() - 1).clamp(max=0.5)), None

    folds = _folds(parts)
    heads = method.fit_many(
        [(method, shots, seen), *((method, kept[-1], kept[0] if seen else None) for kept, _, _ in folds)]
    )
    columns = []
    for head, (kept, features, targets) in zip(heads[1:], folds, strict=True):
        draft = _draft(kept[-1], kept[0] if seen else None, classes, texts, width)
        text = draft.text_scores(features)[..., : len(draft.means)].transpose(0, 1)
        columns.append((targets, head.scores(features), text, F.normalize(features, dim=1) @ draft.means.T))
    held = None
    if columns:
        targets, scores, text, cosines = map(torch.cat, zip(*columns, strict=True))
        held = _HeldOut(targets, scores, text.transpose(0, 1), cosines)

    has_text = predictor.texts[:, : len(predictor.means)].any(2)
    weights = _weights(_name_trust(predictor, parts), held, has_text)
    share = THRESHOLD_SHARES.get(backbone, USUAL_THRESHOLD_SHARE)
    predictor = replace(predictor, head=heads[0], weights=weights, threshold=_threshold(predictor.means, held, share))
    if held is None:
        return predictor, None
    answers = fuse(held.seen, held.text, has_text, weights).argmax(1)
    wrong = Counter(
        (true, answer) for true, answer in zip(held.targets.tolist(), answers.tolist(), strict=True) if true != answer
    )
    confusions = [(classes[true], classes[answer], count) for (true, answer), count in wrong.most_common()]
    return predictor, CrossValidation(100 * (1 - wrong.total() / len(answers)), len(answers), confusions)


def _draft(
    shots: FeatureSet | None, seen: FeatureSet | None, classes: Sequence[Label], texts: Texts, width: int
) -> Predictor:
    """A predictor with everything that needs no fitting."""
    means, captions, first = [torch.empty(0, width)], torch.zeros_like(texts.names), 0
    for part in filter(None, (seen, shots)):
        means.append(F.normalize(part.class_means(F.normalize(part.features, dim=1)), dim=1))
        if texts.with_captions and part.text is not None:
            captions[first : first + len(part.classes)] = F.normalize(part.class_means(caption_mean(part.text)), dim=1)
        first += len(part.classes)
    order = torch.tensor(sorted(range(len(classes)), key=classes.__getitem__))
    vectors = torch.stack([texts.names, captions])
    return Predictor(
        None, vectors, torch.tensor(texts.start), torch.tensor([1.0, 0, 0]), torch.cat(means), torch.tensor(1.0), order
    )


def _folds(parts: Sequence[FeatureSet]) -> list[tuple[list[FeatureSet], Tensor, Tensor]]:
    """For each fold: the rows kept, and the features and columns of those left out. Sources stay together."""
    each = max(1, ROWS_PER_FOLD // sum(len(part.classes) for part in parts))
    assigned = []
    for part in parts:
        fold_of = torch.full((len(part),), -1)
        for rows in part.rows_by_class:
            sources, positions = part.sources[rows].unique(return_inverse=True)
            if len(sources) > 1:
                stride = max(1, round(len(rows) / (FOLDS * each)))
                fold_of[rows] = torch.where(positions % stride == 0, positions // stride % FOLDS, -1)
        assigned.append(fold_of)
    folds = []
    for fold in range(max(int(fold_of.max()) for fold_of in assigned) + 1):
        out = [fold_of == fold for fold_of in assigned]
        offsets = (0, len(parts[0].classes))
        folds.append(
            (
                [
                    part.take((~mask).nonzero()[:, 0]) if mask.any() else part
                    for part, mask in zip(parts, out, strict=True)
                ],
                torch.cat([part.features[mask] for part, mask in zip(parts, out, strict=True)]),
                torch.cat(
                    [part.labels[mask] + offset for part, mask, offset in zip(parts, out, offsets, strict=False)]
                ),
            )
        )
    return folds


def _name_trust(predictor: Predictor, parts: Sequence[FeatureSet]) -> float:
    """From 0 to 1: how well the names alone tell the examples apart. No example needs to be left out for this."""
    named = predictor.texts[0, : len(predictor.means)].any(1)
    if named.sum() < 2:
        return 0.0
    rows = [torch.cat([own[:FOLDS] for own in part.rows_by_class]) for part in parts]
    features = torch.cat([part.features[own] for part, own in zip(parts, rows, strict=True)])
    targets = torch.cat(
        [part.labels[own] + offset for part, own, offset in zip(parts, rows, (0, len(parts[0].classes)), strict=False)]
    )
    scores = predictor.text_scores(features)[0, named[targets], : len(named)].masked_fill(~named, 0)
    trusts, priors = torch.linspace(0, 1, 11), torch.tensor([4.0, *[0.4] * 9, 3.0])
    losses = [
        F.cross_entropy(
            (NAMES_ALONE_SCALE * trust * scores).masked_fill(~named, -1e9), targets[named[targets]], reduction="sum"
        )
        for trust in trusts
    ]
    return float((priors.log() - torch.stack(losses)).softmax(0) @ trusts)


def _weights(trust: float, held: _HeldOut | None, has_text: Tensor) -> Tensor:
    """The measured defaults, each moved by the factor that best predicts the examples left out."""
    weights = torch.tensor([1 + trust * (WEIGHTS_WITH_NAMES[0] - 1), trust * WEIGHTS_WITH_NAMES[1], CAPTION_WEIGHT])
    if held is None:
        return weights
    if (exact := (weights == 0)).any():
        has_text = has_text & ~exact[1:, None]
    logs = torch.zeros(3, requires_grad=True)
    targets, seen, text = held.targets.clone(), held.seen.clone(), held.text.clone()
    optimizer = torch.optim.LBFGS([logs], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        misfit = F.cross_entropy(fuse(seen, text, has_text, weights * logs.exp()), targets, reduction="sum")
        total = (misfit + (logs / 0.5).square().sum() / 2) / len(targets)
        total.backward()
        return total

    optimizer.step(loss)
    return weights * logs.detach().exp()


def _threshold(means: Tensor, held: _HeldOut | None, share: float) -> Tensor:
    """Between the cosines of known examples and those that they get when their own class is left out."""
    if held is None:
        stranger = (means @ means.T).fill_diagonal_(-1).amax(1).mean()
        return stranger + share * (1 - stranger)
    known = held.cosines.amax(1)
    strangers = held.cosines.scatter(1, held.targets[:, None], -1).amax(1)
    spreads = [values.std(correction=0) + 0.01 for values in (known, strangers)]
    return (known.mean() * spreads[1] + strangers.mean() * spreads[0]) / (spreads[0] + spreads[1])
