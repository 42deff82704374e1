"""`download`: a data set's official archives, checked and unpacked."""

import argparse
import sys
from pathlib import Path

from datamodules.datasets.downloads import DATA_SETS, Download
from fewforge.errors import InputError


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge download", description="Fetch, check and unpack a data set into DIR/DATASET."
    )
    parser.add_argument("dataset", choices=DATA_SETS, metavar="DATASET", help=", ".join(DATA_SETS))
    parser.add_argument("--out", type=Path, default=Path("data"), metavar="DIR", help="default: data")
    parser.add_argument(
        "--archive", type=Path, action="append", default=[], metavar="FILE", help="a file that you already have"
    )
    parser.add_argument("--mirror", metavar="URL", help="a folder on the web that has the official files")
    parser.add_argument("--no-checksum", action="store_true", help="accept files that were packed again")
    arguments = parser.parse_args(argv)

    from datamodules.formats.archives import unpack
    from fewforge.utils.files import locked

    dataset, folder = DATA_SETS[arguments.dataset], arguments.out / arguments.dataset
    if missing := [path for path in arguments.archive if not path.is_file()]:
        raise InputError(f"{missing[0]} does not exist. Correct --archive.")
    given = {path.name: path for path in arguments.archive}
    with locked(folder):
        for download in dataset.downloads:
            done = folder / f".{download.name}.unpacked"
            if download.name in given or not done.exists():
                checksum = None if arguments.no_checksum else download.checksum
                unpack(obtain(download, checksum, given.pop(download.name, None), arguments.mirror, folder), folder)
                done.touch()
        for path in given.values():
            unpack(path, folder)
    if dataset.then and not any(folder.rglob(dataset.then)):
        advice = dataset.by_hand.format(folder=folder)
        if not dataset.downloads:
            raise InputError(advice)
        print(f"One step is left. {advice}", file=sys.stderr)
    print(folder)


def obtain(download: Download, checksum: str | None, local: Path | None, mirror: str | None, folder: Path) -> Path:
    import pooch

    if local is None:
        url = f"{mirror.rstrip('/')}/{download.name}" if mirror else download.url
        pooch.get_logger().setLevel("WARNING")
        try:
            local = Path(
                pooch.retrieve(url, None, download.name, folder / ".archives", progressbar=sys.stderr.isatty())
            )
        except OSError as error:
            raise InputError(
                f"{url} could not be fetched ({type(error).__name__}). "
                f"Get {download.name} some other way, and add it with --archive."
            ) from error
    if checksum and not pooch.hashes.hash_matches(local, checksum):
        if local.parent == folder / ".archives":
            local.unlink()
        raise InputError(
            f"{local.name} does not have the published checksum {checksum}. Get it again, or add --no-checksum."
        )
    return local
