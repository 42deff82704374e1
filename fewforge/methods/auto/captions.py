"""Captions generate a feature, as in the image paper, and each example moves toward its own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.fast.linear import fast_linear
from fewforge.features import FeatureSet, caption_mean, text_view
from fewforge.methods.auto.space import Space

Generate = Callable[[Tensor], Tensor]
"""From (N, K, T) captions to (N, D) centred features, or zeros for a row without captions."""

TEXT_RIDGE = 0.1
# Set by judgement, and tried only on synthetic features.
SHARED_VIEW_WEIGHT = 0.5


def ridge_generator(base: FeatureSet, centre: Tensor) -> Generate | None:
    """A ridge regression from the captions of base rows to their features less `centre`, if any have captions."""
    if base.text is None or not (captioned := base.text.flatten(1).any(1)).any():
        return None
    text = caption_mean(base.text)[captioned]
    mean = text.mean(0)
    text = (text - mean).T.contiguous()
    gram = fast_linear(text, text)
    gram.diagonal().add_(TEXT_RIDGE * gram.diagonal().mean() + 1e-8)
    weights = torch.linalg.solve(gram, text @ (base.features[captioned] - centre)).T.contiguous()
    return lambda text: fast_linear(caption_mean(text) - mean, weights) * text.flatten(1).any(1, keepdim=True)


def reads_captions(rows: FeatureSet) -> bool:
    """Whether the rows have captions that their backbone itself read."""
    encoder = found[1].text_encoder if (found := text_view(rows.views)) else None
    return rows.text is not None and encoder is not None and encoder[0] == rows.text_encoder


def shared_view_shifts(examples: FeatureSet, space: Space) -> Generate | None:
    """Where the backbone itself read the captions, their vectors already are features of its output view."""
    if examples.text is None or not (found := text_view(examples.views)) or not reads_captions(examples):
        return None
    (start, view), captioned = found, examples.text.flatten(1).any(1)
    if captioned.sum() < 2:
        return None
    mean = caption_mean(examples.text)[captioned].mean(0)

    def shifts(text: Tensor) -> Tensor:
        centred = (caption_mean(text) - mean) * text.flatten(1).any(1, keepdim=True)
        return SHARED_VIEW_WEIGHT * F.pad(centred, (start, examples.width - start - view.width)) * space.gains

    return shifts
