"""What would be lost if one model took the place of another."""

from collections.abc import Collection
from pathlib import Path

import torch

from fewforge.errors import InputError, name_some
from fewforge.features import Label
from fewforge.model.contents import Contents
from fewforge.model.examples import successors
from fewforge.model.labels import as_known
from fewforge.model.store import is_model, read_model


def check_nothing_lost(folder: Path, new: Contents, forgotten: Collection[str]) -> None:
    """Refuse to overwrite a model that knows something which `new` lacks, but for its `forgotten` classes."""
    if not is_model(folder):
        return
    try:
        lost = losses(read_model(folder)[0], new, forgotten)
    except InputError as error:
        raise InputError(f"{error} To overwrite it, add --replace.") from error
    if lost:
        raise InputError(
            f"The model {folder} would lose {'; '.join(lost)}. To add to it, use --from {folder}. "
            "To overwrite it anyway, add --replace."
        )


def losses(old: Contents, new: Contents, forgotten: Collection[str] = ()) -> list[str]:
    """In words. An example that has only moved to another class is not lost, nor is a class that it leaves empty."""
    gone = set(as_known(forgotten, [*old.classes, *(old.base.classes if old.base else ())]))
    bereft: set[Label] = set()
    count = 0
    for rows in filter(None, (old.examples, old.base)):
        kept = torch.zeros(len(rows), dtype=torch.bool)
        for newer in filter(None, (new.examples, new.base)):
            kept |= successors(rows, newer) >= 0
        missing = [
            label
            for label, stays in zip(rows.row_labels, kept.tolist(), strict=True)
            if not stays and label not in gone
        ]
        bereft, count = bereft | set(missing), count + len(missing)
    names = {str(label) for label in new.classes}
    seen = old.base.classes if old.base and old.keep_base else ()
    classes = [
        label
        for label in old.classes
        if label in {*bereft, *seen, *old.descriptions} - gone and str(label) not in names
    ]
    described = {str(label) for label, text in new.descriptions.items() if text}
    undescribed = [
        label for label, text in old.descriptions.items() if text and label not in gone and str(label) not in described
    ]
    parts = {
        f"the classes {name_some(classes)}": classes,
        f"{count} of its examples, in {name_some(sorted(bereft))}": count,
        f"the descriptions of {name_some(undescribed)}": undescribed,
        f"its trained {name_some(old.generators)}": old.generators.keys() - new.generators.keys(),
    }
    return [words for words, lost in parts.items() if lost]
