"""Whatever a user teaches with, as the rows that a model keeps."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewforge.backbones.base import ClipEncoder
from fewforge.backbones.encoding import Source
from fewforge.backbones.extraction import all_or_name, extract, extract_copies, feature_set
from fewforge.backbones.text import SENTENCE_ENCODER, encode_captions, text_revision
from fewforge.errors import InputError
from fewforge.features import FeatureSet, Label, check_same_encoder, checked_column, text_view
from fewforge.media.folders import ClassFolders, check_no_shared_files, is_clip, known_group
from fewforge.methods import stage_of
from fewforge.model.contents import Contents
from fewforge.model.examples import anonymous, digests_of, with_groups_per_class
from fewforge.model.inputs import opened_inputs, read_captions
from fewforge.model.labelled import check_labelled, read_labelled
from fewforge.model.labels import as_known, one_spelling_each, plain_labels
from fewforge.utils.feature_files import caption_column
from fewforge.utils.files import bytes_digest

log = logging.getLogger(__name__)

# Copies take three more passes of the network per picture, and add less as the examples grow.
MOST_EXAMPLES_WITH_COPIES = 200


def read_lesson(
    contents: Contents, method: Any, x: Any, labels: Any, captions: Any, groups: Any, is_base: bool
) -> tuple[FeatureSet | None, dict[Label, str]]:
    """The new rows, and the descriptions of classes. The model's encoders take on the recipe of its first rows."""
    encoders = contents.encoders
    if labels is None and isinstance(x, str | os.PathLike):
        x = read_labelled(Path(x), contents.all_classes)
    descriptions: dict[Label, str] = {}
    if isinstance(x, ClassFolders):
        # A known class may have an empty folder, as when no suggested file was of that class.
        names = map(str, as_known(x.empty, contents.classes))
        empty = x.empty if is_base else [name for name in names if name not in map(str, contents.classes)]
        # Both defaults read text, and asking one would download it.
        if is_base or (empty and not encoders.is_undecided and not encoders.reads_text()):
            replace(x, empty=empty).check_filled()
        descriptions = dict.fromkeys(empty, "")
        descriptions.update(x.descriptions.items())
        if not x.items:
            return None, descriptions
        check_no_shared_files(x.items)
        labels, captions = [item.label for item in x.items], [item.captions for item in x.items]
        x = x.items
    if isinstance(x, FeatureSet):
        rows, descriptions = with_groups_per_class(_without_test_rows(check_labelled(x))), x.descriptions
    elif labels is None:
        raise InputError(
            "Give a label for each example, or give a folder that holds one sub-folder per class. "
            "In scikit-learn's words, y should be a 1d array."
        )
    else:
        rows = _encoded(contents, x, plain_labels(labels), groups, with_copies=method == "auto" and not is_base)
        rows = replace(rows, **read_captions(captions, len(rows)))

    encoders.take_on(rows)
    rows = encoders.fitting(rows)
    # Only a network that reads text can use a description as such. For any other, it stands in for missing captions.
    described = not is_base and encoders.reads_text()
    rows = replace(rows, captions=_captions_beside(rows, descriptions, stand_in=not described))
    rows = replace(rows, text=_caption_vectors(contents, method, rows, is_base))
    known = [*(contents.examples.classes if contents.examples else ()), *contents.descriptions]
    known += contents.base.classes if contents.base and not is_base else ()
    classes, indices = np.unique(one_spelling_each(rows.classes, known), return_inverse=True)
    rows = replace(rows, classes=classes.tolist(), labels=torch.from_numpy(indices)[rows.labels])
    spelled = dict(zip(as_known(descriptions, rows.classes), descriptions.values(), strict=True))
    return anonymous(rows), spelled if described else {}


def _encoded(contents: Contents, x: Any, labels: list[Label], groups: Any, with_copies: bool) -> FeatureSet:
    with opened_inputs(x) as (inputs, lasting):
        if len(inputs) != len(labels):
            raise InputError(f"There are {len(inputs)} examples but {len(labels)} labels. Give one label for each.")
        names = _group_names(groups, len(labels))
        if isinstance(inputs, Tensor):
            own = [name or bytes_digest(row.tobytes()) for name, row in zip(names, inputs.numpy(), strict=True)]
            return FeatureSet.from_arrays(inputs, labels, groups=own if any(names) else None)
        contents.encoders.choose_for(inputs, labels)
        network = contents.encoders.network
        if any(isinstance(encoder, ClipEncoder) for encoder in network.encoders):
            _tell_of_stills(inputs)
        encoded = all_or_name(extract(network, inputs, cache=lasting))
        digests = [one.digest for one in encoded]
        _check_one_label_each(digests, labels)
        own = [name or known_group(source) or key for name, source, key in zip(names, inputs, digests, strict=True)]
        rows = feature_set(network, encoded, labels, groups=own)
        if with_copies and _takes_copies(contents, inputs, set(digests)):
            rows = replace(rows, copies=extract_copies(network, inputs, cache=lasting))
        return rows


