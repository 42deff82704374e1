"""What software made a result."""

import platform
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parents[2]


def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("fewforge", "torch", "pytorch-lightning", "transformers", "numpy"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not installed"
    commit = None
    if (CHECKOUT / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip() or None
    return {"versions": versions, "commit": commit}
