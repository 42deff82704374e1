"""Class folders, a feature file or a model's examples, as the rows that `check` judges."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewforge.backbones import Backbone, named_or_default
from fewforge.backbones.class_names import name_vectors
from fewforge.backbones.extraction import Encoded, extract, extract_items
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.media.finding import Finder
from fewforge.media.folders import ClassFolders
from fewforge.model.classifier import Classifier
from fewforge.model.examples import anonymous, with_groups_per_class
from fewforge.model.findings import Finding, find_faults
from fewforge.model.reading import Place, row_places

# All pairs of files are compared.
MOST_FILES = 100_000


@dataclass(frozen=True)
class Checked:
    """The `anonymous` rows, the place of each, what looks wrong, and the errors of any files that could not be read."""

    rows: FeatureSet
    places: list[Place]
    findings: list[Finding]
    errors: list[InputError] = field(default_factory=list)

    def record(self, finding: Finding) -> dict[str, object]:
        """The object that `--json` prints."""
        record = self.places[finding.row].record() | {"kind": finding.kind, "label": finding.label}
        if finding.probability is not None:
            record |= {"suggested": finding.suggested, "probability": round(finding.probability, 4)}
        if finding.original is not None:
            original = self.places[finding.original].record()
            record |= {"original": original.pop("path")} | {f"original_{key}": time for key, time in original.items()}
        return {**record, "digest": finding.digest}


def check_labelled_files(
    labelled: FeatureSet | ClassFolders, source: Path, backbone: str | None, finder: Finder | None, cache: bool = True
) -> Checked:
    """Check what was read from `source`."""
    errors: list[InputError] = []
    if (count := len(labelled if isinstance(labelled, FeatureSet) else labelled.items)) > MOST_FILES:
        raise InputError(f"{source} has {count:,} files, and `check` takes {MOST_FILES:,}. Check it in parts.")
    if isinstance(labelled, FeatureSet):
        rows, places = with_groups_per_class(labelled), list(row_places(labelled, finder))
    else:
        rows, places, errors = _encoded(labelled, source, Backbone(named_or_default(backbone, labelled.items)), cache)
    rows = replace(anonymous(rows), name_vectors=name_vectors(rows.views, rows.classes, rows.descriptions))
    return Checked(rows, places, find_faults(rows), errors)


def check_model(model: Classifier, finder: Finder | None) -> Checked:
    """A model knows its examples by their digests, which stand in for paths unless the files are found."""
    if (rows := model.contents.examples) is None:
        raise InputError("The model has no examples to check. Give the class folders that you mean to teach.")
    places = []
    for digest in np.asarray(rows.digests).tolist():
        file = finder and finder.find(digest)
        places.append(Place.of_file(file, finder.folder, digest) if finder and file else Place(digest, digest, digest))
    return Checked(model.contents.as_taught(rows), places, model.check())


def _encoded(
    folders: ClassFolders, root: Path, backbone: Backbone, cache: bool
) -> tuple[FeatureSet, list[Place], list[InputError]]:
    results = extract(backbone, folders.items, cache=cache)
    errors = [result for result in results if isinstance(result, InputError)]
    read = [(item, result) for item, result in zip(folders.items, results, strict=True) if isinstance(result, Encoded)]
    if errors and not read:
        raise errors[0]
    rows = extract_items(backbone, [item for item, _ in read], [result for _, result in read])
    places = [Place.of_file(item.path, root, result.digest, item.span) for item, result in read]
    return replace(rows, descriptions=dict(folders.descriptions.items())), places, errors
