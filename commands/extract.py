"""`extract`: images or videos, with their captions and sources, to a feature file."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from commands.file_options import add_frame_folders_flag
from commands.labelled_options import DEFAULT_BACKBONES, add_labelled_flags, check_labelled_flags
from commands.options import CommandParser
from fewforge.errors import InputError

if TYPE_CHECKING:
    from datamodules.listing import Listing
    from fewforge.backbones import Backbone
    from fewforge.backbones.extraction import Encoded
    from fewforge.media.folders import Item


def main(argv: list[str]) -> int:
    arguments, keys = parse(argv)

    from fewforge.backbones.piles import is_unlabelled

    has_labels = arguments.annotations or arguments.layout
    if arguments.unlabelled or (not has_labels and is_unlabelled(arguments.folder, arguments.frame_folders)):
        return extract_pile(arguments, keys)
    return extract_classes(arguments, keys)


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The command's own arguments, and the Trainer's."""
    parser = CommandParser(
        "extract",
        "Turn a folder into a feature file. Finished work is cached, so a stopped extraction carries on.",
        "--trainer.KEY VALUE, such as --trainer.devices 2, shares the files among processes through Lightning.",
    )
    add_labelled_flags(parser, "class folders, unlabelled files, CUB-200, Oxford-102 or a video data set")
    add_frame_folders_flag(parser)
    parser.writing.add_argument("--out", type=Path, required=True, metavar="FILE.npz", help="the feature file")
    parser.reading.add_argument(
        "--unlabelled", "--unlabeled", action="store_true", help="the sub-folders are not classes"
    )
    parser.networks.add_argument("--backbone", metavar="NAME", help=f"or a model, to use its own; {DEFAULT_BACKBONES}")
    parser.networks.add_argument(
        "--frames", type=int, metavar="N", help="frames of a video that an image backbone sees"
    )
    parser.networks.add_argument(
        "--text-encoder", metavar="NAME", help="a sentence encoder, or `hashed`; default: MiniLM"
    )
    # FOLDER may be left out, so the value of a Trainer's key must not be taken for it.
    words = list(argv)
    keys = []
    while (at := next((at for at, word in enumerate(words) if word.startswith("--trainer.")), None)) is not None:
        end = at + (1 if "=" in words[at] else 2)
        keys += words[at:end]
        del words[at:end]
    arguments = parser.parse_args(words)
    check_labelled_flags(parser, arguments)
    if arguments.unlabelled and (arguments.annotations or arguments.layout):
        parser.error("--annotations and --layout give labels, so leave out --unlabelled")
    if arguments.out.suffix != ".npz":
        parser.error("--out must end in .npz")
    return arguments, keys


def extract_pile(arguments: argparse.Namespace, keys: list[str]) -> int:
    """One broken file among thousands must not hold up the rest, so it is named and the others are written."""
    from fewforge.backbones.piles import pile_rows, read_pile
    from fewforge.reports.tables import printable

    pile = read_pile(arguments.folder, arguments.frame_folders)
    backbone = open_backbone(arguments, pile.items)
    if (results := encode(backbone, pile.items, keys)) is None:
        return 0
    unread = [*pile.unread, *(str(result) for result in results if isinstance(result, InputError))]
    for sentence in (*pile.left_out, *unread):
        print(printable(f"fewforge extract: {sentence}"), file=sys.stderr)
    rows = pile_rows(backbone, pile, results)
    rows.save(arguments.out)
    print(f"Wrote {len(rows)} unlabelled rows of {rows.width} features to {arguments.out}")
    if unread:
        print(
            f"{len(unread)} could not be read, and have no row. Repair or convert them, and run again.", file=sys.stderr
        )
    return 2 if unread else 0


def extract_classes(arguments: argparse.Namespace, keys: list[str]) -> int:
    from datamodules.encoding import with_notes
    from fewforge.backbones.extraction import all_or_name, extract_items

    listing = listing_of(arguments)
    backbone = open_backbone(arguments, listing.items)
    if (results := encode(backbone, listing.items, keys)) is None:
        return 0
    rows = extract_items(backbone, listing.items, all_or_name(results))
    rows = with_notes(rows, listing, arguments.text_encoder)
    rows.save(arguments.out)
    print(f"Wrote {len(rows)} rows of {rows.width} features in {len(rows.classes)} classes to {arguments.out}")
    if len(rows.classes) == 1 and not (arguments.annotations or arguments.layout):
        print("If the sub-folder is not a class, add --unlabelled.", file=sys.stderr)
    return 0


def listing_of(arguments: argparse.Namespace) -> "Listing":
    from datamodules.datasets import Listing, read_listing
    from fewforge.evaluation.split_files import read_class_list
    from fewforge.media.folders import ClassFolders
    from fewforge.model.labelled import read_labelled

    if not (arguments.annotations or arguments.frame_folders):
        return read_listing(arguments.folder, arguments.layout)
    folders = read_labelled(arguments.folder, (), arguments.frame_folders, arguments.annotations)
    if not isinstance(folders, ClassFolders):
        raise InputError(f"{arguments.folder} holds features already. Give a folder of clips.")
    folders.check_filled()
    novel = read_class_list(file) if (file := arguments.folder / "testclasses.txt").is_file() else None
    return Listing(folders.items, novel, descriptions=folders.descriptions)


def open_backbone(arguments: argparse.Namespace, items: Sequence["Item"]) -> "Backbone":
    from fewforge.backbones import Backbone, named_or_default
    from fewforge.media.walking import is_model_folder

    name, frames = arguments.backbone, arguments.frames
    if not (name and is_model_folder(Path(name).expanduser())):
        if frames is None:
            return Backbone(named_or_default(name, items))
        return Backbone(named_or_default(name, ()), frames)  # Only image networks take a number of frames.
    from fewforge import Classifier

    backbone = Classifier.load(Path(name).expanduser()).network
    if frames not in (None, backbone.frames):
        raise InputError(f"The model {name} sees {backbone.frames} frames per video. Leave --frames out.")
    return backbone


def encode(backbone: "Backbone", items: Sequence["Item"], keys: list[str]) -> "list[Encoded | InputError] | None":
    """Each item's result, or None on all ranks but the first, which writes the file."""
    from fewforge.backbones.extraction import extract

    if not (keys and items):
        return extract(backbone, items)
    from commands.lightning_setup import parse_trainer
    from lightning_modules.extraction import extract_on_ranks

    trainer, precision = parse_trainer(keys)
    results = extract_on_ranks(trainer, backbone, items, precision)
    return results if trainer.is_global_zero else None
