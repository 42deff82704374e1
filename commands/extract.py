"""`extract`: images or videos, with their captions and sources, to a feature file."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from commands.options import command_parser
from fewforge.errors import InputError

if TYPE_CHECKING:
    from fewforge.backbones import Backbone
    from fewforge.backbones.extraction import Encoded
    from fewforge.media.folders import Item


def main(argv: list[str]) -> int:
    arguments, keys = parse(argv)

    from fewforge.backbones.piles import is_unlabelled

    if arguments.unlabelled or is_unlabelled(arguments.folder):
        return extract_pile(arguments, keys)
    return extract_classes(arguments, keys)


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The command's own arguments, and the Trainer's."""
    parser = command_parser(
        "extract",
        "Turn a folder into a feature file. Finished work is cached, so a stopped extraction carries on.",
        "--trainer.KEY VALUE, such as --trainer.devices 2, shares the files among processes through Lightning.",
    )
    parser.add_argument(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="class folders, unlabelled files, CUB-200, Oxford-102 or a video data set",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--unlabelled", "--unlabeled", action="store_true", help="the sub-folders are not classes")
    parser.add_argument(
        "--backbone", metavar="NAME", help="or a model, to use its own; default: DINOv2-small and SigLIP side by side"
    )
    parser.add_argument("--frames", type=int, metavar="N", help="frames of a video that an image backbone sees")
    parser.add_argument("--text-encoder", metavar="NAME", help="a sentence encoder, or `hashed`; default: MiniLM")
    arguments, keys = parser.parse_known_args(argv)
    if arguments.out.suffix != ".npz":
        parser.error("--out must end in .npz")
    if unknown := [key for key in keys if key.startswith("--") and not key.startswith("--trainer.")] or [
        key for key in keys[:1] if key[0] != "-"
    ]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return arguments, keys


def extract_pile(arguments: argparse.Namespace, keys: list[str]) -> int:
    """One broken file among thousands must not hold up the rest, so it is named and the others are written."""
    from fewforge.backbones.piles import pile_rows, read_pile
    from fewforge.reports.tables import printable

    pile, backbone = read_pile(arguments.folder), open_backbone(arguments)
    if (results := encode(backbone, pile.items, keys)) is None:
        return 0
    unread = [*pile.unread, *(str(result) for result in results if isinstance(result, InputError))]
    for sentence in (*pile.left_out, *unread):
        print(printable(f"fewforge extract: {sentence}"), file=sys.stderr)
    rows = pile_rows(backbone, pile, results)
    rows.save(arguments.out)
    print(f"Wrote {len(rows)} unlabelled rows of {rows.width} features to {arguments.out}")
    if unread:
        print(f"{len(unread)} could not be read, and have no row.", file=sys.stderr)
    return 2 if unread else 0


def extract_classes(arguments: argparse.Namespace, keys: list[str]) -> int:
    from datamodules.datasets import read_listing
    from datamodules.encoding import with_notes
    from fewforge.backbones.extraction import all_or_name, extract_items

    listing, backbone = read_listing(arguments.folder), open_backbone(arguments)
    if (results := encode(backbone, listing.items, keys)) is None:
        return 0
    rows = extract_items(backbone, listing.items, all_or_name(results))
    rows = with_notes(rows, listing, arguments.text_encoder)
    rows.save(arguments.out)
    print(f"Wrote {len(rows)} rows of {rows.width} features in {len(rows.classes)} classes to {arguments.out}")
    if len(rows.classes) == 1:
        print("If the sub-folder is not a class, add --unlabelled.", file=sys.stderr)
    return 0


def open_backbone(arguments: argparse.Namespace) -> "Backbone":
    from fewforge.backbones import DEFAULT_BACKBONE, Backbone
    from fewforge.backbones.own import backbone_name
    from fewforge.media.walking import is_model_folder

    name, frames = arguments.backbone or DEFAULT_BACKBONE, arguments.frames
    if not is_model_folder(Path(name).expanduser()):
        return Backbone(backbone_name(name)) if frames is None else Backbone(backbone_name(name), frames)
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
