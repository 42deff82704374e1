"""Tables on standard output."""

import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fewforge.reports.tables import Table, printable, results_table, shown


def print_table(table: Table) -> None:
    drawn = RichTable(title=table.title or None, box=box.SIMPLE_HEAD, title_justify="left", show_edge=False)
    for name in table.header:
        drawn.add_column(name, overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(printable(shown(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(drawn)


def print_results(results: dict[str, Any]) -> None:
    print_table(results_table(results["results"]))
    if note := results["settings"].get("note"):
        print(printable(note))
    if results["settings"].get("quick"):
        print("A quick run: fewer epochs, episodes and runs than the paper's.")
