"""A data set's files as features, for commands that take a data set where they could take a feature file."""

from typing import Any

from datamodules.listing import Listing
from fewforge.backbones import Backbone, default_backbone
from fewforge.backbones.extraction import extract_items
from fewforge.backbones.own import backbone_name
from fewforge.backbones.text import SENTENCE_ENCODER, encode_captions
from fewforge.features import FeatureSet


def encoded(listing: Listing, backbone: Any = None) -> FeatureSet:
    rows = extract_items(Backbone(backbone_name(backbone or default_backbone(listing.items))), listing.items)
    return with_notes(rows, listing)


def with_notes(rows: FeatureSet, listing: Listing, text_encoder: str | None = None) -> FeatureSet:
    """The listing's extracted rows, with its descriptions, caption vectors and split."""
    name = text_encoder or SENTENCE_ENCODER
    return listing.encoded(rows, lambda: (encode_captions(name, [item.captions for item in listing.items]), name))
