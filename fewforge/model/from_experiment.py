"""The model that a pipeline ships."""

import os
from dataclasses import replace
from typing import Any

from fewforge.backbones import Backbone
from fewforge.backbones.text import HASHED, text_revision
from fewforge.features import HUB_NAME, FeatureSet, caption_mean
from fewforge.model.contents import Contents
from fewforge.model.encoders import Encoders
from fewforge.model.examples import anonymous, merged


def experiment_contents(
    base: FeatureSet,
    shots: FeatureSet,
    keep_base: bool,
    generators: dict[str, Any],
    backbone: str | None,
    reads_captions: bool,
) -> Contents:
    """
    Args:
        backbone: None for a feature file, which may still name a public one.
        reads_captions: Whether the method needs each caption of the base rows. Their means are enough for a later
            switch to `auto`.
    """
    opened = Backbone(backbone, inner_layers=False) if backbone else None
    encoders = Encoders(backbone and base.backbone, opened=opened)
    encoders.take_on(base)
    if base.text_encoder == HASHED or HUB_NAME.fullmatch(base.text_encoder) or os.path.isdir(base.text_encoder):  # noqa: PTH112
        encoders.text_encoder = base.text_encoder, text_revision(base.text_encoder) if backbone else None
    if not reads_captions and base.text is not None:
        base = replace(base, text=caption_mean(base.text)[:, None])
    return Contents(encoders, merged([anonymous(shots)]), anonymous(base), keep_base, {}, generators)
