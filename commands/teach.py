"""`teach`: class folders to a saved model."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewforge.errors import InputError, name_some

if TYPE_CHECKING:
    from fewforge import Classifier


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge teach", description="Turn class folders of images or videos into a saved model."
    )
    parser.add_argument(
        "folder", type=Path, nargs="?", metavar="FOLDER", help="one sub-folder a class, or a feature file"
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
    arguments = parser.parse_args(argv)
    if arguments.start is None and (arguments.folder is None or arguments.forget):
        parser.error("give a FOLDER, and --from MODEL to use --forget")

    from fewforge import Classifier
    from fewforge.media.folders import class_name
    from fewforge.model.store import check_replaceable, is_model
    from fewforge.utils.files import locked

    check_replaceable(arguments.out)
    # Two commands that extend one model in place must take turns, or the first one's classes would be lost.
    with locked(arguments.out, wanted=arguments.start is not None and is_model(arguments.out)):
        if arguments.start:
            model = Classifier.load(arguments.start).use_text_labels()
        else:
            model = Classifier(None) if arguments.folder.is_file() else Classifier()
        model.set_params(**{key: value for key in ("backbone", "method") if (value := getattr(arguments, key))})
        model.forget([class_name(name) for name in arguments.forget])
        if arguments.base:
            model.learn_base(*read_examples(arguments.base, model, is_base=True)[0], keep_classes=arguments.keep_base)
        if arguments.folder:
            examples, descriptions = read_examples(arguments.folder, model, is_base=False)
            if len({*model.classes_.tolist(), *examples[1], *descriptions}) < 2:
                raise InputError(
                    f"{arguments.folder} has fewer than two classes. Give the folder that holds one sub-folder a class."
                )
            if examples[1]:
                model.teach(*examples)
            model.describe(descriptions)
        model.save(arguments.out)
    print_check(model)
    print(f"Saved {len(model.classes_)} classes to {arguments.out}")


def read_examples(
    source: Path, model: "Classifier", is_base: bool
) -> tuple[tuple[Any, list[str], Any], dict[Any, str]]:
    """The arguments of `teach`, and the descriptions. It prints what it found."""
    from dataclasses import replace

    from fewforge.features import FeatureSet
    from fewforge.media.folders import check_no_shared_files, read_class_folders
    from fewforge.media.videos import is_video
    from fewforge.reports.tables import printable

    if source.is_file():
        rows = FeatureSet.load(source)
        model.check_backbone(rows)
        names = list(map(str, rows.classes))
        print(f"Found {len(rows)} rows of features in {len(names)} classes.")
        return (replace(rows, classes=list(names)), names, None), {}

    folders = read_class_folders(source)
    items = folders.items
    as_captions = is_base or model.backbone is None or model.network.text_reader is None
    if as_captions:
        folders.check_filled()
    check_no_shared_files(items)
    counts, videos = Counter(item.label for item in items), sum(is_video(item.path) for item in items)
    kinds = {"image": len(items) - videos, "video": videos, "caption": sum(len(item.captions) for item in items)}
    found = ", ".join(f"{count} {kind}" + "s" * (count > 1) for kind, count in kinds.items() if count) or "no files"
    listed = name_some((f"{name} ({count})" for name, count in counts.items()), 20)
    print(printable(f"Found {found} in {len(counts)} {'base ' * is_base}class{'es' * (len(counts) != 1)}: {listed}"))
    new_and_empty = [name for name in folders.empty if name not in model.classes_.tolist()]
    if new_and_empty:
        print(printable(f"No examples, so known by name or description alone: {name_some(new_and_empty, 20)}"))
    fallback = {name: [text] for name, text in folders.descriptions.items() if as_captions}
    captions = [item.captions or fallback.get(item.label) for item in items]
    descriptions = {} if as_captions else dict.fromkeys(new_and_empty, "") | folders.descriptions
    return ([item.path for item in items], [item.label for item in items], captions), descriptions


def print_check(model: "Classifier") -> None:
    from fewforge.reports.tables import printable

    if (checked := model.cross_validation_) is None:
        print("There are too few examples to tell the accuracy. That takes two in a class.")
        return
    print(f"Cross-validated accuracy: {checked.accuracy:.1f}% on {checked.count} examples")
    if checked.confusions:
        print(
            printable(
                "Most confused: "
                + ", ".join(f"{true} taken for {answer} ({count})" for true, answer, count in checked.confusions[:5])
            )
        )
