"""What `teach` says of the files that it found."""

from collections import Counter
from pathlib import Path

from fewforge.errors import name_some
from fewforge.features import FeatureSet
from fewforge.media.folders import ClassFolders, Item, is_clip
from fewforge.reports.tables import printable

MOST_LISTED_CLASSES = 20


def found_lines(found: FeatureSet | ClassFolders, source: Path, kind: str, is_first: bool) -> list[str]:
    """`kind` is `class` or `base class`, and `is_first` says that the model has no classes yet."""
    if isinstance(found, FeatureSet):
        return [f"Found {len(found)} rows of features in {counted(len(found.classes), kind)}."]
    items = found.items
    counts, files = Counter(item.label for item in items), Counter(map(_noun, items))
    parts = [*sorted(files.items()), ("caption", sum(len(item.captions) for item in items))]
    summary = ", ".join(counted(count, noun) for noun, count in parts if count) or "no files"
    listed = name_some((f"{name} ({count})" for name, count in counts.items()), MOST_LISTED_CLASSES)
    lines = [f"Found {summary} in {counted(len(counts), kind)}: {listed}"]
    if found.empty:
        lines.append(f"These folders have no examples: {name_some(found.empty, MOST_LISTED_CLASSES)}")
    is_nested = len({item.path.parent for item in items}) > 1 and source in items[0].path.parents
    if len(counts) == 1 and is_first and is_nested and not items[0].span:
        inner = source / items[0].path.relative_to(source).parts[0]
        lines.append(f"All files count as one class. If {inner} holds the class folders, give that.")
    return list(map(printable, lines))


def _noun(item: Item) -> str:
    return "time range" if item.span else "frame folder" if item.frame_folder else "video" if is_clip(item) else "image"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
