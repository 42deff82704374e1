"""`download`: a data set's official archives, checked and unpacked."""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from commands.options import CommandParser
from fewforge.errors import DISK_FULL, InputError

if TYPE_CHECKING:
    from datamodules.datasets import Download

log = logging.getLogger("fewforge.download")

# For the help, which must not wait for torch.
BUILT_IN = ("cub", "flowers", "ucf101", "hmdb51", "olympic", "xian")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("download", "Fetch, check and unpack a data set into DIR/DATASET.")
    parser.reading.add_argument(
        "dataset", metavar="DATASET", help=f"{', '.join(BUILT_IN)}, or your own class path or YAML file"
    )
    parser.writing.add_argument("--out", type=Path, default=Path("data"), metavar="DIR", help="default: data")
    parser.reading.add_argument(
        "--archive", type=Path, action="append", default=[], metavar="FILE", help="a file that you already have"
    )
    parser.reading.add_argument("--mirror", metavar="URL", help="a folder on the web that has the official files")
    parser.reading.add_argument("--no-checksum", action="store_true", help="accept files that were packed again")
    return parser.parse_args(argv)


def main(argv: list[str]) -> None:
    arguments = parse(argv)

    from datamodules.datasets import DATA_SETS, data_set
    from datamodules.formats.archives import unpack
    from fewforge.utils.files import locked

    dataset = data_set(arguments.dataset)
    folder = arguments.out / (arguments.dataset if arguments.dataset in DATA_SETS else type(dataset).__name__.lower())
    if not (dataset.downloads or dataset.by_hand or arguments.archive):
        raise InputError(f"{arguments.dataset} has nothing to download. Choose from {', '.join(BUILT_IN)}.")
    if missing := [path for path in arguments.archive if not path.is_file()]:
        raise InputError(f"{missing[0]} does not exist. Correct --archive.")
    given = {path.name: path for path in arguments.archive}
    with locked(folder):
        for download in dataset.downloads:
            done = folder / f".{download.name}.unpacked"
            if download.name in given or not done.exists():
                wanted = replace(download, checksum=None, size=None) if arguments.no_checksum else download
                unpack(obtain(wanted, given.pop(download.name, None), arguments.mirror, folder), folder)
                done.touch()
        for path in given.values():
            unpack(path, folder)
    if dataset.by_hand_file and not any(folder.rglob(dataset.by_hand_file)):
        advice = dataset.by_hand.replace("{folder}", str(folder))
        if not dataset.downloads:
            raise InputError(advice)
        print(f"One step is left. {advice}", file=sys.stderr)
    print(folder)


def obtain(download: "Download", local: Path | None, mirror: str | None, folder: Path) -> Path:
    import pooch

    if local is None:
        url = f"{mirror.rstrip('/')}/{download.name}" if mirror else download.url
        pooch.get_logger().setLevel("WARNING")
        log.info("Downloading %s", url)
        try:
            local = Path(
                pooch.retrieve(url, None, download.name, folder / ".archives", progressbar=sys.stderr.isatty())
            )
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            raise InputError(
                f"{url} could not be fetched ({type(error).__name__}). "
                f"Get {download.name} some other way, and add it with --archive."
            ) from error
    if download.size and local.stat().st_size != download.size:
        lacks = f"the official file's size of {download.size:,} bytes"
    elif download.checksum and not pooch.hashes.hash_matches(local, download.checksum):
        lacks = f"the published checksum {download.checksum}"
    else:
        return local
    if local.parent == folder / ".archives":
        local.unlink()
    raise InputError(f"{local.name} does not have {lacks}. Get it again, or add --no-checksum.")
