"""`fit`, `validate`, `test` and `predict`: any one stage, through LightningCLI."""

from argparse import RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any

from jsonargparse import DefaultHelpFormatter

from commands.catalogue import LIGHTNING_COMMANDS, examples_of, usage_of
from commands.runner.classifier_stage import ClassifierStage
from commands.runner.cli import StageCLI
from commands.runner.network_stage import NetworkStage
from commands.runner.stages import StageRunner, experiment_folder, is_first_rank
from datamodules.few_shot import FewShotData
from fewforge.reports.files import RESULTS
from fewforge.reports.terminal import print_results
from fewforge.utils.files import read_json


class ExampleFormatter(RawDescriptionHelpFormatter, DefaultHelpFormatter):
    """jsonargparse's help, in which an example stays on one line."""


class StageCommand(StageCLI):
    """Its help starts and ends as that of every other command does."""

    def setup_parser(
        self, add_subcommands: bool, main_kwargs: dict[str, Any], subparser_kwargs: dict[str, Any]
    ) -> None:
        helps = {
            name: {
                "usage": usage_of(name),
                "description": f"{command.job[0].upper()}{command.job[1:]}. Each key of a config is also a flag.",
                "epilog": examples_of(name),
            }
            for name, command in LIGHTNING_COMMANDS.items()
        }
        super().setup_parser(add_subcommands, main_kwargs | {"formatter_class": ExampleFormatter}, helps)


def main(argv: list[str]) -> None:
    config = StageCommand(argv)
    stage, action, out = runner_of(config), str(config.subcommand), Path(config.options.out)
    stage.check()
    with experiment_folder(out, config.is_dev_run), stage.started():
        getattr(stage, action)(config.options.ckpt_path)
        if config.is_classifier and action in ("fit", "test") and is_first_rank() and not config.is_dev_run:
            print_results(read_json(out / RESULTS))


def runner_of(config: StageCLI, shared_data: dict[str, FewShotData] | None = None) -> StageRunner:
    return (ClassifierStage if config.is_classifier else NetworkStage)(config, shared_data)
