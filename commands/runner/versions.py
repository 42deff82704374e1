"""Earlier runs of an experiment, kept in `earlier/version_N` as Lightning keeps its logs.

A version has the layout of the experiment's folder. Results and the model are copied, so that they stay in use until
new ones are ready. Nothing is removed before its copy is whole, so a kill loses nothing.
"""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from fewforge.model.store import MANIFEST
from fewforge.reports.files import PAGE, RESULTS, tables_and_figures
from fewforge.utils.files import file_digest, locked, written_whole
from fewforge.utils.storage import network_path
from lightning_modules.callbacks.resume import checkpoint_path

log = logging.getLogger("fewforge.stage")

EARLIER = "earlier"
MODEL = "model"
CONFIG_NAME = "config.yaml"
# These tell one run's results from another's, so they are copied last.
MARKS = (f"{MODEL}/{MANIFEST}", PAGE, RESULTS)


def keep_stage(folder: Path, outdated: Iterable[Path], checkpoints: Iterable[Path]) -> None:
    """Keep a stage that is about to be trained again, beside the results that came of it."""
    out = folder.parent
    holders = _holders(out)
    version = next((holder for holder in holders if not (holder / folder.name).exists()), None) or _next_version(out)
    if not holders:
        _copy_results(out, version)
    # Checkpoints stay, as the fit may start from one.
    _copy([folder / CONFIG_NAME, *checkpoints], out, version)
    (version / folder.name).mkdir(parents=True, exist_ok=True)
    for path in outdated:
        path.rename(version / folder.name / path.name)
    log.info("The earlier %s is kept in %s", folder.name, version)


def keep_results(folder: Path) -> None:
    """Keep the results, the report and the model that the classifier stage in `folder` is about to replace."""
    out = folder.parent
    if not any(_marks(out)):
        return
    holders = _holders(out)
    version = holders[0] if holders else _next_version(out)
    if not (version / folder.name).exists():
        _copy([folder / CONFIG_NAME, checkpoint_path(folder, 0), network_path(folder, 0)], out, version)
    if not holders:
        _copy_results(out, version)


def is_kept(out: Path, path: Path) -> bool:
    """Whether a version holds this file of the experiment already."""
    copies = [version / path.relative_to(out) for version in _versions(out)]
    return file_digest(path) in (file_digest(copy) for copy in copies if copy.is_file())


def _versions(out: Path) -> list[Path]:
    return sorted((out / EARLIER).glob("version_*"))


def _next_version(out: Path) -> Path:
    numbers = (path.name.removeprefix("version_") for path in _versions(out))
    return out / EARLIER / f"version_{max((int(number) for number in numbers if number.isdigit()), default=-1) + 1}"


def _marks(run: Path) -> list[str | None]:
    return [file_digest(run / name) if (run / name).is_file() else None for name in MARKS]


def _holders(out: Path) -> list[Path]:
    """The versions that hold the results which are now in `out`."""
    marks = _marks(out)
    return [version for version in _versions(out) if _marks(version) == marks]


def _copy_results(out: Path, version: Path) -> None:
    with locked(out / MODEL, (out / MODEL).is_dir()):  # `teach` may be saving.
        parts = [path for path in (out / MODEL).glob("[!.]*") if path.name != MANIFEST]
        _copy([*tables_and_figures(out), *parts, *(out / name for name in MARKS)], out, version)
    if any(_marks(out)):
        log.info("The earlier results and model are kept in %s", version)


def _copy(paths: Iterable[Path], out: Path, version: Path) -> None:
    for path in filter(Path.is_file, paths):
        with written_whole(version / path.relative_to(out)) as partial:
            shutil.copyfile(path, partial)
