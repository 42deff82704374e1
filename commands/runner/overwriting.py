"""What the classifier stage must not replace: a user's own files, and a model that was taught further."""

from collections.abc import Mapping
from pathlib import Path

from commands.runner.versions import CONFIG_NAME, EARLIER, MODEL
from fewforge.errors import InputError, name_some
from fewforge.features import Label
from fewforge.model.store import check_replaceable, is_model, read_model
from fewforge.reports.files import PAGE, RESULTS, is_own_page, stored_settings, tables_and_figures


def check_own_files(folder: Path) -> None:
    """Refuse if the classifier stage in `folder` would write over files that no pipeline wrote."""
    out = folder.parent
    check_replaceable(out / MODEL)
    own = {RESULTS: bool(stored_settings(out)), PAGE: is_own_page(out / PAGE)}
    foreign = [out / name for name, is_own in own.items() if (out / name).exists() and not is_own]
    if not any(own.values()) and not (folder / CONFIG_NAME).is_file():
        foreign += tables_and_figures(out)
    if foreign:
        raise InputError(
            f"The results would replace files that no pipeline wrote: {name_some(foreign)}. "
            "Move them, or choose another --out."
        )


def check_not_taught(out: Path, split: Mapping[str, list[Label]], shots: int) -> None:
    """Refuse if the model knows more than a pipeline gave it: its seen classes, and `shots` of each novel one.

    The results beside the model say what that was. Without them, `split` and `shots` do.
    """
    if not is_model(model := out / MODEL):
        return
    advice = f"Move it, choose another --out, or add --replace, which keeps a copy in {out / EARLIER}."
    try:
        contents = read_model(model)[0]
    except InputError as error:
        raise InputError(f"{error} {advice}") from error
    if stored := stored_settings(out):
        classifier = list(stored["stages"].values())[-1]
        evaluation = classifier.get("evaluation") or classifier.get("model", {}).get("init_args", {})
        split, shots = stored["split"], evaluation.get("saved_shots", shots)
    novel, seen = set(map(str, split["novel"])), set(map(str, [*split["base"], *split["validation"]]))
    taught = [*contents.descriptions]
    if contents.examples:
        counts = zip(contents.examples.classes, contents.examples.counts.tolist(), strict=True)
        taught += [name for name, count in counts if str(name) not in novel or count > shots]
    if contents.base:
        taught += [name for name in contents.base.classes if str(name) not in seen]
    if taught:
        raise InputError(
            f"The model {model} was taught further, and a new one would lose what it knows of "
            f"{name_some(dict.fromkeys(taught))}. {advice}"
        )
