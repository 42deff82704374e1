"""`teach`: class folders to a saved model."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from fewforge.errors import InputError, name_some

if TYPE_CHECKING:
    from fewforge import Classifier

MOST_LISTED_CLASSES = 20


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge teach", description="Turn class folders of images or videos into a saved model."
    )
    parser.add_argument(
        "folder", type=Path, nargs="?", metavar="FOLDER", help="one sub-folder per class, or a feature file"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument(
        "--from", dest="start", type=Path, metavar="MODEL", help="add to this model, using its generator"
    )
    parser.add_argument("--base", type=Path, metavar="FOLDER", help="related, well-filled classes to learn from")
    parser.add_argument("--keep-base", action="store_true", help="make the base classes possible answers too")
    parser.add_argument("--backbone", metavar="NAME", help="default: DINOv2-small and SigLIP side by side")
    parser.add_argument("--method", metavar="NAME", help="default: auto, or that of the --from model")
    parser.add_argument(
        "--forget", action="append", default=[], metavar="CLASS", help="remove a class of the --from model"
    )
    parser.add_argument(
        "--replace", action="store_true", help="overwrite the model at --out even if classes or examples are lost"
    )
    parser.add_argument("--json", action="store_true", help="print the accuracy estimate as one JSON object")
    arguments = parser.parse_args(argv)
    if arguments.start is None and (arguments.folder is None or arguments.forget):
        parser.error("give a FOLDER, and --from MODEL to use --forget")

    from fewforge.backbones.cache import purge
    from fewforge.media.folders import class_name
    from fewforge.model.overwriting import check_nothing_lost
    from fewforge.model.store import check_replaceable, is_model
    from fewforge.reports.estimate import print_estimate
    from fewforge.utils.files import locked

    check_replaceable(arguments.out)
    notes, forgotten = sys.stderr if arguments.json else sys.stdout, [class_name(name) for name in arguments.forget]
    # Two commands that extend one model in place must take turns, or the first one's classes would be lost.
    with locked(arguments.out, wanted=arguments.start is not None and is_model(arguments.out)):
        model = opened_model(arguments)
        before = model.contents.digests
        teach(model.forget(forgotten), arguments, notes)
        estimate = model.estimate()
        with locked(arguments.out):
            if not arguments.replace:
                check_nothing_lost(arguments.out, model.contents, forgotten)
            model.save(arguments.out)
    if forgotten:
        purge(before - model.contents.digests)
        print(forgetting_notice(model, forgotten), file=notes)
    if arguments.json:
        print(json.dumps(estimate.summary()))
    else:
        print_estimate(estimate)
    print(f"Saved {len(model.classes_)} classes to {arguments.out}", file=notes)


def opened_model(arguments: argparse.Namespace) -> "Classifier":
    from fewforge import Classifier

    if arguments.start:
        model = Classifier.load(arguments.start).use_text_labels()
    else:
        model = Classifier(None) if arguments.folder.is_file() else Classifier()
    return model.set_params(**{key: value for key in ("backbone", "method") if (value := getattr(arguments, key))})


def teach(model: "Classifier", arguments: argparse.Namespace, notes: TextIO) -> None:
    if arguments.base:
        model.learn_base(read_examples(arguments.base, "base class", notes)[0], keep_classes=arguments.keep_base)
    if arguments.folder:
        examples, classes = read_examples(arguments.folder, "class", notes)
        if len({*model.classes_.tolist(), *classes}) < 2:
            raise InputError(
                f"{arguments.folder} has fewer than two classes. Give the folder that holds one sub-folder per class."
            )
        model.teach(examples)


def read_examples(source: Path, kind: str, notes: TextIO) -> tuple[Any, list[str]]:
    """What `teach` takes, and its classes. It says what it found before the long work starts."""
    from dataclasses import replace

    from fewforge.features import FeatureSet
    from fewforge.media.folders import read_class_folders
    from fewforge.media.videos import is_video
    from fewforge.reports.tables import printable

    if source.is_file():
        rows = FeatureSet.load(source)
        names = list(map(str, rows.classes))
        print(f"Found {len(rows)} rows of features in {counted(len(names), kind)}.", file=notes)
        return replace(rows, classes=list(names)), names

    folders = read_class_folders(source)
    items = folders.items
    counts, videos = Counter(item.label for item in items), sum(is_video(item.path) for item in items)
    files = {"image": len(items) - videos, "video": videos, "caption": sum(len(item.captions) for item in items)}
    found = ", ".join(counted(count, noun) for noun, count in files.items() if count) or "no files"
    listed = name_some((f"{name} ({count})" for name, count in counts.items()), MOST_LISTED_CLASSES)
    print(printable(f"Found {found} in {counted(len(counts), kind)}: {listed}"), file=notes)
    if folders.empty:
        print(printable(f"These folders have no examples: {name_some(folders.empty, MOST_LISTED_CLASSES)}"), file=notes)
    return folders, [*counts, *folders.empty]


def forgetting_notice(model: "Classifier", forgotten: list[str]) -> str:
    """What a trained network has learned cannot be taken out of it."""
    from fewforge.reports.tables import printable

    networks = [*model.contents.generators.values(), *model.contents.encoders.trained_networks.values()]
    trained = {str(name) for network in networks for name in network.provenance.get("classes", ())}
    notice = f"Removed the examples of {name_some(forgotten)} from the model and from the feature cache."
    if kept := sorted(trained & set(forgotten)):
        notice += f" The model's networks were trained on {name_some(kept)}. They keep that, and the name."
    return printable(notice)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
