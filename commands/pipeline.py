"""`pipeline`: an experiment's stages in order, each through LightningCLI."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, cast

from commands.options import CommandParser
from commands.runner.experiments import Experiment, experiment_names, read_keys, read_overlay
from fewforge.errors import InputError

if TYPE_CHECKING:
    from commands.runner.stages import StageRunner


def parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = CommandParser(
        "pipeline",
        "Run an experiment's stages, unless they are up to date, and write results, a report and a model.",
        "Any other --KEY VALUE, such as --trainer.devices 2, reaches every stage that has the key. "
        "--STAGE.KEY VALUE, such as --tcgan.trainer.max_epochs 50, reaches one.",
    )
    parser.reading.add_argument(
        "experiment", metavar="EXPERIMENT", help=f"a folder of configs, or one of: {', '.join(experiment_names())}"
    )
    parser.reading.add_argument("--data", required=True, metavar="PATH", help="a data set, or a feature file")
    parser.writing.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="for the networks, results, report and model"
    )
    parser.running.add_argument(
        "--quick", action="store_true", help="fewer epochs, episodes and runs; the results say so"
    )
    parser.networks.add_argument(
        "--method", action="append", default=[], metavar="NAME", help="a further row: a name, class path or YAML file"
    )
    parser.running.add_argument("--force", action="store_true", help="redo stages that are up to date")
    parser.writing.add_argument(
        "--replace", action="store_true", help="write the model over one that was taught further"
    )
    parser.running.add_argument("--runs", type=int, metavar="N", help="how often to repeat the experiment")
    parser.running.add_argument("--seed", type=int, metavar="S", help="for the splits, the weights and the episodes")
    parser.running.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="OVERLAY",
        help="a YAML file of keys, or a name in configs/overlays",
    )
    return parser.parse_known_args(argv)


def main(argv: list[str]) -> None:
    arguments, keys = parse(argv)
    run(experiment_of(arguments, keys), arguments.out, arguments.force, arguments.replace)


def experiment_of(arguments: argparse.Namespace, keys: list[str]) -> Experiment:
    settings = [("data.path", arguments.data), ("out", str(arguments.out))]
    settings += [
        (key, str(value))
        for key, value in (("data.runs", arguments.runs), ("seed_everything", arguments.seed))
        if value is not None
    ]
    settings += [("evaluation.methods+", method) for method in arguments.method]
    overlays = [setting for name in arguments.config for setting in read_overlay(name)]
    return Experiment(arguments.experiment, overlays + settings + read_keys(keys), arguments.quick)


def run(experiment: Experiment, out: Path, force: bool, replace: bool) -> None:
    """Under DDP every rank runs this, so each makes the same calls and only the first writes."""
    from commands.runner.classifier_stage import ClassifierStage
    from commands.runner.stages import experiment_folder, is_first_rank
    from fewforge.reports.terminal import print_results
    from fewforge.utils.files import read_json

    stages = parse_stages(experiment)
    is_dev_run = any(stage.config.is_dev_run for stage in stages)
    if is_dev_run and not all(stage.config.is_dev_run for stage in stages):  # None may build on a network of one batch.
        experiment.settings.append(("trainer.fast_dev_run", "true"))
        stages = parse_stages(experiment)
    classifier = cast(ClassifierStage, stages[-1])
    for stage in stages:
        stage.options.force, stage.options.replace = force, replace
        stage.check()
    with experiment_folder(out, is_dev_run):
        for stage in stages:
            with stage.started():
                if not stage.is_up_to_date():  # Then the model will be replaced, and a refusal should come first.
                    classifier.check_model_replaceable()
                stage.fit()
        if is_first_rank() and not is_dev_run:
            print_results(read_json(out / "results.json"))
            print(f"Wrote {out / 'results.json'}, {out / 'report.html'} and {out / 'model'}")


def parse_stages(experiment: Experiment) -> list["StageRunner"]:
    """Each stage after those that it needs, so that a mistake in any config shows before training starts."""
    from commands.runner.cli import StageCLI
    from commands.stage import runner_of
    from datamodules.few_shot import FewShotData

    shared_data: dict[str, FewShotData] = {}
    stages: dict[str, StageRunner] = {}

    def parse(name: str, needed_by: tuple[str, ...]) -> None:
        if name not in stages:
            config = StageCLI(experiment.arguments(name, needed_by), in_pipeline=True)
            if config.is_classifier != (name == "classifier"):
                raise InputError(
                    "The model of classifier.yaml, and of no other stage, must be a FewShotClassifier. "
                    f"Correct model.class_path in {name}.yaml."
                )
            stage = runner_of(config, shared_data)
            for earlier in stage.needs():
                parse(earlier, (*needed_by, name))
            stages[name] = stage

    parse("classifier", ())
    experiment.check_all_used()
    return list(stages.values())
