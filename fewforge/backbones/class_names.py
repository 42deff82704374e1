"""What an image-text backbone makes of class names and descriptions."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.base import Encoder
from fewforge.backbones.text import encode_captions
from fewforge.features import Label

TEMPLATES = ("{}", "a photo of a {}.")


def readable(label: Label) -> str:
    """`017.Black_footedAlbatross` to `black footed albatross`."""
    text = re.sub(r"^\d+[._)-]+\s*(?=[^\W\d])", "", str(label))
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text).lower().split())


def name_vectors(
    reader: Encoder, classes: Sequence[Label], descriptions: Mapping[Label, str], needed: Collection[Label]
) -> Tensor:
    """(C, T) unit vectors, or zeros for a name that is only a number or a numbered stem, such as `class_07`.

    Classes in `needed` get a vector whatever their name.
    """
    stems = {label: re.sub(r"[\W\d_]+", " ", readable(label)).strip() for label in classes}
    uses = Counter(stems.values())
    texts = []
    for label in classes:
        numbered = (len(stems[label]) < 2 and stems[label].isascii()) or uses[stems[label]] > max(1, len(classes) // 2)
        description = [descriptions[label]] * len(TEMPLATES) if descriptions.get(label) else []
        unusable = numbered and (description or label not in needed)
        texts.append(description + ([] if unusable else [template.format(readable(label)) for template in TEMPLATES]))
    if not any(texts):
        return torch.zeros(len(classes), reader.width)
    return F.normalize(encode_captions(reader.name, texts, reader.revision).sum(1), dim=1)
