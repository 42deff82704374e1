"""Removing examples from a model and renaming its classes. Neither needs the files that it was taught with."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, Label
from fewforge.media.digests import media_digest
from fewforge.media.folders import Item
from fewforge.model.contents import Contents
from fewforge.model.examples import merged
from fewforge.model.labels import as_known, one_spelling_each, plain_labels
from fewforge.model.taught import Taught
from fewforge.utils.files import DIGEST_LENGTH

SHORTEST_DIGEST = 8
DIGEST_START = re.compile(f"[0-9a-fA-F]{{{SHORTEST_DIGEST},{DIGEST_LENGTH}}}")


def named_examples(contents: Contents, x: Any, identify: Callable[[Any], tuple[Tensor, list[str], bool]]) -> set[str]:
    """The digests of the examples in `x`. `identify` encodes those that no digest gives away, for `Taught.find`."""
    given = [x] if isinstance(x, str | os.PathLike | Item) else x
    digests, known = set(), contents.digests
    if isinstance(given, list | tuple):
        x = []
        for one in given:
            is_path = isinstance(one, str | os.PathLike)
            if is_path and (Path(one).is_file() or Path(one).is_dir()) and (digest := media_digest(Path(one))) in known:
                digests.add(digest)
            elif isinstance(one, str) and DIGEST_START.fullmatch(one) and not Path(one).exists():
                digests.add(_whole_digest(contents, one))
            elif is_path and Path(one).is_dir():
                raise InputError(f"The model was not taught {one} as a folder of frames. Give one example at a time.")
            elif is_path and not Path(one).is_file():
                raise InputError(f"{one} is neither a file nor a digest. `check --json` prints the digests.")
            else:
                x.append(one)
        if not x:
            return digests
    found = Taught(contents).find(*identify(x))
    if missing := [row for row, digest in enumerate(found) if digest is None]:
        names = [x[row] for row in missing if isinstance(x, list) and isinstance(x[row], str | os.PathLike)]
        raise InputError(f"The model was not taught {name_some(names) or 'some of these'}. Give each as it was taught.")
    return digests | set(filter(None, found))


def _whole_digest(contents: Contents, start: str) -> str:
    """The digest of the one example whose digest starts so."""
    found = [digest for digest in contents.digests if digest.startswith(start.lower())]
    if len(found) != 1:
        problem = "Several examples have a digest that starts with" if found else "The model has no example with digest"
        raise InputError(f"{problem} {start}. Give the file, or its whole digest as `check --json` prints it.")
    return found[0]


def without_examples(rows: FeatureSet | None, digests: Collection[str]) -> FeatureSet | None:
    """The same object if none of its rows goes."""
    if rows is None or rows.digests is None or (kept := ~np.isin(rows.digests, list(digests))).all():
        return rows
    return rows.take(torch.from_numpy(kept).nonzero()[:, 0]) if kept.any() else None


def parse_renames(contents: Contents, texts: Iterable[str]) -> dict[Label, Label]:
    """Each text is `OLD=NEW`. Either name may hold an equals sign, as long as only one reading names a class."""
    known, renames = contents.all_classes, dict[Label, Label]()
    for text in texts:
        readings = [(text[:at], text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        fitting = [(old, new) for old, new in readings if as_known([old], known)[0] in known]
        if not readings or len(fitting) > 1:
            raise InputError(f"Cannot tell the old and the new name in {text!r}. Write it as OLD=NEW.")
        old, new = (fitting or readings)[0]
        if renames.setdefault(as_known([old], known)[0], new) != new:
            raise InputError(f"The class {old} is given two new names. Keep one.")
    return checked_renames(contents, renames)


def checked_renames(contents: Contents, renames: Mapping[Label, Label]) -> dict[Label, Label]:
    """The old and new names as the model spells them."""
    known = contents.all_classes
    olds, news = as_known(plain_labels(renames), known), plain_labels(renames.values())
    if unknown := [label for label in olds if label not in known]:
        raise InputError(f"The model has no class {name_some(unknown)}. It has {name_some(known, 20)}.")
    if any(not str(label).strip() for label in news):
        raise InputError("A class needs a name. To remove one, forget it.")
    return dict(zip(olds, one_spelling_each(news, [label for label in known if label not in olds]), strict=True))


def renamed(rows: FeatureSet | None, renames: Mapping[Label, Label]) -> FeatureSet | None:
    """The same object if none of its classes is renamed. Classes that get one name become one."""
    if rows is None or not renames.keys() & set(rows.classes):
        return rows
    return merged([replace(rows, classes=[renames.get(label, label) for label in rows.classes])])


def renamed_descriptions(descriptions: Mapping[Label, str], renames: Mapping[Label, Label]) -> dict[Label, str]:
    """A merged class gets the descriptions of all its parts."""
    texts: dict[Label, list[str]] = {}
    for label, text in descriptions.items():
        texts.setdefault(renames.get(label, label), []).append(text)
    return {label: " ".join(dict.fromkeys(filter(None, own))) for label, own in texts.items()}
