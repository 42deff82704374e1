"""What `check` prints, and what `teach` says of it."""

from collections import Counter
from collections.abc import Sequence

from fewforge.errors import name_some
from fewforge.model.checking import Checked
from fewforge.model.findings import Finding
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

NOUNS = {
    "label": ("possibly wrong label", "possibly wrong labels"),
    "copy": ("copy", "copies"),
    "outlier": ("outlier", "outliers"),
}


def print_findings(checked: Checked) -> None:
    rows: dict[str, list[list[object]]] = {kind: [] for kind in NOUNS}
    for finding in checked.findings:
        row: list[object] = [checked.places[finding.row].path, finding.label]
        if finding.probability is not None:
            row += [finding.suggested, f"{finding.probability:.0%}"]
        if finding.original is not None:
            row.append(checked.places[finding.original].path)
        rows[finding.kind].append(row)
    further = {"label": ["likelier", "chance that it is wrong"], "copy": ["copy of"], "outlier": []}
    for kind, own in rows.items():
        if own:
            print_table(Table(kind, NOUNS[kind][1].capitalize(), ["file", "label", *further[kind]], own))
            print()


def counted_findings(findings: Sequence[Finding], more_copies: int = 0) -> str:
    """Such as `2 possibly wrong labels, 1 copy`, or nothing."""
    counts = Counter[str](finding.kind for finding in findings) + Counter(copy=more_copies)
    return ", ".join(f"{counts[kind]} {nouns[counts[kind] > 1]}" for kind, nouns in NOUNS.items() if counts[kind])


def untested_notice(checked: Checked) -> str:
    if len(checked.rows.classes) < 2:
        return "With one class, no label can be found wrong."
    lone = [label for label, count in zip(checked.rows.classes, checked.rows.counts, strict=True) if count < 2]
    return f"The labels of {name_some(lone)} cannot be checked, as each has one file." if lone else ""
