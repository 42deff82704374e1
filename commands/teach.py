"""`teach`: class folders to a saved model."""

import argparse
import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from commands.file_options import add_frame_folders_flag
from commands.labelled_options import (
    DEFAULT_BACKBONES,
    add_labelled_flags,
    check_labelled_flags,
    labelled_words,
    read_source,
)
from commands.options import CommandParser
from fewforge.errors import InputError, name_some

if TYPE_CHECKING:
    from fewforge import Classifier
    from fewforge.features import FeatureSet
    from fewforge.media.folders import ClassFolders

# Among more examples, only a sample is checked unasked.
MOST_CHECKED = 1000


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("teach", "Turn class folders of images or videos into a saved model.")
    add_labelled_flags(parser, "one sub-folder per class, a data set or a feature file")
    add_frame_folders_flag(parser)
    parser.writing.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="the folder to save the model in"
    )
    parser.editing.add_argument(
        "--from", dest="start", type=Path, metavar="MODEL", help="add to this model, using its generator"
    )
    parser.reading.add_argument(
        "--classes", type=names, action="extend", metavar="A,B", help="classes to know by their names alone"
    )
    parser.reading.add_argument(
        "--base", type=Path, metavar="FOLDER", help="related, well-filled classes to learn from"
    )
    parser.reading.add_argument("--keep-base", action="store_true", help="make the base classes possible answers too")
    parser.networks.add_argument("--backbone", metavar="NAME", help=DEFAULT_BACKBONES)
    parser.networks.add_argument("--method", metavar="NAME", help="default: auto, or that of the --from model")
    for flag, value, job in (
        ("--forget", "CLASS", "remove a class of the --from model"),
        ("--remove", "FILE", "remove an example of the --from model, given as its file, folder or digest"),
        ("--rename", "OLD=NEW", "rename a class of the --from model, or merge it into another"),
    ):
        parser.editing.add_argument(flag, action="append", default=[], metavar=value, help=job)
    parser.writing.add_argument(
        "--replace", action="store_true", help="overwrite the model at --out even if classes or examples are lost"
    )
    parser.writing.add_argument("--json", action="store_true", help="print the accuracy estimate as one JSON object")
    arguments = parser.parse_args(argv)
    check_labelled_flags(parser, arguments, needed=False)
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

    from fewforge import Classifier
    from fewforge.backbones.cache import purge
    from fewforge.media.folders import class_name
    from fewforge.model.editing import parse_renames
    from fewforge.model.labelled import count_repeats
    from fewforge.model.overwriting import Edits, check_nothing_lost
    from fewforge.model.store import check_replaceable, is_model
    from fewforge.reports.estimate import print_estimate
    from fewforge.reports.lessons import counted
    from fewforge.reports.tables import printable
    from fewforge.utils.files import locked

    check_replaceable(arguments.out)
    notes, forgotten = sys.stderr if arguments.json else sys.stdout, [class_name(name) for name in arguments.forget]
    # Two commands that extend one model in place must take turns, or the first one's classes would be lost.
    with locked(arguments.out, wanted=arguments.start is not None and is_model(arguments.out)):
        earlier = arguments.start and Classifier.load(arguments.start).use_text_labels()
        base, examples = read_sources(arguments, earlier.contents.all_classes if earlier else [], notes)
        model = set_up(earlier, arguments, examples)
        erased = model.contents.digests - model.forget(forgotten).contents.digests
        renames = parse_renames(model.contents, map(class_name, arguments.rename))
        teach(model.rename(renames) if renames else model, base, examples, arguments, notes)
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
            purge(erased - model.contents.digests)  # Once the model is saved, nothing tells what was to be erased.
            model.save(arguments.out)
    if forgotten:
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
    if notice := findings_notice(model, arguments, count_repeats(examples) if examples else 0):
        print(printable(notice), file=notes)


