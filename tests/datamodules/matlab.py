"""Imitations of Xian et al.'s files."""

import h5py
import numpy as np
from scipy.io import savemat

# In neither alphabetical nor numerical order. The last three are unseen.
NAMES = ["002.Tern", "009.Auk", "003.Grèbe", "007.Gull", "005.Wren", "010.Kite", "001.Crow", "008.Lark", "004.Jay"]
EACH = 10


def cells(texts):
    return np.array(texts, object)[:, None]


def column(rows):
    return (np.asarray(rows) + 1).astype(np.uint16)[:, None]


def xian_variables(seed=0):
    """The features file's and the splits file's variables. Each row's first feature is its number from 1."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(len(NAMES)).repeat(EACH))
    att = rng.normal(size=(6, len(NAMES)))
    features = rng.normal(size=(16, 6)) @ att[:, labels] + rng.normal(size=(16, len(labels)))
    features[0] = np.arange(1, len(labels) + 1) / 128
    tested = np.concatenate([np.flatnonzero(labels == label)[:3] for label in range(6)])
    files = [f"/BS/someone/work/images/{NAMES[label]}/{row}.jpg" for row, label in enumerate(labels)]
    return {"features": features, "labels": column(labels).astype(np.uint8), "image_files": cells(files)}, {
        "att": att,
        "allclasses_names": cells(NAMES),
        "trainval_loc": column(np.setdiff1d(np.flatnonzero(labels < 6), tested)),
        "test_seen_loc": column(tested),
        "test_unseen_loc": column(np.flatnonzero(labels >= 6)),
        "train_loc": column(np.flatnonzero(labels < 4)),  # As in the published files, these hold the test rows.
        "val_loc": column(np.flatnonzero((labels >= 4) & (labels < 6))),
    }


def row_numbers(rows):
    return sorted((rows.features[:, 0] * 128).round().long().tolist())


def save_7_3(path, variables):
    def store(group, name, values):
        if isinstance(values, str):
            stored = group.create_dataset(name, data=np.frombuffer(values.encode("utf-16-le"), "<u2")[:, None])
            stored.attrs["MATLAB_class"] = np.bytes_("char")
        elif values.dtype == object:
            texts = file.require_group("#refs#")
            references = [store(texts, f"{name}{index}", text).ref for index, text in enumerate(values.flat)]
            stored = group.create_dataset(name, data=np.array([references], h5py.ref_dtype))
        else:
            stored = group.create_dataset(name, data=values.T, compression="gzip")
        return stored

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            store(file, name, values)
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


SAVERS = {"5": savemat, "7": lambda path, variables: savemat(path, variables, do_compression=True), "7.3": save_7_3}


def write_xian(folder, features=None, splits=None, version="7"):
    """`features` and `splits` change variables, and None removes one."""
    folder.mkdir(parents=True, exist_ok=True)
    files = zip(("res101.mat", "att_splits.mat"), xian_variables(), (features, splits), strict=True)
    for name, variables, changes in files:
        variables |= changes or {}
        SAVERS[version](folder / name, {key: value for key, value in variables.items() if value is not None})
    return folder
