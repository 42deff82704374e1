"""The time and memory of the labelling loop's commands with the default backbone.

`repeat` classifies 2,000 birds of CUB-200 twice, from an empty feature cache. `large` works on piles of links to the
pictures of the ten image sets, which are all cached.
"""

import argparse
import os
import resource
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.domains import SETS
from benchmarks.photos import data_folder
from benchmarks.processes import measured

PHOTOS, FILES_PER_FOLDER, EXAMPLES_PER_CLASS = 2000, 1000, 2
CLI = Path(__file__).parents[1] / "cli.py"


def linked(folder: Path, photos: list[Path], count: int) -> Path:
    for number, photo in enumerate(islice(cycle(photos), count)):
        (own := folder / str(number // FILES_PER_FOLDER)).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.jpg").symlink_to(photo.resolve())
    return folder


def run(job: str, *words: object) -> None:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    memory, _ = measured(CLI, *words)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{job}: {seconds:.1f} CPU seconds, {memory:.2f} GiB", flush=True)


def taught(work: Path) -> Path:
    for folder in sorted((data_folder() / "domains" / "birds").iterdir()):
        linked(work / "examples" / folder.name, sorted(folder.iterdir()), EXAMPLES_PER_CLASS)
    measured(CLI, "teach", work / "examples", "--out", work / "model")
    return work / "model"


def large(work: Path) -> None:
    folders = [data_folder() / "domains" / name for name in SETS]
    photos, model = [photo for folder in folders for photo in sorted(folder.glob("*/*"))], taught(work)
    measured(CLI, "classify", model, *folders)
    for count in (10_000, 100_000):
        pile = linked(work / str(count), photos, count)
        run(f"classify {count:,}", "classify", model, pile, "--json")
        if count < 100_000:
            page = ("--html", work / "page.html", "--examples", work / "examples")
            run("the same with --html and --examples", "classify", model, pile, *page)
        run(f"suggest among {count:,}", "suggest", model, pile, "--json")


def repeat(work: Path) -> None:
    os.environ["FEWFORGE_CACHE"] = str(work / "cache")
    model, pile = taught(work), linked(work / "birds", sorted((data_folder() / "cub").rglob("*.jpg")), PHOTOS)
    run(f"classify {PHOTOS:,}", "classify", model, pile, "--json")
    run("the same again", "classify", model, pile, "--json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("repeat", "large"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work here, and leave the page to look at")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (repeat if options.job == "repeat" else large)(options.keep or Path(scratch))


if __name__ == "__main__":
    main()
