"""Inputs past and at the limits of docs/formats.md. `python -m tests.limits FOLDER past|at` reads them under caps."""

import io
import json
import resource
import shutil
import signal
import struct
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

import cli
from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.evaluation import split_files
from fewforge.features import FeatureSet
from fewforge.media import captions, ranges, tables
from fewforge.media.folders import read_class_folders
from fewforge.media.images import read_image
from fewforge.media.sizes import MAX_PIXELS
from fewforge.media.videos import read_frames, sample_pictures
from fewforge.model import checking
from fewforge.utils import yaml_files
from fewforge.utils.files import MAX_TEXT_BYTES
from tests.datamodules.matlab import save_7_3
from tests.datamodules.test_fuzz import FRAMES, PARSERS, STORED
from tests.media.drawing import tiff_bytes, write_clip
from tests.samples import write

MEMORY_BYTES = 3 * 2**30
# Of the processor's time, for each input.
SECONDS = {"past": 10, "at": 120}
SPANS_HEADER = "file_name,start,end,label,text\n"
ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


def hollow(path, size):
    """A file that takes no room on the disk."""
    with write(path, b"").open("r+b") as file:
        file.truncate(size)
    return path


def patched(name, old, new):
    """The fuzz tests' sample of that name, with a claim that its content does not bear out."""
    content, parse = PARSERS[name]
    assert old in content
    return lambda folder: parse(write(folder / name, content.replace(old, new, 1)))


def parsed(name, content):
    return lambda folder: PARSERS[name][1](write(folder / name, content))


def with_pictures(name, content):
    """A class folder with a text file, whose content may be just a size."""

    def read(folder):
        write(folder / "cat/a.png", PARSERS["a.png"][0])
        hollow(folder / name, content) if isinstance(content, int) else write(folder / name, content())
        return read_class_folders(folder).items

    return read


def spans(content, seconds=2):
    def read(folder):
        write_clip(folder / "a.mp4", FRAMES[:1] * seconds, "mpeg4", rate=1)
        table = folder / "spans.csv"
        hollow(table, content) if isinstance(content, int) else write(table, SPANS_HEADER + content())
        return ranges.read_ranges(table).items

    return read


