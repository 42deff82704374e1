"""What software made a result."""

import platform
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parents[2]


def package_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"


def environment() -> dict[str, Any]:
    packages = ("fewforge", "torch", "pytorch-lightning", "transformers", "numpy")
    versions = {"python": platform.python_version()} | {name: package_version(name) for name in packages}
    commit = None
    if (CHECKOUT / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
        commit = subprocess.run(command, cwd=CHECKOUT, capture_output=True, encoding="utf-8").stdout.strip() or None
    return {"versions": versions, "commit": commit}
