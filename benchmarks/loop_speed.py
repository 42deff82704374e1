"""The time and memory of the labelling loop's commands with the default backbone, from an empty feature cache.

The 2,000 photos are birds of CUB-200. The larger piles are links to those, so all of their files are cached.
"""

import argparse
import os
import resource
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.photos import data_folder
from benchmarks.processes import measured
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

PHOTOS, FILES_PER_FOLDER, EXAMPLES_PER_CLASS = 2000, 1000, 2
CLI = Path(__file__).parents[1] / "cli.py"


def linked(folder: Path, photos: list[Path], count: int) -> Path:
    for number, photo in enumerate(islice(cycle(photos), count)):
        (own := folder / str(number // FILES_PER_FOLDER)).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.jpg").symlink_to(photo.resolve())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and leave the pages to look at")
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args().keep or Path(scratch))


def measure(work: Path) -> None:
    os.environ["FEWFORGE_CACHE"], rows = str(work / "cache"), []

    def run(job: str, *words: object) -> None:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        memory, _ = measured(CLI, *words)
        rows.append([job, f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f}", f"{memory:.2f}"])
        print(*rows[-1], flush=True)

    photos = sorted((data_folder() / "cub").rglob("*.jpg"))[:PHOTOS]
    for photo in photos:
        (own := work / "labelled" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (own / photo.name).symlink_to(photo.resolve())
    for folder in sorted((data_folder() / "domains" / "birds").iterdir()):
        (own := work / "examples" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:EXAMPLES_PER_CLASS]:
            shutil.copy(photo, own)
    model, piles = work / "model", {count: linked(work / str(count), photos, count) for count in (PHOTOS, 10**4, 10**5)}
    measured(CLI, "teach", work / "examples", "--out", model)

    run("classify 2,000 files", "classify", model, piles[PHOTOS], "--json")
    run("the same again", "classify", model, piles[PHOTOS], "--json")
    run("check 2,000", "check", work / "labelled", "--json")
    page = ("--html", work / "page.html", "--examples", work / "examples")
    run("classify 10,000 with --html and --examples", "classify", model, piles[10**4], *page)
    for count in (10**4, 10**5):
        run(f"classify {count:,}", "classify", model, piles[count], "--json")
        run(f"suggest among {count:,}", "suggest", model, piles[count], "--json")
    print_table(Table("", "", ["job", "CPU seconds", "peak GiB"], rows))


if __name__ == "__main__":
    main()
