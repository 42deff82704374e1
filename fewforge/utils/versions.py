"""The versions of the packages that wrote a file."""

import tomllib
from importlib import metadata
from pathlib import Path


def package_version() -> str:
    """That of fewforge. A checkout runs without being installed, and may be newer than what is installed."""
    project = Path(__file__).parents[2] / "pyproject.toml"
    declared = tomllib.loads(project.read_text("utf-8")).get("project", {}) if project.is_file() else {}
    return str(declared["version"]) if declared.get("name") == "fewforge" else metadata.version("fewforge")


def writer_versions() -> dict[str, str]:
    return {"fewforge": package_version(), "torch": metadata.version("torch")}
