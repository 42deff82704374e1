"""Telling the folders of a data set's splits from class folders."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import combinations

ROLES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
}
FILLERS = ("set", "data", "dataset", "split", "images", "image", "imgs", "img", "videos", "clips", "files")
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Among more folders than this beside them, flat folders named `train` and `test` are classes, as in a set of words.
MAX_OTHER_FOLDERS = 2


def find_splits(contents: Mapping[str, Collection[str]]) -> list[str]:
    """The folders that are splits. `contents` gives each folder's sub-folders and labels.

    One word is not enough, as `train` may lie beside `bus`, and `test tube` beside `train station`.
    """
    named = {folder: parts for folder in contents if (parts := _role_and_rest(folder))}
    roles: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for role, rest in named.values():
        roles[rest].add(role)
    paired = [folder for folder, (_, rest) in named.items() if len(roles[rest]) > 1]
    if paired and (any(contents[folder] for folder in paired) or len(contents) - len(paired) <= MAX_OTHER_FOLDERS):
        return paired
    for one, other in combinations(named, 2):
        if named[one][0] != named[other][0] and len({*contents[one]} & {*contents[other]}) > 1:
            return list(named)
    only_splits = len(named) == len(contents) and not any(rest for _, rest in named.values())
    return list(named) if only_splits and any(contents.values()) else []


def _role_and_rest(folder: str) -> tuple[str, tuple[str, ...]] | None:
    """`seg_train` is ("train", ("seg",)), and `TestSet2` is ("test", ())."""
    words = [word.lower() for word in WORD.findall(folder) if word.lower() not in FILLERS]
    for index, word in enumerate(words):
        if role := next(filter(None, (ROLES.get(word.removesuffix(ending)) for ending in ("", *FILLERS))), None):
            return role, (*words[:index], *words[index + 1 :])
    return None
