"""`dashboard`: the W&B view that `configs/wandb/dashboard.yaml` defines."""

import argparse
from typing import Any

from commands.options import CommandParser
from commands.runner.config_files import CONFIGS, read_config
from fewforge.errors import InputError, import_extra


def parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser("dashboard", "Create the dashboard in a W&B project.")
    parser.writing.add_argument("--entity", required=True, metavar="NAME", help="your W&B user or team")
    parser.writing.add_argument("--project", default="fewforge", metavar="NAME", help="default: fewforge")
    return parser.parse_args(argv)


def main(argv: list[str]) -> None:
    arguments = parse(argv)
    view = workspace(arguments.entity, arguments.project)
    try:
        print(view.save().url)
    except import_extra("wandb", "wandb").errors.Error as error:
        raise InputError(
            f"W&B refused the dashboard: {error}. Run `wandb login`, and log one run to the project."
        ) from error


def workspace(entity: str, project: str) -> Any:
    spaces = import_extra("wandb_workspaces.workspaces", "wandb")
    panels = import_extra("wandb_workspaces.reports.v2", "wandb")
    definition = read_config(CONFIGS / "wandb" / "dashboard.yaml")
    sections = [
        spaces.Section(
            name=name,
            is_open=True,
            panels=[panels.LinePlot(title=key, x="epoch", y=[key]) for key in content.get("lines", ())]
            + [
                panels.WeavePanelSummaryTable(table_name=key)
                if key.startswith("tables/")
                else panels.MediaBrowser(media_keys=[key])
                for key in content.get("media", ())
            ],
        )
        for name, content in definition["sections"].items()
    ]
    return spaces.Workspace(name=definition["name"], entity=entity, project=project, sections=sections)
