"""What any data set's reader returns is checked here, before the long work starts."""

from dataclasses import replace
from pathlib import Path

from datamodules.listing import Listing
from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, finite_floats
from fewforge.media.folders import Item, check_no_shared_files
from fewforge.media.kinds import VIDEO_SUFFIXES


def checked(found: object, reader: str) -> Listing | FeatureSet:
    """`reader` names, in messages, the method that returned `found`."""
    if isinstance(found, FeatureSet):
        return found
    if not isinstance(found, Listing):
        raise InputError(f"{reader} returned {type(found).__name__}, but must return a Listing or a FeatureSet.")
    _check_items(found.items, reader)
    if found.text is not None:
        text, rows = finite_floats(f"The text of {reader}", found.text), len(found.items)
        if text.ndim not in (2, 3) or len(text) != rows or 0 in text.shape:
            raise InputError(f"{reader} must give text of shape ({rows}, captions, width), not {tuple(text.shape)}.")
        found = replace(found, text=text[:, None] if text.ndim == 2 else text)
    if found.has_text:  # Clips are left out, as one may show two actions.
        check_no_shared_files([item for item in found.items if item.path.suffix.lower() not in VIDEO_SUFFIXES])
    return found


def _check_items(items: object, reader: str) -> None:
    if not isinstance(items, list | tuple) or not all(isinstance(item, Item) for item in items):
        raise InputError(f"{reader} must give its Listing a list of `Item(path, label)`.")
    if not items:
        raise InputError(f"{reader} found no images or videos. Check the path to the data.")
    for item in items:
        # One text in place of a tuple would be read as a caption per letter.
        has_captions = isinstance(item.captions, tuple | list) and all(isinstance(one, str) for one in item.captions)
        if not (isinstance(item.path, Path) and isinstance(item.label, str) and has_captions):
            raise InputError(f"{reader} returned {item}. An Item takes a Path, a str label and a tuple of captions.")
    if missing := [item.path for item in items if not item.path.exists()]:
        raise InputError(f"These files are listed, but missing: {name_some(missing)}. Restore them.")
