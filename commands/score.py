"""`score`: a saved model's accuracy on labelled folders."""

import argparse
import json
import logging
from collections import Counter
from pathlib import Path

log = logging.getLogger("fewforge.score")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge score", description="Measure a model on class folders, and list its mistakes."
    )
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="one sub-folder a class, or a feature file")
    parser.add_argument("--backbone", metavar="FOLDER", help="where the model's networks are, if they have moved")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args(argv)

    import numpy as np

    from fewforge import Classifier
    from fewforge.backbones.extraction import extract_items
    from fewforge.errors import InputError, name_some
    from fewforge.features import FeatureSet
    from fewforge.media.folders import read_class_folders
    from fewforge.model.examples import row_digests
    from fewforge.model.labels import as_known
    from fewforge.reports.tables import Table
    from fewforge.reports.terminal import print_table

    model = Classifier.load(arguments.model, arguments.backbone)
    if arguments.folder.is_file():
        rows = model.contents.encoders.fitting(FeatureSet.load(arguments.folder))
        labels = rows.row_labels
        names = list(map(str, range(len(rows)) if rows.ids is None else rows.ids))
    else:
        folders = read_class_folders(arguments.folder)
        if folders.empty:
            log.warning("These class folders are empty: %s", name_some(folders.empty))
        labels, names = [item.label for item in folders.items], [str(item.path) for item in folders.items]
    labels = as_known(labels, model.contents.classes)
    if unknown := sorted(set(labels) - set(model.contents.classes)):
        raise InputError(
            f"The model does not know the classes {name_some(unknown)}. Teach them, or move them out of the folder."
        )

    if not arguments.folder.is_file():
        rows = extract_items(model.network, folders.items)
    taught = int(np.isin(row_digests(rows), list(model.contents.digests)).sum())
    labels, answers = list(map(str, labels)), map(str, model.predict(rows.features))
    wrong = [
        {"path": name, "label": label, "answer": answer}
        for name, label, answer in zip(names, labels, answers, strict=True)
        if label != answer
    ]
    totals, misses = Counter(labels), Counter(mistake["label"] for mistake in wrong)
    by_class = [
        {"label": label, "count": count, "accuracy": round(100 - 100 * misses[label] / count, 1)}
        for label, count in sorted(totals.items())
    ]
    accuracy = 100 - 100 * len(wrong) / len(labels)
    if taught:
        log.warning(
            "%d of these %d were taught to the model, so this overstates its accuracy on new ones.", taught, len(labels)
        )
    if arguments.json:
        print(
            json.dumps(
                {"accuracy": accuracy, "count": len(labels), "taught": taught, "classes": by_class, "wrong": wrong},
                indent=1,
            )
        )
        return
    print_table(Table("classes", "", ["class", "files", "accuracy"], [list(row.values()) for row in by_class]))
    if wrong:
        print_table(Table("wrong", "Wrong answers", ["file", "class", "answer"], [list(row.values()) for row in wrong]))
    print(f"Accuracy: {accuracy:.1f}% ({len(labels) - len(wrong)} of {len(labels)})")