def arrays(**claims):
    """A feature file whose arrays are only headers."""

    def read(folder):
        np.savez(path := folder / "rows.npz", **{"features": np.ones((2, 2)), "labels": [0, 1]})
        with zipfile.ZipFile(path, "a") as archive:
            for key, (kind, shape) in claims.items():
                header = {"descr": kind, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(data := io.BytesIO(), header)
                archive.writestr(f"{key}.npy", data.getvalue())
        return FeatureSet.load(path)

    return read


def network_with_wide_layers(folder):
    weights, parse = PARSERS["network.safetensors"]
    length = int.from_bytes(weights[:8], "little")
    settings = weights[8 : 8 + length].replace(b'hidden\\": 8', b'hidden\\": 800000000')
    parse(write(folder / "network.safetensors", struct.pack("<Q", len(settings)) + settings + weights[8 + length :]))


def tiff_that_claims(side, pages=1):
    def read(folder):
        values = np.ones((pages, 8, 8), "u2")
        path = write(folder / "a.tiff", tiff_bytes(values, photometric="minisblack", metadata=None, compression="zlib"))
        with tifffile.TiffFile(path, mode="r+") as file:
            for page in file.pages:
                for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                    page.tags[tag].overwrite(side)
        read_image(path)

    return read


def heic_that_claims(folder):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(data := io.BytesIO())
    stated, claimed = (b"ispe" + struct.pack(">III", 0, side, side) for side in (64, 16_000))
    read_image(write(folder / "a.heic", data.getvalue().replace(stated, claimed)))


def gif_of_eight_days(folder):
    frames = [Image.new("L", (1, 1), number % 2 * 255) for number in range(1100)]
    frames[0].save(path := folder / "a.gif", save_all=True, append_images=frames[1:], duration=655_350)
    sample_pictures(path, 2)


def mat_that_claims(folder):
    import h5py

    save_7_3(path := folder / "version-7.3.mat", {"labels": np.ones((1, 1))})
    with h5py.File(path, "r+") as file:
        file.create_dataset("features", (10**5, 10**4), "f8", chunks=True)
    PARSERS[path.name][1](path)


def model_with(name, size):
    def read(folder):
        model = shutil.copytree(STORED / "model", folder / "model")
        (path,) = model.glob(name)
        hollow(path, size) if name == "model.json" else write(path, struct.pack("<Q", size))
        Classifier.load(model)

    return read


def command(*words):
    cli.main([*map(str, words), "--debug"])


def too_many_to_check(folder):
    rows = checking.MOST_FILES + 1
    np.savez(path := folder / "rows.npz", features=np.arange(rows)[:, None], labels=np.arange(rows) % 2)
    command("check", path)


def plugin(text):
    return lambda folder: command("info", folder, "--plugin", write(folder / "part.yaml", text))


def split(name, content):
    return lambda folder: split_files.read_split(
        hollow(folder / name, content) if isinstance(content, int) else write(folder / name, content())
    )


def chain_of_configs(length):
    def read(folder):
        from commands.runner.config_files import lineage

        for number in range(length):
            write(folder / f"{number}.yaml", f"extends: {number + 1}.yaml")
        write(folder / f"{length}.yaml", "name: last")
        return lineage(folder / "0.yaml")

    return read


def largest_tiff(folder):
    side = int(MAX_PIXELS**0.5)
    tiles = (np.full((1024, 1024), number, "u2") for number in range((side // 1024 + 1) ** 2))
    path = folder / "a.tiff"
    tifffile.imwrite(path, tiles, shape=(side, side), dtype="u2", tile=(1024, 1024), compression="zlib")
    return read_image(path, 224).size


def long_animation(folder):
    frames = [Image.new("L", (1, 1), number % 2 * 255) for number in range(900)]
    frames[0].save(path := folder / "a.gif", save_all=True, append_images=frames[1:], duration=655_350)
    return list(read_frames(path))


metadata, caption = partial(with_pictures, "metadata.csv"), partial(with_pictures, "cat/a.txt")
WIDE_ROW = "b.png" + ",x" * 8 + "\n"

# Each with a part of the message that refuses it.
PAST = {
    "a sequence's frame": (
        patched("raw.seq", struct.pack("<3I", 8, 8, 24), struct.pack("<3I", 60_000, 60_000, 24)),
        "limit",
    ),
    "a blob": (parsed("a.fc6-1", struct.pack("<6i", *[2**30] * 6)), "at most"),
    "a pickle's size": (lambda folder: PARSERS["text.pickle"][1](hollow(folder / "a.pickle", 2**33 + 1)), "8 GiB"),
    "a pickle's memo": (parsed("binary.pickle", b"\x80\x02]r\xff\xff\xff\x7f."), "claims more"),
    "a pickle's bytes": (parsed("text.pickle", b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b"."), "not a pickle"),
    "a network's layers": (network_with_wide_layers, "damaged"),
    "a MAT file's texts": (patched("version-5.mat", struct.pack("<2i", 2, 1), struct.pack("<2i", 2**30, 9)), "texts"),
    "a MAT file's values": (mat_that_claims, "claims more"),
    "a MAT file's size": (lambda folder: PARSERS["version-5.mat"][1](hollow(folder / "a.mat", 2**35 + 1)), "32 GiB"),
    "a TIFF's pixels": (tiff_that_claims(16_000), "pixels, and the limit"),
    "a TIFF's channels": (tiff_that_claims(15_000, pages=5), "values, and the limit"),
    "a HEIC's pixels": (heic_that_claims, "pixels, and the limit"),
    "an animation's pixels": (patched("moving.gif", b"9a\x08\0\x08\0", b"9a\0\x40\0\x40"), "pixels, and the limit"),
    "an animation's length": (gif_of_eight_days, "7 days"),
    "a feature file's values": (arrays(text_features=("<f4", (10**6, 10**6))), "not a readable feature file"),
    "a feature file's empty texts": (arrays(backbone=("<U0", (10**12,))), "not a readable feature file"),
    "a feature file's empty rows": (arrays(text_features=("<f4", (10**12, 0))), "claims more"),
    "a manifest's size": (model_with("model.json", MAX_TEXT_BYTES + 1), "256 MiB"),
    "a model's header": (model_with("examples.*", 2**40), "damaged"),
    "a table's size": (metadata(MAX_TEXT_BYTES + 1), "256 MiB"),
    "a table's rows": (metadata(lambda: "file_name\n" + "a\n" * (tables.MAX_LINES + 1)), "1,000,000 rows"),
    "a table's cells": (metadata(lambda: "file_name" + "," * (tables.MAX_CELLS + 1)), "separators"),
    "a table of spaces": (metadata(lambda: "," + " " * 10**6 + "x"), "no file_name"),
    "a caption file's size": (caption(captions.MAX_CAPTION_BYTES + 1), "16 MiB"),
    "a file's captions": (caption(lambda: "1" * 10**6 + "x\n" + "a\n" * captions.MAX_CAPTIONS), "100 captions"),
    "the size of spans": (spans(ranges.MAX_TABLE_BYTES + 1), "64 MiB"),
    "the rows of spans": (spans(lambda: "a.mp4,0,1,x\n" * (ranges.MAX_ROWS + 1)), "100,000 rows"),
    "a span's captions": (spans(lambda: "".join(f"a.mp4,0,1,x,{n}\n" for n in range(101))), "100 captions"),
    "a split's size": (split("split.json", split_files.MAX_BYTES + 1), "256 MiB"),
    "a split's depth": (split("split.json", lambda: "[" * 10**4), "levels"),
    "a split's size as YAML": (split("split.yaml", lambda: "novel:\n" + "- a\n" * 2**18), "1 MiB"),
    "a chain of configs": (chain_of_configs(21), "20 configs"),
    "YAML's size": (plugin("#" * (yaml_files.MAX_BYTES + 1)), "1 MiB"),
    "YAML's aliases": (plugin(ALIASES), "100,000 values"),
    "YAML that holds itself": (plugin("a: &a [*a]"), "50 levels"),
    "the files to check": (too_many_to_check, "100,000"),
}
AT = {
    "a table's rows and cells": metadata(lambda: "file_name,text,a,b,c,d,e,f,g\n" + WIDE_ROW * tables.MAX_LINES),
    "a table's size": metadata(lambda: "file_name,text\n" + f"b.png,{'x' * 1017}\n" * (MAX_TEXT_BYTES // 1024 - 1)),
    "a caption file's size": caption(lambda: "\n" * (captions.MAX_CAPTION_BYTES - 1) + "a"),
    "the rows of spans": spans(
        lambda: "".join(f"a.mp4,{n / 1000},{n / 1000 + 1},x\n" for n in range(ranges.MAX_ROWS)), seconds=101
    ),
    "a split's size": split(
        "novel.json", lambda: json.dumps({"label_names": ["a"], "image_labels": [0], "x": ["x" * 1020] * (2**18 - 1)})
    ),
    "a split's values as YAML": split("split.yaml", lambda: "novel:\n" + "- abcdefg\n" * (yaml_files.MAX_VALUES - 2)),
    "a chain of configs": chain_of_configs(20),
    "a TIFF's pixels": largest_tiff,
    "an animation's length": long_animation,
}


def main(root, side):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for number, (name, case) in enumerate((PAST if side == "past" else AT).items()):
        (folder := Path(root, str(number))).mkdir()
        print(name, end=": ", flush=True)
        signal.setitimer(signal.ITIMER_PROF, SECONDS[side])  # Its signal ends the process.
        began = time.process_time()
        if side == "past":
            with pytest.raises(InputError, match=case[1]):
                case[0](folder)
        else:
            assert case(folder)
        print(f"{time.process_time() - began:.1f} s")
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
