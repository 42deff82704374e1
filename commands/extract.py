"""`extract`: images or videos, with their captions and sources, to a feature file."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge extract",
        description="Turn a data set into a feature file. Finished work is cached, so a stopped extraction carries on.",
        epilog="--trainer.KEY VALUE, such as --trainer.devices 2, shares the files among processes through Lightning.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="class folders, CUB-200, Oxford-102 or a video data set"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--backbone", metavar="NAME", help="default: DINOv2-small and SigLIP side by side")
    parser.add_argument(
        "--frames", type=int, default=4, metavar="N", help="frames of a video that an image backbone sees"
    )
    parser.add_argument("--text-encoder", metavar="NAME", help="a sentence encoder, or `hashed`; default: MiniLM")
    arguments, keys = parser.parse_known_args(argv)
    if arguments.out.suffix != ".npz":
        parser.error("--out must end in .npz")
    if unknown := [key for key in keys if key.startswith("--") and not key.startswith("--trainer.")] or [
        key for key in keys[:1] if key[0] != "-"
    ]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")

    from dataclasses import replace

    from datamodules.datasets import read_listing as read_any
    from fewforge.backbones import DEFAULT_BACKBONE, Backbone
    from fewforge.backbones.extraction import extract_items
    from fewforge.backbones.text import SENTENCE_ENCODER, encode_captions
    from fewforge.evaluation.splits import named_classes

    listing = read_any(arguments.folder)
    name, encoded = arguments.backbone or DEFAULT_BACKBONE, None
    if keys:
        from commands.lightning_setup import parse_trainer
        from lightning_modules.extraction import extract_on_ranks

        if (encoded := extract_on_ranks(parse_trainer(keys), name, arguments.frames, listing.items)) is None:
            return
    rows = extract_items(Backbone(name, arguments.frames), listing.items, encoded)
    rows = replace(rows, descriptions=dict(listing.descriptions.items()))
    if listing.text is not None:
        rows = replace(rows, text=listing.text, text_encoder=listing.text_encoder)
    elif any(item.captions for item in listing.items):
        encoder = arguments.text_encoder or SENTENCE_ENCODER
        rows = replace(
            rows, text=encode_captions(encoder, [item.captions for item in listing.items]), text_encoder=encoder
        )
    if listing.novel:
        rows = replace(rows, novel=named_classes(rows, listing.novel, "The list of novel classes")[rows.labels].numpy())
    rows.save(arguments.out)
    print(f"Wrote {len(rows)} rows of {rows.width} features in {len(rows.classes)} classes to {arguments.out}")
