"""The files of an experiment's report, and how to tell them from a user's own."""

from pathlib import Path
from typing import Any

from fewforge.errors import InputError
from fewforge.reports.published import TITLES
from fewforge.utils.files import read_json

RESULTS = "results.json"
PAGE = "report.html"
PAGE_MARK = b"<title>fewforge report: "
SUFFIXES = {"tables": ("csv", "tex"), "figures": ("png", "pdf")}


def tables_and_figures(out: Path) -> list[Path]:
    """The files in `out` that have the name of one of a report's tables or figures."""
    paths = (
        out / folder / f"{name}.{suffix}"
        for name in ("results", "accuracy", *TITLES)
        for folder, suffixes in SUFFIXES.items()
        for suffix in suffixes
    )
    return [path for path in paths if path.exists()]


def stored_settings(out: Path) -> dict[str, Any]:
    """The settings in a pipeline's results.json, or nothing if `out` holds no such file."""
    try:
        settings = read_json(out / RESULTS).get("settings") if (out / RESULTS).is_file() else None
    except InputError:
        return {}
    return settings if isinstance(settings, dict) and {"key", "split", "stages"} <= settings.keys() else {}


def is_own_page(path: Path) -> bool:
    return path.is_file() and PAGE_MARK in path.read_bytes()
