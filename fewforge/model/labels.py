"""Labels as users give them."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fewforge.errors import InputError
from fewforge.features import Label
from fewforge.utils.folder_names import escaped, folder_name


def plain_labels(labels: Any) -> list[Label]:
    if hasattr(labels, "__array__") and not isinstance(labels, Iterable):
        labels = np.asarray(labels)
    values = [labels] if isinstance(labels, str | int | np.generic) else list(labels)
    plain = [value.item() if hasattr(value, "item") else value for value in values]
    plain = [int(value) if isinstance(value, float) and value.is_integer() else value for value in plain]
    if any(isinstance(value, complex) for value in plain):
        raise InputError("Complex data not supported. A model's labels must be all strings or all integers.")
    if any(isinstance(value, float) for value in plain):
        raise InputError("Unknown label type: labels name classes, so they cannot be continuous values, NaN or inf.")
    if not (all(isinstance(value, str) for value in plain) or all(isinstance(value, int) for value in plain)):
        raise InputError("A model's labels must be all strings or all integers.")
    return plain


def as_known(labels: Iterable[Label], known: Sequence[Label]) -> list[Label]:
    """Each label as the `known` class that reads the same or that is sorted into a folder of that name."""
    if set(labels := list(labels)) <= set(known):
        return labels
    spellings: dict[Label, Label] = {form(str(name)): name for form in (escaped, folder_name) for name in known}
    spellings |= {_reading(name): name for name in known} | {name: name for name in known}
    return [spellings.get(label, spellings.get(_reading(label), label)) for label in labels]


def one_spelling_each(labels: Sequence[Label], known: Sequence[Label]) -> list[Label]:
    """New labels that read the same become one class. Those that differ only in case are refused as ambiguous."""
    plain_labels([*known, *labels])
    new = sorted(set(as_known(labels, known)) - set(known))
    new = list({_reading(name): name for name in reversed(new)}.values())
    by_folded_case = {_reading(name).casefold(): name for name in known}
    for name in new:
        twin = by_folded_case.setdefault(_reading(name).casefold(), name)
        if twin != name and len(_reading(name)) > 1:  # Single letters are classes of their own in any alphabet set.
            raise InputError(
                f"The classes {twin!r} and {name!r} differ only in case. "
                "Give them one name if they are one class, or else names that differ in more."
            )
    return as_known(labels, [*known, *new])


def _reading(label: Label) -> str:
    """The same for 7 and "7", for joined and separate accents, and with or without spaces at the ends."""
    return unicodedata.normalize("NFC", str(label)).strip()
