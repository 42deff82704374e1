"""The papers' tables, with our figures beside theirs."""

import csv
from collections import defaultdict
from importlib.resources import files
from typing import Any

from fewforge.reports.tables import Table

TITLES = {
    "multimodal-table-1": "Table 1: top-5 accuracy among all novel classes",
    "multimodal-table-2": "Table 2: 5-way top-1 accuracy, beside image-only methods",
    "multimodal-table-3": "Table 3: top-1, top-3 and top-5 accuracy among all novel classes",
    "multimodal-table-4": "Table 4: 5, 10 and 20 ways",
    "multimodal-figure-3": "Figure 3: both prototypes of a 5-way 1-shot episode, and what they retrieve",
    "multimodal-figure-4": "Figure 4: gain against the number of captions",
    "multimodal-figure-5": "Figure 5: gain against how far a prototype moved",
    **{
        f"multimodal-figure-{n}": f"Figure {n}: t-SNE of a {way}-way episode"
        for n, way in zip(range(6, 10), (5, 10, 20, 50), strict=True)
    },
    "multimodal-figure-10": "Figure 10: retrieval from generated features",
    "protogan-table-1": "Table 1: generalized few-shot accuracy",
    "protogan-table-2": "Table 2: cosine distance between generated and real class means",
    "protogan-table-3": "Table 3: pooling",
    "protogan-table-4": "Table 4: pruning",
    "protogan-table-5": "Table 5: accuracy among novel classes alone",
    "protogan-figure-2": "Figure 2: accuracy by novel class",
}
# Rows of ours that the papers lack, shown in these tables for comparison.
EXTRA_ROWS = ("multimodal-table-1", "multimodal-table-2", "multimodal-table-3", "protogan-table-1", "protogan-table-5")


def published_cells() -> list[dict[str, str]]:
    return list(csv.DictReader(files("fewforge.reports").joinpath("published.csv").read_text("utf-8").splitlines()))


def datasets_of(name: str) -> list[str]:
    """The data sets that a table or figure of the papers covers."""
    if "figure" in name:
        return ["cub"] if name.startswith("multimodal") else ["olympic"]
    return list(dict.fromkeys(cell["dataset"] for cell in published_cells() if cell["table"] == name))


def paper_tables(dataset: str | None, rows: list[dict[str, Any]]) -> list[Table]:
    """Each of the paper's tables for which all our rows were run."""
    ours = {(row["method"], row.get("variant", ""), row.get("way"), row["shot"]): row for row in rows}
    theirs: dict[str, dict[tuple[Any, ...], dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    largest_way = max(row.get("way", 0) for row in rows)
    for cell in published_cells():
        if cell["dataset"] == dataset:
            all_novel = cell["table"] in ("multimodal-table-1", "multimodal-table-3")
            way = largest_way if all_novel else int(cell["way"]) if cell["way"] else None
            theirs[cell["table"]][cell["method"], cell["variant"], way, int(cell["shot"])][cell["metric"]] = float(
                cell["value"]
            )
    tables = []
    for name, printed in theirs.items():
        needed = [key for key in printed if "quoted" not in key[0]]
        if {key[:2] for key in needed} <= {key[:2] for key in needed if key in ours}:
            tasks = {key[2:] for key in printed}
            extra = [
                key
                for key in ours
                if name in EXTRA_ROWS
                and key[0] in ("base-balanced", "anchored-proto", "auto")
                and key[2:] in tasks
                and not key[1]
            ]
            tables.append(_table(name, printed | {key: {} for key in extra}, ours))
    return tables


def _table(
    name: str, printed: dict[tuple[Any, ...], dict[str, float]], ours: dict[tuple[Any, ...], dict[str, Any]]
) -> Table:
    metrics = list(dict.fromkeys(metric for values in printed.values() for metric in values))
    digits = 3 if "mean_distance" in metrics else 2
    episodic = name.startswith("multimodal")
    rows = []
    for key in sorted(printed, key=lambda key: (key[2] or 0, key[3])):
        method, variant, way, shot = key
        row = [method + (f" ({variant})" if variant else ""), *([way] if episodic else []), shot]
        for metric in metrics:
            our, their = ours.get(key, {}).get(metric), printed[key].get(metric)
            row += [
                None if our is None else round(our, digits),
                their,
                None if our is None or their is None else round(our - their, digits),
            ]
        rows.append(row)
    columns = [f"{metric} {side}" for metric in metrics for side in ("ours", "paper", "difference")]
    return Table(name, TITLES[name], ["method", *(["way"] if episodic else []), "shot", *columns], rows)


def substitutes(settings: dict[str, Any]) -> list[str]:
    """Where a run departs from the paper's inputs."""
    notes, backbone, stages = [], settings["backbone"], settings["stages"]
    epochs = {"encoder": 200, "tcgan": 500, "cptn": 50, "protogan": 25}
    if "episodes" in settings:
        if "encoder" not in stages:
            notes.append(f"The features ({backbone}) stand in for an encoder trained here by the paper's recipe.")
        else:
            paper = {
                "image_size": 224,
                "schedule": "step",
                "weight_decay": 0,
                "label_smoothing": 0,
                "colour_jitter": 0,
                "caption_weight": 0,
                "dense_layers": 2,
            }
            ours = stages["encoder"]["model"]["init_args"]
            notes += [
                f"The encoder has {key} {ours[key]}, not {value}." for key, value in paper.items() if ours[key] != value
            ]
        if settings["text_encoder"] != "char-CNN-RNN":
            notes.append(f"The text vectors (encoder: {settings['text_encoder']}) stand in for char-CNN-RNN vectors.")
    else:
        if "c3d" not in backbone.lower():
            notes.append(f"Features of {backbone} stand in for C3D fc6.")
        if settings["split_by"] != "clip":
            notes.append("The split is by source video. The paper's is by clip, which is easier.")
        if settings["runs"] != 20:
            notes.append(f"There are {settings['runs']} runs, not 20.")
        notes.append("The base classifier lacks the paper's crops and flips, which stored features do not allow.")
    trained = {name: stages[name]["trainer"]["max_epochs"] for name in epochs if name in stages}
    return notes + [
        f"The {name} stage trained for {count} epochs, not {epochs[name]}."
        for name, count in trained.items()
        if count != epochs[name]
    ]
