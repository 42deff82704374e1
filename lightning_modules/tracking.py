"""Weights & Biases: one group an experiment, and one run a stage."""

import csv
import logging
import re
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from fewforge.errors import import_extra
from fewforge.utils.files import digest, read_json
from fewforge.utils.storage import stored_provenance
from lightning_modules.callbacks import CHECKPOINT_NAME

log = logging.getLogger("fewforge.stage")


def group_name(out: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", out.resolve().name)[:60] + "-" + digest(out.resolve())[:6]


def wandb_logger(project: str, folder: Path, recipe: dict[str, Any]) -> WandbLogger:
    import_extra("wandb", "wandb")
    group = group_name(folder.parent)
    return WandbLogger(folder.name, folder, project=project, group=group, job_type=folder.name, config=recipe)


def finish_run(logger: WandbLogger, folder: Path, needs: list[str], has_results: bool) -> None:
    """Log the stage's files as an artifact that descends from those of the stages it `needs`, then end the run."""
    import wandb

    run, out = logger.experiment, folder.parent
    parents = [f"{group_name(out)}-{name}" for name in needs]
    for parent in () if run.offline else parents:  # An offline run cannot use artifacts, so metadata names them too.
        try:
            run.use_artifact(f"{parent}:latest")
        except wandb.errors.CommError:
            log.warning("W&B has no artifact %s, as that stage was trained without it.", parent)
    networks = sorted(folder.glob("network-*.safetensors"))
    metadata = {"parents": parents, "keys": [stored_provenance(path).get("key") for path in networks][:100]}
    artifact = wandb.Artifact(f"{group_name(out)}-{folder.name}", "model", metadata=metadata)
    for path in filter(Path.is_file, [*networks, folder / CHECKPOINT_NAME, folder / "config.yaml"]):
        artifact.add_file(str(path))
    if has_results:
        for path in (out / "results.json", *(out / "model").glob("[!.]*")):
            artifact.add_file(str(path), path.relative_to(out).as_posix())
        for path in sorted(out.glob("tables/*.csv")):
            header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
            run.log({f"tables/{path.stem}": wandb.Table(header, rows)})
        run.log({f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(out.glob("figures/*.png"))})
        for row in read_json(out / "results.json")["results"]:
            metric = "top1" if "way" in row else "harmonic"
            setting = "/".join(f"{row[key]}-{key}" for key in ("way", "shot") if key in row)
            if "variant" not in row:
                run.summary[f"{metric}/{row['method']}/{setting}"] = row[metric]
    run.log_artifact(artifact)
    wandb.finish()
