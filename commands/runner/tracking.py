"""Weights & Biases: one group an experiment, and one run a stage."""

import logging
import re
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from fewforge.errors import import_extra
from fewforge.reports.published import paper_tables
from fewforge.utils.files import digest, read_json
from fewforge.utils.storage import stored_provenance

log = logging.getLogger("fewforge.stage")


def group_name(out: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", out.resolve().name)[:60] + "-" + digest(out.resolve())[:6]


def wandb_logger(project: str, folder: Path, config: dict[str, Any]) -> WandbLogger:
    import_extra("wandb", "wandb")
    group = group_name(folder.parent)
    return WandbLogger(folder.name, folder, project=project, group=group, job_type=folder.name, config=config)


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
    for path in filter(Path.is_file, [*networks, *sorted(folder.glob("last*.ckpt")), folder / "config.yaml"]):
        artifact.add_file(str(path))
    if has_results:
        for path in (out / "results.json", *(out / "model").glob("[!.]*")):
            artifact.add_file(str(path), path.relative_to(out).as_posix())
        results = read_json(out / "results.json")
        rows = results["results"]
        header = list(dict.fromkeys(key for row in rows for key in row if key != "by_class"))
        run.log({"tables/results": wandb.Table(header, [[row.get(key) for key in header] for row in rows])})
        for table in paper_tables(results["settings"]["paper"], rows):
            run.log({f"tables/{table.name}": wandb.Table(table.header, table.rows)})
        run.log({f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(out.glob("figures/*.png"))})
        for row in rows:
            metric = "top1" if "way" in row else "harmonic"
            setting = "/".join(f"{row[key]}-{key}" for key in ("way", "shot") if key in row)
            if "variant" not in row:
                run.summary[f"{metric}/{row['method']}/{setting}"] = row[metric]
    run.log_artifact(artifact)
    wandb.finish()
