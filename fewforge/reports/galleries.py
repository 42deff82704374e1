"""What the pages of `classify`, `suggest`, `score` and `check` show."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewforge.features import Label
from fewforge.media.finding import Finder
from fewforge.model.answers import Answer
from fewforge.model.checking import Checked
from fewforge.model.contents import Contents
from fewforge.model.examples import merged
from fewforge.model.reading import Place
from fewforge.model.scoring import Scorecard
from fewforge.model.taught import Neighbours
from fewforge.reports.findings import NOUNS
from fewforge.reports.gallery import Beside, Card, Gallery, Section
from fewforge.reports.scores import answered_table, class_table, confusion_table, percent, shown_label

log = logging.getLogger(__name__)

NEAREST = 3
MOST_CLASSES_IN_MATRIX = 60


class Examples:
    """Those of a model's examples whose files lie in a folder. Without a folder there are none."""

    def __init__(self, contents: Contents, folder: Path | None, frame_folders: bool = False) -> None:
        self._places: list[Place] = []
        if folder is None or (rows := merged(contents.answerable())) is None:
            return
        finder = Finder(folder, frame_folders)
        digests = np.asarray(rows.digests).tolist()
        files = {row: file for row, digest in enumerate(digests) if (file := finder.find(digest))}
        if len(files) < len(rows):
            log.warning("%s holds %d of the model's %d examples, as they were taught.", folder, len(files), len(rows))
        if files:
            self._places = [Place.of_file(file, folder, digests[row]) for row, file in files.items()]
            self._neighbours = Neighbours(contents.as_taught(rows.take(torch.tensor(list(files)))))

    def nearest(self, features: Tensor, label: Label) -> list[Place]:
        """Those of that class that lie nearest to (D,) features."""
        return [self._places[row] for row in self._neighbours.nearest(features, label, NEAREST)] if self._places else []


class AnswerPage(Gallery):
    def __init__(self, classes: Sequence[Label], examples: Examples) -> None:
        withheld = [
            (("unsure",), Section("Unsure", "Left unanswered. Each card names the model's guess.", alert=True)),
            (("unknown",), Section("None of these", "These resemble no taught class.", alert=True)),
        ]
        introduction = "Each class starts with its least probable answers, where mistakes are likeliest."
        super().__init__("Answers", introduction, [*withheld, *((label, Section(str(label))) for label in classes)])
        self._examples = examples

    def add_answer(self, answer: Answer) -> None:
        key = (answer.withheld,) if answer.withheld else answer.guess
        self.add(key, _card(answer, self._examples, rank=answer.probability))

    def write_with(self, path: Path, counts: dict[str, int], cache: bool) -> None:
        self.figures = {name.capitalize(): f"{count:,}" for name, count in counts.items()}
        self.write(path, cache)


def suggestion_page(answers: Sequence[Answer], examples: Examples) -> Gallery:
    section = Section("Suggested files", "The most useful comes first.")
    introduction = "Labels for these files would teach the model the most. Each card names the model's guess."
    page = Gallery("Label these next", introduction, [(0, section)])
    for answer in answers:
        page.add(0, _card(answer, examples, remark="Like no taught class" if answer.unknown else ""))
    page.figures = {"Suggested": str(len(answers)), "Like no class": str(sum(answer.unknown for answer in answers))}
    return page


def score_page(card: Scorecard, min_probabilities: Iterable[float]) -> Gallery:
    introduction = "The model's answers for labelled files, and its mistakes with the surest first."
    if card.taught:
        introduction += f" {card.taught:,} of these files were taught to the model, so this overstates its accuracy."
    labels = sorted({file.label for file in card.wrong})
    page = Gallery("Score", introduction, ((name, Section(f"Mistakes in {name}", alert=True)) for name in labels))
    for file in card.wrong:
        beside = [Beside(f"Taught as {file.answer}", file.nearest)] if file.answer is not None else []
        headline = f"Taken for {shown_label(file.answer)}"
        share = None if file.answer is None else file.probability
        page.add(file.label, Card(file.place, headline, share, beside=beside, rank=-(share or 0)))
    page.figures = {"Balanced accuracy": percent(card.balanced_accuracy), "Accuracy": percent(card.accuracy)}
    page.figures |= {} if card.auroc is None else {"AUROC": percent(card.auroc)}
    page.figures |= {"Files": f"{len(card.files):,}", "Mistakes": f"{len(card.wrong):,}"}
    page.tables = [class_table(card), answered_table(card, min_probabilities)]
    page.tables.append(confusion_table(card, MOST_CLASSES_IN_MATRIX))
    return page


def check_page(checked: Checked) -> Gallery:
    notes = {
        "label": "The likeliest comes first. The bar is the chance that the label is wrong.",
        "copy": "The same picture twice, perhaps saved again or resized. It adds nothing.",
        "outlier": "Far from all other files. Each may be a stray, or just a rare case.",
    }
    sections = ((kind, Section(NOUNS[kind][1].capitalize(), note, kind == "label")) for kind, note in notes.items())
    introduction = "Each file was compared with all the others." + " Nothing looks wrong." * (not checked.findings)
    page, neighbours = Gallery("Check of the labels", introduction, sections), Neighbours(checked.rows)

    def near(row: int, label: Label) -> Beside:
        rows = neighbours.nearest(checked.rows.features[row], label, NEAREST + 1)
        return Beside(f"Others labelled {label}", [checked.places[other] for other in rows if other != row][:NEAREST])

    for finding in checked.findings:
        place, label = checked.places[finding.row], finding.label
        if finding.suggested is not None:
            beside = [near(finding.row, finding.suggested), near(finding.row, label)]
            card = Card(place, f"Perhaps {finding.suggested}", finding.probability, f"Labelled {label}", beside)
        elif finding.original is not None:
            original = checked.places[finding.original]
            card = Card(place, str(label), remark=f"Copy of {original.name}", beside=[Beside("Original", [original])])
        else:
            card = Card(place, str(label), beside=[near(finding.row, label)])
        page.add(finding.kind, card)
    page.figures = {"Files": f"{len(checked.rows):,}"} | {own.title: f"{own.count:,}" for own in page.sections.values()}
    return page


def _card(answer: Answer, examples: Examples, remark: str = "", rank: float = 0.0) -> Card:
    beside = Beside(f"Taught as {answer.guess}", examples.nearest(answer.entry.features, answer.guess))
    headline = f"{answer.guess}?" if answer.withheld else str(answer.guess)
    return Card(answer.entry.place, headline, answer.probability, remark, [beside] if beside.places else (), rank)
