"""`teach`'s default beside nearest mean on DINOv2-small, on seeded folders of novel birds, flowers and J-HMDB clips."""

from collections import defaultdict

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_calibration_error

from benchmarks.photos import draw_folder, flower_names_argument, labels_of, named_items
from fewforge import Classifier
from fewforge.backbones import Backbone
from fewforge.backbones.extraction import extract_items
from fewforge.evaluation.episodes import interval
from fewforge.reports.tables import Table
from fewforge.reports.terminal import print_table

FOLDERS = 10


def renamings(classes, seed):
    """The folders' true names, numbers in their place, and the true names on the wrong folders."""
    shuffled = np.random.default_rng(seed).permutation(classes).tolist()
    return {
        "named": {name: name for name in classes},
        "numbered": {name: f"class_{number:02}" for number, name in enumerate(classes)},
        "misnamed": dict(zip(shuffled, shuffled[1:] + shuffled[:1], strict=True)),
    }


def main() -> None:
    flower_names, backbone = flower_names_argument(__doc__), Backbone()
    accuracy_rows, quality_rows = [], []
    for dataset, each in (("birds", 20), ("flowers", 30), ("clips", 24)):
        items = named_items(dataset, "novel", each, flower_names)
        rows, errors = extract_items(backbone, items), defaultdict(float)
        dino = rows.features[:, : backbone.widths[0]]
        for shot in (1, 3, 5):
            found = defaultdict(list)
            for seed in range(FOLDERS):
                support, queries = draw_folder(rows, len(rows.classes), shot, seed)
                paths, labels, truths = (
                    [items[row].path for row in support],
                    labels_of(rows, support),
                    labels_of(rows, queries),
                )
                means = F.normalize(rows.take(support).class_means(dino[support]), dim=1)
                found["baseline"].append(
                    100 * ((dino[queries] @ means.T).argmax(1) == rows.labels[queries]).float().mean().item()
                )
                for kind, names in renamings(rows.classes, seed).items():
                    model = Classifier().teach(paths, [names[label] for label in labels])
                    found[kind].append(100 * model.score(rows.features[queries], [names[label] for label in truths]))
                    if kind != "misnamed":
                        targets = np.searchsorted(model.classes_, [names[label] for label in truths])
                        found[f"{kind} answers"].append(
                            (
                                torch.from_numpy(model.predict_proba(rows.features[queries])).float(),
                                torch.from_numpy(targets),
                            )
                        )
                half = set(labels[: len(labels) // shot // 2 * shot])
                model = Classifier().teach(
                    *zip(
                        *((path, label) for path, label in zip(paths, labels, strict=True) if label in half),
                        strict=True,
                    )
                )
                known, accepted = (
                    np.array([label in half for label in truths]),
                    model.is_familiar(rows.features[queries]),
                )
                nearness = (F.normalize(rows.features[queries], dim=1) @ model._fit()[0].means.T).amax(1)
                found["reject"].append(
                    [accepted[known].mean(), 1 - accepted[~known].mean(), roc_auc_score(known, nearness)]
                )
            baseline, cells = torch.tensor(found["baseline"]), []
            errors["baseline"] += 100 - baseline.mean().item()
            for kind in ("named", "numbered", "misnamed"):
                gain = torch.tensor(found[kind]) - baseline
                errors[kind] += 100 - np.mean(found[kind])
                cells.append(f"{np.mean(found[kind]):.1f} ({gain.mean():+.1f} ± {interval(gain):.1f})")
            accuracy_rows.append([dataset, shot, f"{baseline.mean():.1f}", *cells])
            calibration = [
                multiclass_calibration_error(
                    *map(torch.cat, zip(*found[f"{kind} answers"], strict=True)), len(rows.classes)
                ).item()
                for kind in ("named", "numbered")
            ]
            quality_rows.append(
                [dataset, shot, *(f"{100 * value:.1f}" for value in (*calibration, *np.mean(found["reject"], 0)))]
            )
        accuracy_rows.append([dataset, "errors", *(f"{total:.1f}" for total in errors.values())])
    print_table(
        Table(
            "",
            "Accuracy, with the paired gain",
            ["data", "shots", "nearest mean", "named", "numbered", "misnamed"],
            accuracy_rows,
        )
    )
    print_table(
        Table(
            "",
            "In percent",
            ["data", "shots", "ECE, named", "ECE, numbered", "known kept", "unknown refused", "AUROC"],
            quality_rows,
        )
    )


if __name__ == "__main__":
    main()
