"""`fit`, `validate`, `test` and `predict`: any one stage, through LightningCLI."""

from pathlib import Path

from commands.runner.classifier_stage import ClassifierStage
from commands.runner.cli import StageCLI
from commands.runner.network_stage import NetworkStage
from commands.runner.stages import StageRunner, experiment_folder, is_first_rank
from datamodules.few_shot import FewShotData
from fewforge.reports.files import RESULTS
from fewforge.reports.terminal import print_results
from fewforge.utils.files import read_json


def main(argv: list[str]) -> None:
    config = StageCLI(argv)
    stage, action, out = runner_of(config), str(config.subcommand), Path(config.options.out)
    stage.check()
    with experiment_folder(out, config.is_dev_run), stage.started():
        getattr(stage, action)(config.options.ckpt_path)
        if config.is_classifier and action in ("fit", "test") and is_first_rank() and not config.is_dev_run:
            print_results(read_json(out / RESULTS))


def runner_of(config: StageCLI, shared_data: dict[str, FewShotData] | None = None) -> StageRunner:
    return (ClassifierStage if config.is_classifier else NetworkStage)(config, shared_data)
