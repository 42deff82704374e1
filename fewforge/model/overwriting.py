"""What would be lost if one model took the place of another."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from fewforge.errors import InputError, name_some
from fewforge.features import Label
from fewforge.model.contents import Contents
from fewforge.model.editing import renamed, renamed_descriptions, without_examples
from fewforge.model.examples import successors, without
from fewforge.model.labels import as_known
from fewforge.model.store import is_model, read_model


@dataclass(frozen=True)
class Edits:
    """The classes that a command forgets, the digests of the examples that it removes, and its new names of classes."""

    forgotten: Collection[str] = ()
    removed: Collection[str] = ()
    renames: Mapping[Label, Label] = field(default_factory=dict)


def check_nothing_lost(folder: Path, new: Contents, edits: Edits) -> None:
    """Refuse to overwrite a model that knows something which `new` lacks, but for what the `edits` name."""
    if not is_model(folder):
        return
    try:
        lost = losses(_edited(read_model(folder)[0], edits), new)
    except InputError as error:
        raise InputError(f"{error} To overwrite it, add --replace.") from error
    if lost:
        raise InputError(
            f"The model {folder} would lose {'; '.join(lost)}. To add to it, use --from {folder}. "
            "To overwrite it anyway, add --replace."
        )


def _edited(old: Contents, edits: Edits) -> Contents:
    gone = set(as_known(edits.forgotten, old.all_classes))
    renames = dict(zip(as_known(edits.renames, old.all_classes), edits.renames.values(), strict=True))
    renames = {label: str(renames.get(label, label)) for label in old.all_classes}
    examples, base = (
        renamed(without_examples(without(rows, gone), edits.removed), renames) for rows in (old.examples, old.base)
    )
    descriptions = {label: text for label, text in old.descriptions.items() if label not in gone}
    return replace(old, examples=examples, base=base, descriptions=renamed_descriptions(descriptions, renames))


def losses(old: Contents, new: Contents) -> list[str]:
    """In words. An example that has only moved to another class is not lost, nor is a class that it leaves empty."""
    bereft: set[Label] = set()
    count = 0
    for rows in filter(None, (old.examples, old.base)):
        kept = torch.zeros(len(rows), dtype=torch.bool)
        for newer in filter(None, (new.examples, new.base)):
            kept |= successors(rows, newer) >= 0
        missing = [label for label, stays in zip(rows.row_labels, kept.tolist(), strict=True) if not stays]
        bereft, count = bereft | set(missing), count + len(missing)
    names = {str(label) for label in new.classes}
    seen = old.base.classes if old.base and old.keep_base else ()
    classes = [
        label for label in old.classes if label in {*bereft, *seen, *old.descriptions} and str(label) not in names
    ]
    described = {str(label) for label, text in new.descriptions.items() if text}
    undescribed = [label for label, text in old.descriptions.items() if text and str(label) not in described]
    parts = {
        f"the classes {name_some(classes)}": classes,
        f"{count} of its examples, in {name_some(sorted(bereft))}": count,
        f"the descriptions of {name_some(undescribed)}": undescribed,
        f"its trained {name_some(old.generators)}": old.generators.keys() - new.generators.keys(),
    }
    return [words for words, lost in parts.items() if lost]
