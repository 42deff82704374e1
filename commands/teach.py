"""`teach`: class folders to a saved model."""

import argparse
import csv
import json
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from commands.options import command_parser
from fewforge.errors import InputError, name_some

if TYPE_CHECKING:
    from fewforge import Classifier

MOST_LISTED_CLASSES = 20
# Among more examples, only a sample is checked unasked.
MOST_CHECKED = 1000


def parse(argv: list[str]) -> argparse.Namespace:
    parser = command_parser("teach", "Turn class folders of images or videos into a saved model.")
    parser.add_argument(
        "folder", type=Path, nargs="?", metavar="FOLDER", help="one sub-folder per class, or a feature file"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument(
        "--from", dest="start", type=Path, metavar="MODEL", help="add to this model, using its generator"
    )
    parser.add_argument(
        "--classes", type=names, action="extend", metavar="A,B", help="classes to know by their names alone"
    )
    parser.add_argument("--base", type=Path, metavar="FOLDER", help="related, well-filled classes to learn from")
    parser.add_argument("--keep-base", action="store_true", help="make the base classes possible answers too")
    parser.add_argument("--backbone", metavar="NAME", help="default: DINOv2-small and SigLIP side by side")
    parser.add_argument("--method", metavar="NAME", help="default: auto, or that of the --from model")
    for flag, value, job in (
        ("--forget", "CLASS", "remove a class of the --from model"),
        ("--remove", "FILE", "remove an example of the --from model, given as its file or its digest"),
        ("--rename", "OLD=NEW", "rename a class of the --from model, or merge it into another"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=value, help=job)
    parser.add_argument(
        "--replace", action="store_true", help="overwrite the model at --out even if classes or examples are lost"
    )
    parser.add_argument("--json", action="store_true", help="print the accuracy estimate as one JSON object")
    arguments = parser.parse_args(argv)
    if arguments.start is None and (arguments.forget or arguments.remove or arguments.rename):
        parser.error("give --from MODEL to use --forget, --remove or --rename")
    if not (arguments.start or arguments.folder) and len(set(arguments.classes or ())) < 2:
        parser.error('give a FOLDER, or at least two names with commas between them, as in --classes "lemon,lime"')
    return arguments


def names(text: str) -> list[str]:
    """As in a row of CSV, a name with a comma in it goes in double quotes."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from fewforge.backbones.cache import purge
    from fewforge.media.folders import class_name
    from fewforge.model.editing import parse_renames
    from fewforge.model.overwriting import Edits, check_nothing_lost
    from fewforge.model.store import check_replaceable, is_model
    from fewforge.reports.estimate import print_estimate
    from fewforge.reports.tables import printable
    from fewforge.utils.files import locked

    check_replaceable(arguments.out)
    notes, forgotten = sys.stderr if arguments.json else sys.stdout, [class_name(name) for name in arguments.forget]
    # Two commands that extend one model in place must take turns, or the first one's classes would be lost.
    with locked(arguments.out, wanted=arguments.start is not None and is_model(arguments.out)):
        model = opened_model(arguments)
        erased = model.contents.digests - model.forget(forgotten).contents.digests
        renames = parse_renames(model.contents, map(class_name, arguments.rename))
        repeats = teach(model.rename(renames) if renames else model, arguments, notes)
        taught = model.contents.digests
        removed = taught - model.remove(arguments.remove).contents.digests if arguments.remove else set()
        if not model.contents.classes:
            raise InputError("The model would have no classes. Give some examples, or keep a class.")
        if model.is_detector and not (arguments.start or model.contents.digests):
            raise InputError(
                f"{arguments.folder} has no examples. Give the folder that holds one sub-folder per class."
            )
        estimate = model.estimate()
        with locked(arguments.out):
            if not arguments.replace:
                check_nothing_lost(arguments.out, model.contents, Edits(forgotten, removed, renames))
            model.save(arguments.out)
    if forgotten:
        purge(erased - model.contents.digests)
        print(forgetting_notice(model, forgotten), file=notes)
    for old, new in renames.items():
        print(printable(f"The class {old} is now {new}."), file=notes)
    if removed:
        print(f"Removed {counted(len(removed), 'example')}.", file=notes)
    if arguments.json:
        print(json.dumps(estimate.summary()))
    else:
        print_estimate(model)
    print(f"Saved {counted(len(model.classes_), 'class')} to {arguments.out}", file=notes)
    if notice := findings_notice(model, arguments, repeats):
        print(printable(notice), file=notes)


def opened_model(arguments: argparse.Namespace) -> "Classifier":
    from fewforge import Classifier

    if arguments.start:
        model = Classifier.load(arguments.start).use_text_labels()
    else:
        model = Classifier(None) if arguments.folder and arguments.folder.is_file() else Classifier()
    return model.set_params(**{key: value for key in ("backbone", "method") if (value := getattr(arguments, key))})


def teach(model: "Classifier", arguments: argparse.Namespace, notes: TextIO) -> int:
    """Returns how many of the files are exact copies, of which the model keeps one."""
    from fewforge.media.folders import class_name
    from fewforge.model.labelled import count_repeats
    from fewforge.model.labels import as_known

    repeats = 0
    if arguments.base:
        model.learn_base(read_examples(arguments.base, model, "base class", notes), keep_classes=arguments.keep_base)
    if arguments.folder:
        model.teach(examples := read_examples(arguments.folder, model, "class", notes))
        repeats = count_repeats(examples)
    known = model.contents.classes
    if new := [name for name in as_known(map(class_name, arguments.classes or ()), known) if name not in known]:
        model.describe(dict.fromkeys(new, ""))
    return repeats


def read_examples(source: Path, model: "Classifier", kind: str, notes: TextIO) -> Any:
    """What `teach` takes. It says what it found before the long work starts."""
    from dataclasses import replace

    from fewforge.features import FeatureSet
    from fewforge.media.videos import is_video
    from fewforge.model.labelled import read_labelled
    from fewforge.reports.tables import printable

    folders = read_labelled(source, model.contents.all_classes)
    if isinstance(rows := folders, FeatureSet):
        print(f"Found {len(rows)} rows of features in {counted(len(rows.classes), kind)}.", file=notes)
        return replace(rows, classes=list(map(str, rows.classes)))

    assert not isinstance(folders, FeatureSet)
    items = folders.items
    counts, videos = Counter(item.label for item in items), sum(is_video(item.path) for item in items)
    files = {"image": len(items) - videos, "video": videos, "caption": sum(len(item.captions) for item in items)}
    found = ", ".join(counted(count, noun) for noun, count in files.items() if count) or "no files"
    listed = name_some((f"{name} ({count})" for name, count in counts.items()), MOST_LISTED_CLASSES)
    print(printable(f"Found {found} in {counted(len(counts), kind)}: {listed}"), file=notes)
    if folders.empty:
        print(printable(f"These folders have no examples: {name_some(folders.empty, MOST_LISTED_CLASSES)}"), file=notes)
    if len(counts) == 1 and not model.contents.classes and len({item.path.parent for item in items}) > 1:
        inner = source / items[0].path.relative_to(source).parts[0]
        print(printable(f"All files count as one class. If {inner} holds the class folders, give that."), file=notes)
    return folders


def findings_notice(model: "Classifier", arguments: argparse.Namespace, repeats: int) -> str:
    from fewforge.reports.findings import counted_findings

    if not (found := counted_findings(model.check(MOST_CHECKED), repeats)):
        return ""
    examples = model.contents.examples
    among = f"About {MOST_CHECKED} of the examples" if examples and len(examples) > MOST_CHECKED else "The examples"
    words = ["fewforge", "check", str(arguments.out if arguments.start and not repeats else arguments.folder)]
    if arguments.backbone and not arguments.start and arguments.folder.is_dir():
        words += ["--backbone", arguments.backbone]
    elif arguments.start and not repeats and arguments.folder and arguments.folder.is_dir():
        words += ["--examples", str(arguments.folder)]
    return f"{among} include {found}. To see them, run: {shlex.join(words)}"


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
