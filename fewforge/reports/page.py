"""`report.html`, and the same tables and plots as files."""

import base64
import io
import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from fewforge.media.folders import Item
from fewforge.reports.figures import figures
from fewforge.reports.files import PAGE, tables_and_figures
from fewforge.reports.published import TITLES, paper_tables, substitutes
from fewforge.reports.tables import results_table, shown
from fewforge.utils.files import written_whole


def write_report(results: dict[str, Any], out: Path, items: Sequence[Item] | None = None) -> None:
    """`items` holds the file of each novel row, for the retrieval figures."""
    settings = results["settings"]
    tables = [results_table(results["results"]), *paper_tables(settings["paper"], results["results"])]
    if settings["quick"]:  # A table travels without its page.
        tables = [replace(table, title=f"{table.title} (a quick run)") for table in tables]
    files = {
        f"tables/{table.name}.{kind}": text.encode()
        for table in tables
        for kind, text in (("csv", table.csv()), ("tex", table.latex()))
    }
    plots = {}
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        for name, figure in figures(results, items):
            for kind in ("png", "pdf"):
                figure.savefig(data := io.BytesIO(), format=kind, dpi=110)
                figure.set_layout_engine("none")  # The layout is the slow part, and the PDF can reuse it.
                files[f"figures/{name}.{kind}"] = data.getvalue()
            plots[TITLES.get(name, "Accuracy against shots")] = base64.b64encode(files[f"figures/{name}.png"]).decode()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fewforge.reports", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("report.html.jinja").render(
        settings=settings,
        tables=tables,
        plots=plots,
        substitutes=substitutes(settings) if settings["paper"] else [],
        shown=shown,
        stages=json.dumps(settings["stages"], indent=2),
    )
    files[PAGE] = page.encode(errors="replace")
    for stale in tables_and_figures(out):  # An earlier run may have made more.
        stale.unlink()
    for name, content in files.items():
        with written_whole(out / name) as partial:
            partial.write_bytes(content)
