"""`teach`'s default beside nearest mean on DINOv2-small, on seeded folders of novel birds, flowers and J-HMDB clips."""

import sys
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_calibration_error

from benchmarks.photos import draw_folder, flower_names_argument, labels_of, named_items
from fewforge import Classifier
from fewforge.backbones import Backbone
from fewforge.backbones.extraction import extract_items
from fewforge.features import FeatureSet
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


def taught(rows: FeatureSet, support: Tensor, names: dict[str, str]) -> Classifier:
    """A model as `teach` makes it from a feature file, which has no turned copies."""
    shots = rows.take(support)
    return Classifier().teach(replace(shots, classes=[names[name] for name in shots.classes], captions=None))


def measure(rows: FeatureSet, shot: int, seed: int) -> dict[str, object]:
    support, queries = draw_folder(rows, len(rows.classes), shot, seed)
    features, truths, found = rows.features[queries], labels_of(rows, queries), {}
    dino = rows.features[:, : rows.views[0].width]
    means = F.normalize(rows.take(support).class_means(dino[support]), dim=1)
    found["nearest mean"] = 100 * ((dino[queries] @ means.T).argmax(1) == rows.labels[queries]).float().mean().item()
    namings = renamings(rows.classes, seed)
    for kind, names in namings.items():
        model = taught(rows, support, names)
        probabilities = torch.from_numpy(model.predict_proba(features)).float()
        targets = torch.from_numpy(np.searchsorted(model.classes_, [names[label] for label in truths]))
        found[kind] = 100 * (probabilities.argmax(1) == targets).float().mean().item()
        found[f"{kind} answers"] = probabilities, targets
    half = support[: len(rows.classes) // 2 * shot]
    known, accepted = (
        torch.isin(rows.labels[queries], rows.labels[half]),
        taught(rows, half, namings["named"]).is_familiar(features),
    )
    found["known kept"], found["unknown refused"] = 100 * accepted[known].mean(), 100 - 100 * accepted[~known].mean()
    return found


def main() -> None:
    flower_names, backbone, table = flower_names_argument(__doc__), Backbone(), []
    plain = ["nearest mean", "named", "numbered", "misnamed", "known kept", "unknown refused"]
    for dataset, each in (("birds", 20), ("flowers", 30), ("clips", 24)):
        rows = extract_items(backbone, named_items(dataset, "novel", each, flower_names))
        for shot in (1, 3, 5):
            folders = [measure(rows, shot, seed) for seed in range(FOLDERS)]
            cells = [np.mean([found[key] for found in folders]) for key in plain]
            for kind in ("named", "numbered"):
                probabilities, targets = map(
                    torch.cat, zip(*(found[f"{kind} answers"] for found in folders), strict=True)
                )
                cells.append(100 * multiclass_calibration_error(probabilities, targets, len(rows.classes)).item())
            table.append([dataset, shot, *(f"{cell:.1f}" for cell in cells)])
            print(*table[-1], file=sys.stderr)
    print_table(Table("", "In percent", ["data", "shots", *plain, "ECE, named", "ECE, numbered"], table))


if __name__ == "__main__":
    main()