def _tell_of_stills(sources: Sequence[Source]) -> None:
    if stills := sum(not is_clip(source) for source in sources):
        log.warning(
            "The backbone is for video, so each still (%d) counts as a clip in which nothing moves. "
            "Give each class the kind of file that it will be asked about.",
            stills,
        )


def _without_test_rows(rows: FeatureSet) -> FeatureSet:
    if rows.test is None or not rows.test.any():
        return rows
    if rows.test.all():
        raise InputError("All rows are marked as `test`, and those are never taught. Unmark the ones to learn from.")
    log.warning("Left out, as the data set holds them out for testing: %d rows.", rows.test.sum())
    return rows.take(torch.from_numpy(~rows.test).nonzero()[:, 0])


def _group_names(groups: Any, count: int) -> list[str | None]:
    """None, NaN or an empty text leaves an example in a group of its own."""
    if groups is None:
        return [None] * count
    values = [value.item() if hasattr(value, "item") else value for value in groups]
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    names = ["" if value is None or value != value else str(value) for value in values]
    return [name or None for name in checked_column("groups", names, count).tolist()]


def _check_one_label_each(digests: Sequence[str], labels: Sequence[Label]) -> None:
    first_rows: dict[str, int] = {}
    for row, digest in enumerate(digests):
        if labels[first := first_rows.setdefault(digest, row)] != labels[row]:
            raise InputError(
                f"Examples {first} and {row} are the same, but have the labels {labels[first]!r} and {labels[row]!r}. "
                "Keep one."
            )


def _takes_copies(contents: Contents, sources: Sequence[Source], digests: set[str]) -> bool:
    """Whether every example of the model will then have copies."""
    if any(encoder.clip_frames for encoder in contents.encoders.network.encoders):
        return False
    earlier = digests_of(contents.examples)
    if len(earlier | digests) > MOST_EXAMPLES_WITH_COPIES:
        return False
    if contents.examples and contents.examples.copies is None and not earlier <= digests:
        return False
    return not any(map(is_clip, sources))


def _captions_beside(rows: FeatureSet, descriptions: dict[Label, str], stand_in: bool) -> np.ndarray | None:
    """Each row's own captions. With `stand_in`, a row without any gets the description of its class."""
    captions = []
    for label, own in zip(rows.row_labels, [()] * len(rows) if rows.captions is None else rows.captions, strict=True):
        description = (descriptions[label],) if descriptions.get(label) else ()
        captions.append(own or description if stand_in else () if own == description else own)
    return caption_column(captions) if any(captions) else None


def _caption_vectors(contents: Contents, method: Any, rows: FeatureSet, is_base: bool) -> Tensor | None:
    """(N, K, T) vectors from the model's text encoder. The first captions or vectors choose that."""
    encoders = contents.encoders
    shared = None if is_base or method != "auto" else text_view(encoders.views)
    learned = stage_of(method) == "tcgan" or (method == "auto" and contents.base and contents.base.text is not None)
    if rows.text is not None and rows.recipe and rows.captions is None and not learned and not is_base:
        return None  # `extract` made these of descriptions, which the model reads as such.
    if rows.captions is not None and encoders.text_encoder is None:
        if shared and not learned:
            encoders.text_encoder = shared[1].text_encoder
        elif is_base and rows.text is None:
            encoders.text_encoder = SENTENCE_ENCODER, text_revision(SENTENCE_ENCODER)
    name, revision = encoders.text_encoder or (None, None)
    text = rows.text
    if rows.captions is not None and name and name != rows.text_encoder:
        text = encode_captions(name, rows.captions.tolist(), revision)
    elif text is not None and rows.text_encoder:
        check_same_encoder(name, rows.text_encoder)
        encoders.text_encoder = encoders.text_encoder or (rows.text_encoder, None)
    if is_base or (text is None and rows.captions is None):
        return text
    if text is None and learned:
        log.warning("The captions are not used: the model learned from stored text vectors, whose encoder it lacks.")
    elif not learned and not (shared and shared[1].text_encoder and shared[1].text_encoder[0] == name):
        log.warning("The captions are not used: they need an image-text backbone, a tcGAN or captioned base classes.")
    return text
