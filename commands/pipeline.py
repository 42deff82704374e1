"""`pipeline`: an experiment's stages in order, each through LightningCLI."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from commands.experiments import Experiment, experiment_names, read_keys, read_overlay

if TYPE_CHECKING:
    from commands.stage import StageCLI


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="fewforge pipeline",
        description="Run an experiment's stages, unless they are up to date, and write results, a report and a model.",
        epilog="Any other --KEY VALUE, such as --trainer.devices 2, reaches every stage that has the key. "
        "--STAGE.KEY VALUE, such as --tcgan.trainer.max_epochs 50, reaches one.",
        allow_abbrev=False,
    )
    parser.add_argument("experiment", help=f"a folder of configs, or one of: {', '.join(experiment_names())}")
    parser.add_argument("--data", required=True, metavar="PATH", help="a data set, or a feature file")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="fewer epochs, episodes and runs; the results say so")
    parser.add_argument("--replace", action="store_true", help="write the model over one that was taught further")
    parser.add_argument("--runs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, metavar="S")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="OVERLAY",
        help="a YAML file of keys, or a name in configs/overlays",
    )
    arguments, keys = parser.parse_known_args(argv)

    settings = [("data.path", arguments.data), ("out", str(arguments.out))]
    settings += [
        (key, str(value))
        for key, value in (("data.runs", arguments.runs), ("seed_everything", arguments.seed))
        if value is not None
    ]
    overlays = [setting for name in arguments.config for setting in read_overlay(name)]
    experiment = Experiment(arguments.experiment, overlays + settings + read_keys(keys), arguments.quick)
    run(experiment, arguments.out, arguments.replace)


def run(experiment: Experiment, out: Path, replace: bool) -> None:
    """Under DDP every rank runs this, so each makes the same calls and only the first writes."""
    from pytorch_lightning.utilities import rank_zero_only

    from commands.stage import experiment_folder
    from fewforge.reports.terminal import print_results
    from fewforge.utils.files import read_json

    stages = parse_stages(experiment)
    is_dev_run = any(stage.is_dev_run for stage in stages)
    if is_dev_run and not all(stage.is_dev_run for stage in stages):  # No stage may build on a network of one batch.
        experiment.settings.append(("trainer.fast_dev_run", "true"))
        stages = parse_stages(experiment)
    classifier: Any = stages[-1].model
    classifier.replaces_taught = stages[-1].options.replace = replace
    for stage in stages:
        stage.model.check()
    with experiment_folder(out, is_dev_run):
        while stages:
            stage = stages.pop(0)  # Its networks and tensors are freed once it is done.
            if stage.model.pending():  # Then the model will be replaced, and a refusal should come before the work.
                classifier.check_model_replaceable()
            stage.train()
        if rank_zero_only.rank == 0 and not is_dev_run:  # type: ignore[attr-defined]
            print_results(read_json(out / "results.json"))
            print(f"Wrote {out / 'results.json'}, {out / 'report.html'} and {out / 'model'}")


def parse_stages(experiment: Experiment) -> list["StageCLI"]:
    """Each stage after those that it needs, so that a mistake in any config shows before training starts."""
    from commands.stage import StageCLI
    from datamodules.few_shot import FewShotData

    shared: dict[str, FewShotData] = {}
    stages: dict[str, StageCLI] = {}

    def parse(name: str, needed_by: tuple[str, ...]) -> None:
        if name not in stages:
            stage = StageCLI(experiment.arguments(name, needed_by), shared, wait=True)
            for earlier in stage.needs():
                parse(earlier, (*needed_by, name))
            stages[name] = stage

    parse("classifier", ())
    experiment.check_all_used()
    return list(stages.values())
