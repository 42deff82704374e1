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
        row: list[object] = [checked.places[finding.row].shown, finding.label]
        if finding.probability is not None:
            row += [finding.suggested, f"{finding.probability:.0%}"]
        if finding.original is not None:
            row.append(checked.places[finding.original].shown)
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
    rows = checked.rows
    pairs = zip(rows.classes, rows.rows_by_class, strict=True)
    grouped = [label for label, own in pairs if len(own) > 1 and len(rows.group_numbers[own].unique()) == 1]
    causes = (lone, "each has one file"), (grouped, "the files of each come from one video or group")
    return " ".join(f"The labels of {name_some(own)} cannot be checked, as {cause}." for own, cause in causes if own)
