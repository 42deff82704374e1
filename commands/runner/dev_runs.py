"""`trainer.fast_dev_run` tries the code on a batch, and leaves nothing behind."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("fewforge.stage")


def scratch_folder(out: Path) -> Path:
    """Where such a run's stages hand their networks on. It lies in `out`, which every rank can reach."""
    return out / ".fast-dev-run"


@contextmanager
def discarded(out: Path, wanted: bool) -> Iterator[None]:
    """Remove what the block writes to the scratch folder."""
    if not wanted:
        yield
        return
    try:
        yield
    finally:
        shutil.rmtree(scratch_folder(out), ignore_errors=True)
    log.info("The fast_dev_run passed. It keeps no networks and no results.")
