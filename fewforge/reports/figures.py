"""Plots of a results file."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import ImageOps

from fewforge.media.folders import Item
from fewforge.media.images import read_image

Rows = list[dict[str, Any]]
RIGHT, WRONG = "#1a9850", "#d73027"


def figures(results: dict[str, Any], items: Sequence[Item] | None) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results allow, with its name."""
    rows, analysis = results["results"], results.get("analysis", {})
    main = [row for row in rows if "variant" not in row and row.get("way") == rows[0].get("way")]
    yield "accuracy", _accuracy(main)
    if "retrieval" in analysis and items:
        yield "multimodal-figure-3", _prototypes_and_retrieval(analysis, items)
    if any("captions" in row for row in rows):
        yield "multimodal-figure-4", _gain_by_captions(rows, main, results["settings"]["captions"])
    if "gain_by_shift" in analysis:
        figure, axes = _plot("Rank of the prototype's shift, largest first", "Top-5 gain of its class (points)")
        axes.bar(range(1, len(analysis["gain_by_shift"]) + 1), analysis["gain_by_shift"])
        yield "multimodal-figure-5", figure
    for number, way in enumerate(("5", "10", "20", "50"), 6):
        if way in analysis.get("tsne", {}):
            figure = Figure((6.4, 5.6), layout="constrained")
            _draw_tsne(figure.subplots(), analysis["tsne"][way], int(way))
            yield f"multimodal-figure-{number}", figure
    if "retrieval" in analysis and items:
        yield "multimodal-figure-10", _generated_retrieval(analysis["retrieval"], items)
    if "by_class" in rows[0]:
        yield "protogan-figure-2", _by_class([row for row in main if row["shot"] == main[0]["shot"]])


def _plot(x: str, y: str, width: float = 6.4) -> tuple[Figure, Any]:
    figure = Figure((width, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _accuracy(rows: Rows) -> Figure:
    metric, label = (
        ("top1", f"{rows[0]['way']}-way top-1 (%)") if "way" in rows[0] else ("harmonic", "Harmonic mean (%)")
    )
    figure, axes = _plot("Shots", label)
    for method in dict.fromkeys(row["method"] for row in rows):
        axes.plot(
            *zip(*((row["shot"], row[metric]) for row in rows if row["method"] == method), strict=True),
            "o-",
            label=method,
        )
    axes.set_xticks(sorted({row["shot"] for row in rows}))
    axes.legend(frameon=False)
    return figure


def _gain_by_captions(rows: Rows, main: Rows, most: int) -> Figure:
    baseline = {row["shot"]: row["top5"] for row in main if row["method"] == "image-only"}
    curves: dict[int, dict[int, float]] = defaultdict(dict)
    for row in rows:
        if "captions" in row:
            curves[row["shot"]][min(most, row["captions"])] = row["top5"]
    for row in main:
        if row["method"] == "multimodal" and row["shot"] in curves:
            curves[row["shot"]][most] = row["top5"]
    figure, axes = _plot("Captions per image", "Top-5 gain relative to image-only (%)")
    for shot in sorted(curves.keys() & baseline.keys()):
        axes.plot(
            list(curves[shot]),
            [100 * (top5 / baseline[shot] - 1) for top5 in curves[shot].values()],
            "o-",
            label=f"{shot}-shot",
        )
        axes.set_xticks(list(curves[shot]))
    axes.legend(frameon=False)
    return figure


def _draw_tsne(axes: Any, tsne: dict[str, Any], way: int) -> None:
    points = np.array(tsne["points"])
    colours = colormaps["tab10"](range(way)) if way <= 10 else colormaps["turbo"](np.linspace(0, 1, way))
    axes.scatter(*points[2 * way :].T, s=9, c=colours[tsne["classes"]], alpha=0.6, linewidths=0, label="test image")
    for start, marker, label in ((0, "X", "image-only prototype"), (way, "^", "multimodal prototype")):
        axes.scatter(*points[start : start + way].T, s=80, c=colours, marker=marker, edgecolors="black", label=label)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize=8)
    axes.set(xticks=[], yticks=[])


def draw_picture(axes: Any, path: Path, box: Any = None, colour: str = "grey") -> None:
    axes.imshow(ImageOps.fit(read_image(path, box=box), (112, 112)))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color=colour, linewidth=3)


def _draw_row(cells: Any, shot: dict[str, Any], found: Rows, items: Sequence[Item]) -> None:
    for axes, picture in zip(cells, found, strict=True):
        colour = "grey" if picture is shot else RIGHT if picture["label"] == shot["label"] else WRONG
        item = items[picture["row"]]
        draw_picture(axes, item.path, item.box, colour)


def _prototypes_and_retrieval(analysis: dict[str, Any], items: Sequence[Item]) -> Figure:
    figure = Figure((14, 4.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, 2))  # type: ignore[misc]
    _draw_tsne(left.subplots(), analysis["tsne"]["5"], 5)
    grid = right.subplots(5, 11)
    for cells, entry in zip(grid, analysis["retrieval"], strict=True):
        _draw_row(cells, entry["shot"], [entry["shot"], *entry["image-only"], *entry["multimodal"]], items)
    for column, title in ((0, "shot"), (1, "image-only"), (6, "multimodal")):
        grid[0, column].set_title(title, fontsize=9)
    return figure


def _generated_retrieval(retrieval: Rows, items: Sequence[Item]) -> Figure:
    figure = Figure((10, 6), layout="constrained")
    grid = figure.subplots(5, 7, width_ratios=(2.4, *[1] * 6))
    for cells, entry in zip(grid, retrieval, strict=True):
        cells[0].text(0, 0.5, textwrap.fill(entry["shot"]["caption"], 36, max_lines=6), va="center", fontsize=9)
        cells[0].axis("off")
        _draw_row(cells[1:], entry["shot"], [*entry["generated"], entry["shot"]], items)
    for column, title in ((0, "caption"), (1, "retrieved"), (6, "its image")):
        grid[0, column].set_title(title, fontsize=9)
    return figure


def _by_class(rows: Rows) -> Figure:
    names = sorted(rows[0]["by_class"])[:120]
    figure, axes = _plot("", f"{rows[0]['shot']}-shot accuracy when novel (%)", width=max(7, len(names) / 6))
    for position, row in enumerate(rows):
        offsets = np.arange(len(names)) + 0.8 * (position + 0.5) / len(rows) - 0.4
        axes.bar(offsets, [row["by_class"].get(name, 0) for name in names], 0.8 / len(rows), label=row["method"])
    axes.set_xticks(range(len(names)), [name[:24] for name in names], rotation=90, fontsize=7)
    axes.margins(x=0.01)
    figure.legend(frameon=False, loc="outside upper center", ncols=len(rows), fontsize=8)
    return figure
