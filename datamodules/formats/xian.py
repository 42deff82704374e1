"""Xian et al.'s features and splits. Rows and labels count from 1, and each column is one image or class."""

from pathlib import Path, PureWindowsPath

import numpy as np

from datamodules.formats.matlab import MAX_BYTES, Variable, read_variables
from fewforge.errors import InputError, name_some
from fewforge.features import FeatureSet, finite_floats
from fewforge.media.folders import source_video

FEATURES_KEY, SPLITS_KEY = "features", "trainval_loc"
RESNET_FILE = "res101.mat"
# `train_loc` and `val_loc` are never read: in published files they hold every row of `test_seen_loc`.
ROW_LISTS = ("trainval_loc", "test_seen_loc", "test_unseen_loc")
UNUSED, TRAINVAL, TEST_SEEN, TEST_UNSEEN = -1, 0, 1, 2


def read_xian(features_file: Path, splits_file: Path) -> FeatureSet:
    """The rows that the splits use, each with its class's vector as its one caption vector."""
    stored = read_variables(features_file, ("features", "labels"), optional=("image_files",))
    splits = read_variables(
        splits_file, ("att", "trainval_loc", "test_unseen_loc"), optional=("test_seen_loc", "allclasses_names")
    )
    try:
        return _feature_set(stored | splits, features_file.name, splits_file.name)
    except InputError as error:
        raise InputError(
            f"{features_file} with {splits_file}: {error} Check that both files are whole and belong together."
        ) from error


def _feature_set(variables: dict[str, Variable], features_name: str, splits_name: str) -> FeatureSet:
    attributes = _matrix(variables, "att")
    names = _texts(variables, "allclasses_names")
    labels = _indices(variables, "labels", len(names) if names else max(attributes.shape))
    if not len(labels):
        raise InputError("`labels` is empty.")
    # Labels follow `allclasses_names`, and are not the data set's own class numbers.
    names = names or [f"class_{number:05}" for number in range(1, labels.max() + 2)]
    if len(set(names)) < len(names) or not all(names):
        raise InputError("`allclasses_names` has a repeated or empty name.")
    parts = _parts(variables, len(labels))
    _check_classes(names, labels, parts)

    rows = np.flatnonzero(parts != UNUSED)
    features = finite_floats("`features`", _one_row_each(_matrix(variables, "features"), "features", len(labels)))
    class_vectors = finite_floats("`att`", _one_row_each(attributes, "att", len(names)))
    if len(rows) * class_vectors[0].nbytes > MAX_BYTES:
        raise InputError(f"`att` is so wide that the rows' vectors would take more than {MAX_BYTES >> 30} GiB.")
    row_names = [names[label] for label in labels[rows]]
    ids = groups = None
    if paths := _texts(variables, "image_files"):
        if len(paths) != len(labels):
            raise InputError(f"`image_files` has {len(paths)} entries for {len(labels)} labels.")
        files = [PureWindowsPath(paths[row]).name for row in rows]  # The rest is a path on the authors' machine.
        ids = [f"{name}/{file}" for name, file in zip(row_names, files, strict=True)]
        sources = [source_video(Path(file)) for file in files]
        groups = sources if all(sources) else None
    is_resnet = features_name == RESNET_FILE
    return FeatureSet.from_arrays(
        features if len(rows) == len(labels) else features[rows],
        row_names,
        class_vectors[labels[rows]],
        ids=ids,
        groups=groups,
        novel=parts[rows] == TEST_UNSEEN,
        test=parts[rows] == TEST_SEEN if TEST_SEEN in parts else None,
        backbone="ResNet-101, from Xian et al." if is_resnet else f"features of {features_name}",
        text_encoder=f"class vectors of {splits_name}",
        # Other files often come from a network that was fine-tuned on the seen classes.
        trained_classes=() if is_resnet else None,
    )


def _parts(variables: dict[str, Variable], count: int) -> np.ndarray:
    """(N,) which of `ROW_LISTS` holds each row."""
    parts = np.full(count, UNUSED)
    for part, key in enumerate(ROW_LISTS):
        rows = _indices(variables, key, count) if key in variables else np.empty(0, int)
        if not len(rows) and part != TEST_SEEN:
            raise InputError(f"`{key}` is empty.")
        if len(taken := rows[parts[rows] != UNUSED]):
            raise InputError(f"`{key}` and `{ROW_LISTS[parts[taken[0]]]}` share the rows {name_some(taken + 1)}.")
        parts[rows] = part
    return parts


def _check_classes(names: list[str], labels: np.ndarray, parts: np.ndarray) -> None:
    trained, tested, unseen = (set(labels[parts == part].tolist()) for part in (TRAINVAL, TEST_SEEN, TEST_UNSEEN))
    if both := sorted(unseen & (trained | tested)):
        raise InputError(f"these classes are both seen and unseen: {name_some(names[label] for label in both)}.")
    if bare := sorted(tested - trained):
        raise InputError(f"these seen classes have no training rows: {name_some(names[label] for label in bare)}.")


def _matrix(variables: dict[str, Variable], key: str) -> np.ndarray:
    values = variables[key]
    if not isinstance(values, np.ndarray) or values.ndim != 2:
        raise InputError(f"`{key}` must be a matrix of numbers.")
    return values


def _texts(variables: dict[str, Variable], key: str) -> list[str]:
    values = variables.get(key, [])
    if isinstance(values, np.ndarray) and values.size:
        raise InputError(f"`{key}` must hold text.")
    return [text.strip() for text in values] if isinstance(values, list) else []


def _indices(variables: dict[str, Variable], key: str, most: int) -> np.ndarray:
    """A vector of numbers from 1 to `most`, as indices from 0."""
    values = _matrix(variables, key)
    if min(values.shape) > 1:
        raise InputError(f"`{key}` must be a vector, not of the shape {values.shape}.")
    values = values.ravel().astype(np.float64)  # In uint16, a stray 0 would wrap around.
    if len(wrong := values[~((values >= 1) & (values <= most) & (values == values.round()))]):
        raise InputError(f"`{key}` must hold whole numbers from 1 to {most}, but has {wrong[0]:g}.")
    return values.astype(np.int64) - 1


def _one_row_each(matrix: np.ndarray, key: str, count: int) -> np.ndarray:
    """(count, width). Files that were written again from Python may have rows where Xian's have columns."""
    if count not in matrix.shape or not matrix.size:
        raise InputError(f"`{key}` has the shape {matrix.shape}, but needs {count} columns.")
    return matrix.T if matrix.shape[1] == count else matrix
