"""The accuracy estimate that `teach` prints."""

from fewforge.errors import name_some
from fewforge.model.estimate import CrossValidation
from fewforge.reports.tables import printable

MOST_LISTED = 20
MOST_CONFUSIONS = 5


def print_estimate(estimate: CrossValidation) -> None:
    for line in estimate_lines(estimate):
        print(printable(line))


def estimate_lines(estimate: CrossValidation) -> list[str]:
    lines = []
    if estimate.groups < estimate.examples:
        lines.append(
            f"Some examples look alike or share a group, so the {estimate.examples} count as {estimate.groups}. "
            "Each group was held out together."
        )
    if estimate.interval is None:
        return [
            *lines,
            "There are too few examples to tell the accuracy, so the probabilities are untested too. "
            f"That takes two in a class that do not look alike. Chance is {estimate.chance}%.",
        ]
    low, high = estimate.interval
    scope = f" among the {len(estimate.recall) - len(estimate.untested)} tested classes" if estimate.untested else ""
    recalls = sorted((recall, str(name)) for name, recall in estimate.recall.items() if recall is not None)
    lines += [
        f"Balanced accuracy{scope}: {estimate.balanced_accuracy}% (95% interval {low} to {high}%), "
        f"on {estimate.count} held-out examples. Chance is {estimate.chance}%.",
        "Recall, lowest first: " + name_some((f"{name} {recall:.0f}%" for recall, name in recalls), MOST_LISTED),
    ]
    if estimate.untested:
        lines.append(
            f"Untested, as they lack two examples that do not look alike: {name_some(estimate.untested, MOST_LISTED)}"
        )
    if confusions := estimate.confusions[:MOST_CONFUSIONS]:
        lines.append(
            "Most confused: " + ", ".join(f"{true} taken for {answer} ({n})" for true, answer, n in confusions)
        )
    return lines
