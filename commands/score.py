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
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args(argv)

    from fewforge import Classifier
    from fewforge.errors import InputError, name_some
    from fewforge.features import FeatureSet
    from fewforge.media.folders import read_class_folders
    from fewforge.reports.tables import Table
    from fewforge.reports.terminal import print_table

    model = Classifier.load(arguments.model)
    if arguments.folder.is_file():
        rows = FeatureSet.load(arguments.folder)
        model.check_backbone(rows)
        labels = [str(rows.classes[label]) for label in rows.labels.tolist()]
        inputs, names = rows.features, list(map(str, range(len(rows)) if rows.ids is None else rows.ids))
    else:
        folders = read_class_folders(arguments.folder)
        if folders.empty:
            log.warning("These class folders are empty: %s", name_some(folders.empty))
        labels, names = [item.label for item in folders.items], [str(item.path) for item in folders.items]
        inputs = names  # type: ignore[assignment]
    if unknown := sorted(set(labels) - set(map(str, model.classes_))):
        raise InputError(
            f"The model does not know the classes {name_some(unknown)}. Teach them, or move them out of the folder."
        )

    answers = map(str, model.predict(inputs))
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
    if arguments.json:
        print(json.dumps({"accuracy": accuracy, "count": len(labels), "classes": by_class, "wrong": wrong}, indent=1))
        return
    print_table(Table("classes", "", ["class", "files", "accuracy"], [list(row.values()) for row in by_class]))
    if wrong:
        print_table(Table("wrong", "Wrong answers", ["file", "class", "answer"], [list(row.values()) for row in wrong]))
    print(f"Accuracy: {accuracy:.1f}% ({len(labels) - len(wrong)} of {len(labels)})")
