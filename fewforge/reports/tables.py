"""Tables of text, as CSV and LaTeX."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

LATEX = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
    "\r": " ",
}


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its files."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Any]]

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows([spreadsheet_safe(cell) for cell in row] for row in [self.header, *self.rows])
        return text.getvalue()

    def latex(self) -> str:
        head, *body = (" & ".join(_latex(shown(cell)) for cell in row) + r" \\" for row in [self.header, *self.rows])
        lines = [
            rf"\caption{{{_latex(self.title)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            r"\hline",
            head,
            r"\hline",
        ]
        return "\n".join([r"\begin{table}", *lines, *body, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def shown(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:z.2f}" if cell == round(cell, 2) else f"{cell:.3f}"
    return "" if cell is None else str(cell)


def printable(text: str) -> str:
    """A name must not steer the terminal."""
    return "".join(repr(sign)[1:-1] if unicodedata.category(sign) in ("Cc", "Cs") else sign for sign in text)


def spreadsheet_safe(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def results_table(rows: Sequence[dict[str, Any]]) -> Table:
    """Every row with its spread: the 95% interval over episodes, or the standard deviation over runs."""
    episodic = "way" in rows[0]
    settings = ["way", "shot"] if episodic else ["shot"]
    metrics = ("top1", "top3", "top5") if episodic else ("seen", "novel", "harmonic", "fsl")
    columns = {metric: f"{metric}_{'ci95' if episodic else 'std'}" for metric in metrics} | {"gain": "gain_ci95"}
    cells = []
    for row in rows:
        figures = [_with_spread(row.get(key), row.get(spread)) for key, spread in columns.items()]
        if episodic:  # Among five classes, top-5 accuracy is always 100.
            figures[1:3] = [figure if row["way"] > k else None for k, figure in zip((3, 5), figures[1:3], strict=True)]
        name = row["method"] + (f" ({row['variant']})" if "variant" in row else "")
        cells.append([name, *(row[key] for key in settings), *figures, row.get("top1_std")])
    header = ["method", *settings, *columns, "top1 deviation over seeds"]
    filled = [column for column in range(len(header)) if any(own[column] is not None for own in cells)]
    gain = "top-1 over image-only" if episodic else "harmonic mean over base-balanced"
    title = f"Accuracy in percent. Gain: {gain}, paired"
    return Table("results", title, [header[n] for n in filled], [[own[n] for n in filled] for own in cells])


def _with_spread(value: float | None, spread: float | None) -> str | None:
    if value is None:
        return None
    return f"{value:.1f}" if spread is None else f"{value:.1f} ± {spread:.1f}"


def _latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))
