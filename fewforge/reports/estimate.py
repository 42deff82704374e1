"""The accuracy estimate that `teach` prints."""

from fewforge.errors import name_some
from fewforge.model.classifier import Classifier
from fewforge.model.detector import KEPT_SHARE, LEAST_GROUPS
from fewforge.model.estimate import CrossValidation
from fewforge.reports.tables import printable

MOST_LISTED = 20
MOST_CONFUSIONS = 5


def print_estimate(model: Classifier) -> None:
    if model.contents.examples is None and model.contents.base is None:
        lines = ["The model knows its classes by their names alone. `suggest` chooses the first files to label."]
    else:
        lines = detector_lines(model) if model.is_detector else estimate_lines(model.estimate())
    for line in lines:
        print(printable(line))


def detector_lines(model: Classifier) -> list[str]:
    """A model with one class has no accuracy to estimate."""
    lines = [f'With the one class {model.classes_[0]}, the model is a detector: other files get "none of these".']
    if model.estimate().groups < LEAST_GROUPS:
        return [*lines, "The examples are few or look alike, so its threshold may be far off. Try it with `score`."]
    return [*lines, f"Its threshold should pass {KEPT_SHARE:.0%} of that class. `score` measures what else it passes."]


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
