"""`dashboard`: the W&B view that `configs/wandb/dashboard.yaml` defines."""

from typing import Any

from commands.options import command_parser
from commands.runner.config_files import CONFIGS, read_config
from fewforge.errors import InputError, import_extra


def main(argv: list[str]) -> None:
    parser = command_parser("dashboard", "Create the dashboard in a W&B project.")
    parser.add_argument("--entity", required=True, help="your W&B user or team")
    parser.add_argument("--project", default="fewforge")
    arguments = parser.parse_args(argv)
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
