"""What an image-text backbone makes of class names and descriptions."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from torch import Tensor
from torch.nn import functional as F

from fewforge.backbones.text import encode_captions
from fewforge.features import Label, View, text_view

TEMPLATES = ("{name}", "a photo of a {name}.")
# A video's classes are often actions, but may be things. X-CLIP was trained on names such as "brushing hair".
ACTION_TEMPLATES = (
    "a video of a person {name}.",
    "a video of a person doing {name}.",
    "{doing}",
    "a video of a person {doing}.",
)
TEMPLATES_BY_FAMILY = {"xclip": (*TEMPLATES, *ACTION_TEMPLATES)}
SILENT_E, SHORT_SYLLABLE = re.compile(r".*[^aeio]e"), re.compile(r"[^aeiou]+[aeiou][^aeiouwxy]")
LEADING_NUMBER = re.compile(r"(\d+)([._)\s-]+)([^\W\d].*)", re.DOTALL)


def readable_names(classes: Sequence[Label]) -> list[str]:
    """The names as words: `017.Black_footedAlbatross` becomes `black footed albatross`.

    A leading number goes only if it is a mere index. It stays in `30_kmh` and `7-Up`.
    """
    matches = [LEADING_NUMBER.fullmatch(str(label)) for label in classes]
    numbers = sorted(int(match[1][:18]) for match in matches if match)
    counted = numbers in (list(range(len(classes))), list(range(1, len(classes) + 1)))
    uses = Counter(_words(match[3]) for match in matches if match)
    names = []
    for label, match in zip(classes, matches, strict=True):
        listed = match and (counted or match[1][0] == "0" or match[2][0] in ".)")
        names.append(_words(match[3] if match and listed and uses[_words(match[3])] == 1 else str(label)))
    return names


def name_vectors(
    views: Sequence[View], classes: Sequence[Label], descriptions: Mapping[Label, str], needed: Collection[Label] = ()
) -> dict[Label, Tensor]:
    """A (T,) unit vector per class, if one of the views reads text.

    A name that is only a number or a numbered stem, such as `class_07`, gets none unless it is `needed`.
    """
    if (found := text_view(views)) is None or found[1].text_encoder is None:
        return {}
    names, templates = readable_names(classes), TEMPLATES_BY_FAMILY.get(found[1].family, TEMPLATES)
    stems = [re.sub(r"[\W\d_]+$", "", name) for name in names]
    uses = Counter(stems)
    texts = {}
    for label, name, stem in zip(classes, names, stems, strict=True):
        numbered = (len(stem) < 2 and stem.isascii()) or uses[stem] > max(1, len(classes) // 2)
        own = [descriptions[label]] * len(templates) if descriptions.get(label) else []
        if not numbered or (label in needed and not own):
            own += [template.format(name=name, doing=as_gerund(name)) for template in templates]
        if own:
            texts[label] = own
    if not texts:
        return {}
    encoder, revision = found[1].text_encoder
    vectors = F.normalize(encode_captions(encoder, list(texts.values()), revision).sum(1), dim=1)
    return dict(zip(texts, vectors, strict=True))


def as_gerund(name: str) -> str:
    """`sit down` becomes `sitting down`. A name that already has such a word, or starts with none in English, stays."""
    first, space, rest = name.partition(" ")
    if not re.fullmatch("[a-z]+", first) or re.search(r"[aeiouy]\w*ing\b", name):
        return name
    if SILENT_E.fullmatch(first):
        first = first[:-1]
    elif SHORT_SYLLABLE.fullmatch(first):
        first += first[-1]
    return f"{first}ing{space}{rest}"


def _words(name: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower().split())
