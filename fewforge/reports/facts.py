"""The text that `info` prints."""

from collections.abc import Iterator
from typing import Any

from fewforge.errors import name_some

MOST_LISTED = 20
TITLE_WIDTH = 14


def fact_lines(facts: dict[str, Any]) -> Iterator[str]:
    """From `model_facts` or `feature_file_facts`."""
    own = _model_fields(facts) if facts["kind"] == "model" else _feature_fields(facts)
    for title, text in (*own, *_network_fields(facts)):
        if text:
            yield f"{title:<{TITLE_WIDTH}}{text}"
    if facts["classes"]:
        yield ""
        yield from _class_lines(facts)
    if "digests" in facts:
        yield ""
        yield from ("  ".join(str(value) for value in row.values() if value != "") for row in facts["digests"])


def _model_fields(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Model", f"{len(facts['classes'])} classes, {sum(facts['counts'].values())} examples"
    yield "Bundle", "yes, it holds its networks" if facts["bundle"] else "no"
    yield "Format", f"version {facts['format_version']}"
    yield "Written by", ", ".join(f"{name} {version}" for name, version in (facts["versions"] or {}).items())
    yield "Method", f"{facts['method']}, seed {facts['seed']}"
    yield "Accuracy", _accuracy(facts["estimate"])
    if base := facts["base_classes"]:
        role = "also possible answers" if facts["keep_base"] else "never answered"
        listed = name_some((f"{name} ({count})" for name, count in base.items()), MOST_LISTED)
        yield "Base classes", f"{len(base)}, {role}: {listed}"
    yield "Generators", ", ".join(facts["generators"])


def _accuracy(estimate: dict[str, Any] | None) -> str:
    if estimate is None:
        return "not stored; `teach --from MODEL --out MODEL` estimates it"
    if estimate["interval"] is None:
        return "not known, as no example could be held out"
    low, high = estimate["interval"]
    return f"{estimate['balanced_accuracy']}% balanced (95% interval {low} to {high}%), chance {estimate['chance']}%"


def _feature_fields(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    labels = f"{len(facts['classes'])} classes" if facts["classes"] else "unlabelled"
    yield "Features", f"{facts['rows']} rows in {facts['groups']} groups, {labels}"
    yield "Format", f"version {facts['format_version']}" if facts["format_version"] else "not recorded"
    yield "Captions", str(facts["captions"] or "")
    yield "Novel classes", name_some(facts["novel_classes"], MOST_LISTED)
    yield "Trained on", name_some(facts["trained_classes"] or (), MOST_LISTED)


def _network_fields(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not facts["networks"]:
        yield "Backbone", facts["backbone"] or "none recorded"
    for network in facts["networks"]:
        yield "Network", f"{network['name']}, revision {network['revision']}"
    if reader := facts["text_encoder"]:
        yield "Text encoder", reader["name"] + (f", revision {reader['revision']}" if reader["revision"] else "")
    yield "Views", ", ".join(f"{view['name']} ({view['width']})" for view in facts["views"])
    yield "Frames", f"{facts['frames']} per video" if facts["frames"] else ""


def _class_lines(facts: dict[str, Any]) -> Iterator[str]:
    recalls = (facts.get("estimate") or {}).get("recall", {})
    yield f"examples  {'recall  ' if recalls else ''}class"
    for label, count in facts["counts"].items():
        recall = "" if not recalls else f"{'-':>6}  " if recalls[label] is None else f"{recalls[label]:5.0f}%  "
        description = f": {facts['descriptions'][label]}" if label in facts["descriptions"] else ""
        yield f"{count:>8}  {recall}{label}{description}"