def read_sources(
    arguments: argparse.Namespace, known: list[Any], notes: TextIO
) -> "list[FeatureSet | ClassFolders | None]":
    """The base classes and the examples. It says what it found before the long work starts."""
    from dataclasses import replace

    from fewforge.features import FeatureSet
    from fewforge.media.folders import has_frame_folders
    from fewforge.reports.lessons import found_lines

    def read(source: Path | None, other: Path | None, kind: str, **form: Any) -> "FeatureSet | ClassFolders | None":
        if source is None:
            return None
        # The flag may be meant for the other folder alone.
        frames = arguments.frame_folders and (not other or bool(form.get("annotations")) or has_frame_folders(source))
        found = read_source(source, known, frames, **form)
        print(*found_lines(found, source, kind, is_first=not known), sep="\n", file=notes)
        return replace(found, classes=list(map(str, found.classes))) if isinstance(found, FeatureSet) else found

    return [
        read(arguments.base, arguments.folder, "base class"),
        read(arguments.folder, arguments.base, "class", annotations=arguments.annotations, layout=arguments.layout),
    ]


def set_up(earlier: "Classifier | None", arguments: argparse.Namespace, examples: object) -> "Classifier":
    from fewforge import Classifier
    from fewforge.features import FeatureSet

    model = earlier or (Classifier(None) if isinstance(examples, FeatureSet) else Classifier())
    return model.set_params(**{key: value for key in ("backbone", "method") if (value := getattr(arguments, key))})


def teach(model: "Classifier", base: Any, examples: Any, arguments: argparse.Namespace, notes: TextIO) -> None:
    from fewforge.media.folders import ClassFolders, class_name
    from fewforge.model.labels import as_known

    encoders = model.contents.encoders
    first_choice = encoders.backbone if encoders.is_undecided else None
    if isinstance(base, ClassFolders) and isinstance(examples, ClassFolders):
        # Base classes are learned first, but the backbone must suit all classes that are possible answers.
        encoders.choose_for([*examples.items, *(base.items if arguments.keep_base or not examples.items else ())])
        encoders.is_undecided = False
    if base:
        model.learn_base(base, keep_classes=arguments.keep_base)
    if examples:
        model.teach(examples)
    if first_choice not in (None, encoders.backbone):
        print(f"The backbone is the default for video, {encoders.backbone}.", file=notes)
    known = model.contents.classes
    if new := [name for name in as_known(map(class_name, arguments.classes or ()), known) if name not in known]:
        model.describe(dict.fromkeys(new, ""))


def findings_notice(model: "Classifier", arguments: argparse.Namespace, repeats: int) -> str:
    from fewforge.reports.findings import counted_findings

    if not (found := counted_findings(model.check(MOST_CHECKED), repeats)):
        return ""
    examples = model.contents.examples
    among = f"About {MOST_CHECKED} of the examples" if examples and len(examples) > MOST_CHECKED else "The examples"
    words = [
        "fewforge",
        "check",
        *([str(arguments.out)] if arguments.start and not repeats else labelled_words(arguments)),
    ]
    if arguments.backbone and not arguments.start and (arguments.layout or arguments.folder.is_dir()):
        words += ["--backbone", arguments.backbone]
    elif arguments.start and not repeats and arguments.folder and arguments.folder.is_dir():
        words += ["--examples", str(arguments.folder), *["--frame-folders"] * arguments.frame_folders]
    return f"{among} include {found}. To see them, run: {command_line(words)}"


def command_line(words: list[str]) -> str:
    """Windows's command prompt takes no single quotes."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def forgetting_notice(model: "Classifier", forgotten: list[str]) -> str:
    """What a trained network has learned cannot be taken out of it."""
    from fewforge.reports.tables import printable

    networks = [*model.contents.generators.values(), *model.contents.encoders.trained_networks.values()]
    trained = {str(name) for network in networks for name in network.provenance.get("classes", ())}
    notice = f"Removed the examples of {name_some(forgotten)} from the model and from the feature cache."
    if kept := sorted(trained & set(forgotten)):
        notice += f" The model's networks were trained on {name_some(kept)}. They keep that, and the name."
    return printable(notice)
