"""`pipeline`: an experiment's stages in order, each through LightningCLI."""

import argparse
from pathlib import Path

from commands.experiments import Experiment, experiment_names, read_keys, read_overlay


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
    run(Experiment(arguments.experiment, overlays + settings + read_keys(keys), arguments.quick), arguments.out)


def run(experiment: Experiment, out: Path) -> None:
    """Under DDP every rank runs this, so each makes the same calls and only the first writes."""
    from pytorch_lightning.utilities import rank_zero_only

    from commands.stage import StageCLI
    from datamodules.few_shot import FewShotData
    from fewforge.reports.terminal import print_results
    from fewforge.utils.files import locked, read_json

    shared: dict[str, FewShotData] = {}
    stages: dict[str, StageCLI] = {}

    def prepare(name: str, needed_by: tuple[str, ...]) -> None:
        """Parse and check a stage after those it needs, so that any mistake shows before training starts."""
        if name not in stages:
            stage = StageCLI(experiment.arguments(name, needed_by), shared, wait=True)
            for earlier in stage.needs():
                prepare(earlier, (*needed_by, name))
            stage.model.check()
            stages[name] = stage

    prepare("classifier", ())
    experiment.check_all_used()
    first_rank = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    with locked(out, first_rank):
        for name in list(stages):
            stages.pop(name).train()
        if first_rank:
            print_results(read_json(out / "results.json"))
            print(f"Wrote {out / 'results.json'}, {out / 'report.html'} and {out / 'model'}")
