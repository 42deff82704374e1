"""A stage's recipe: the settings and the code that shape its result."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pytorch_lightning import callbacks

from commands.runner.source import source_digest
from fewforge.errors import InputError, name_some
from fewforge.utils.files import digest
from fewforge.utils.sharing import without_paths

# The trainer settings that change a result. The others may differ without making a stage stale.
RESULT_SETTINGS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "limit_train_batches", "fast_dev_run"),
    *("overfit_batches", "precision", "plugins", "devices", "num_nodes", "sync_batchnorm", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm"),
)
# These change one only through a callback that acts on validation figures, as early stopping does.
VALIDATION_SETTINGS = ("check_val_every_n_epoch", "val_check_interval", "limit_val_batches")
# Callbacks that only watch. Any other may stop the training or change the weights.
OBSERVERS = (
    callbacks.BasePredictionWriter,
    callbacks.Checkpoint,
    callbacks.DeviceStatsMonitor,
    callbacks.LearningRateMonitor,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.ThroughputMonitor,
)
CONTINUED_FROM = "continued_from"


def recipe_of(config: dict[str, Any], modules: Iterable[str] = ()) -> dict[str, Any]:
    """From a stage's whole config, as plain values, and the names of any further modules that it runs."""
    given = config["trainer"]["callbacks"] or []
    acting = [entry for entry in (given if isinstance(given, list) else [given]) if _acts(entry)]
    keys = RESULT_SETTINGS + (VALIDATION_SETTINGS if acting else ())
    trainer = {key: config["trainer"][key] for key in keys} | {"callbacks": acting or None}
    if isinstance(trainer["devices"], list):  # Which devices they are makes no difference.
        trainer["devices"] = len(trainer["devices"])
    sections = {key: config[key] for key in ("model", "evaluation", "methods") if config.get(key)}
    code = source_digest([*modules, *(resolve_name(path).__module__ for path in _class_paths([sections, acting]))])
    whole = sections | {"trainer": trainer, "seed": config["seed_everything"], "code": code}
    # A recipe travels in results and models. The digest still tells two files of one name apart.
    recipe = without_paths(whole)
    return recipe if recipe == whole else recipe | {"paths": digest(whole)}


def continued_recipe(recipe: dict[str, Any], earlier: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """The recipe of a fit that starts from a checkpoint whose own is `earlier`.

    The trainer's settings may differ. The result then says so, and never passes for that of an unbroken fit.
    """
    earlier = without_paths(earlier)
    # A checkpoint restores its optimizers' settings, so a new learning rate would be recorded but not used.
    theirs, ours = ({"seed_everything": one["seed"], **one["model"].get("init_args", {})} for one in (earlier, recipe))
    if changed := [f"{key} {value}, not {ours[key]}" for key, value in theirs.items() if ours.get(key, value) != value]:
        raise InputError(
            f"{checkpoint} was trained with {name_some(changed)}. "
            "Use the config.yaml beside it, or leave out --ckpt_path to train afresh."
        )
    if recipe == {key: value for key, value in earlier.items() if key != CONTINUED_FROM}:
        return earlier
    return recipe | {CONTINUED_FROM: earlier}


def _acts(callback: dict[str, Any]) -> bool:
    kind = resolve_name(callback["class_path"])
    chooses_weights = issubclass(kind, callbacks.ModelCheckpoint) and callback.get("init_args", {}).get("monitor")
    return bool(chooses_weights) or not issubclass(kind, OBSERVERS)


def _class_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("class_path"), str):
            yield value["class_path"]
        value = list(value.values())
    if isinstance(value, list):
        for entry in value:
            yield from _class_paths(entry)
