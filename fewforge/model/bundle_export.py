"""Writing a model as a bundle, whole or not at all."""

import copy
import shutil
from contextlib import suppress
from dataclasses import replace as replaced
from pathlib import Path

from fewforge.errors import InputError
from fewforge.model.classifier import Classifier
from fewforge.model.overwriting import losses
from fewforge.model.store import check_replaceable, is_model, read_model
from fewforge.utils.files import locked


def write_bundle(model: Classifier, folder: Path, replace: bool = False) -> None:
    """`folder` may be new, empty or a model. Without `replace`, that model must lose nothing."""
    check_replaceable(folder)
    bundle = copy.copy(model)
    bundle.contents = replaced(model.contents, encoders=replaced(model.contents.encoders, is_bundled=True))
    if not folder.exists() and _wrote_new(bundle, folder):
        return
    with locked(folder):
        if is_model(folder) and not replace and (lost := losses(read_model(folder)[0], bundle.contents)):
            raise InputError(
                f"The model {folder} would lose {'; '.join(lost)}. Choose another place, or add --replace."
            )
        bundle.save(folder)


def _wrote_new(bundle: Classifier, folder: Path) -> bool:
    """It is built in a hidden folder beside its place. The next export clears what a kill leaves there.

    Returns False if another command has made the folder meanwhile.
    """
    workshop = folder.with_name(f".{folder.name}.fewforge-partial")
    try:
        with locked(workshop):
            if folder.exists():
                return False
            shutil.rmtree(draft := workshop / "bundle", ignore_errors=True)
            try:
                bundle.save(draft)
                draft.rename(folder)
                return True
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    finally:
        with suppress(OSError):
            (workshop / ".lock").unlink(missing_ok=True)
            workshop.rmdir()
