"""What `score` prints."""

from collections.abc import Iterable

import numpy as np

from fewforge.model.scoring import Scorecard
from fewforge.reports.answers import NONE_OF_THESE
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

# A wider matrix cannot be read, so only its largest cells are listed.
MOST_CLASSES_IN_TERMINAL, MOST_CONFUSIONS = 20, 30


def print_scorecard(card: Scorecard, min_probabilities: Iterable[float]) -> None:
    wrong = [[file.place.shown, file.label, shown_label(file.answer)] for file in card.wrong]
    tables = [Table("wrong", "Wrong answers", ["file", "class", "answer"], wrong)] if wrong else []
    tables += [class_table(card), confusion_table(card, MOST_CLASSES_IN_TERMINAL, numbered=True)]
    for table in (*tables, answered_table(card, min_probabilities)):
        print_table(table)
        print()
    print(f"Accuracy: {card.accuracy:.1f}% ({len(card.files) - len(card.wrong)} of {len(card.files)})")
    print(f"Balanced accuracy: {card.balanced_accuracy}%" + ("" if card.auroc is None else f"\nAUROC: {card.auroc}%"))


def class_table(card: Scorecard) -> Table:
    rows = [
        [shown_label(row["label"]), row["count"], percent(row["precision"]), percent(row["recall"])]
        for row in card.by_class()
    ]
    return Table("classes", "By class", ["class", "files", "precision", "recall"], rows)


def confusion_table(card: Scorecard, most_classes: int, numbered: bool = False) -> Table:
    """With `numbered`, the columns are headed by the numbers of the rows, which keeps them narrow."""
    names = list(map(shown_label, card.labels))
    if len(names) > most_classes:
        wrong = card.confusion * (1 - np.eye(len(names), dtype=int))
        cells = sorted(zip(*wrong.nonzero(), strict=True), key=lambda cell: -wrong[cell])[:MOST_CONFUSIONS]
        pairs = [[names[true], names[answer], int(wrong[true, answer])] for true, answer in cells]
        return Table("confusions", "Commonest confusions", ["class", "answer", "files"], pairs)
    numbers = [str(number) for number in range(1, len(names) + 1)]
    titles = [f"{number} {name}" for number, name in zip(numbers, names, strict=True)] if numbered else names
    rows = [[title, *counts] for title, counts in zip(titles, card.confusion.tolist(), strict=True)]
    return Table("confusion", "Confusion matrix", ["class, and its answers", *(numbers if numbered else names)], rows)


def answered_table(card: Scorecard, min_probabilities: Iterable[float]) -> Table:
    rows = [
        [f"{row['min_probability']:g}", *(percent(row[key]) for key in ("answered", "accuracy", "balanced_accuracy"))]
        for row in card.by_min_probability(min_probabilities)
    ]
    return Table(
        "answered", "Leaving out unsure files", ["--min-probability", "answered", "accuracy", "balanced"], rows
    )


def shown_label(label: object) -> str:
    return NONE_OF_THESE if label is None else str(label)


def percent(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f}%"
