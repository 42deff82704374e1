"""Class splits as other few-shot code keeps them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests import samples
from tests.samples import write

NAMES = [f"{number:03}.Bird" for number in range(1, 10)]
# The last class is in no part.
SPLIT = {"base": NAMES[:8:2], "validation": NAMES[1:8:4], "novel": NAMES[3::4]}
CUB_SPLIT = samples.ROOT / "configs/cub/split-100-50-50.json"


def file_list(names):
    labels = [NAMES.index(name) for name in names for _ in range(2)]
    return json.dumps({"label_names": NAMES, "image_names": ["/a.jpg"] * len(labels), "image_labels": labels})


def table(header, row):
    return lambda names: header + "".join(row.format(name) * 2 for name in names)


FORMS = {
    "Chen": (("base.json", "val.json", "novel.json"), file_list),
    "easyfsl": (("train.json", "val.json", "test.json"), lambda names: json.dumps({"class_names": names})),
    "easyfsl tables": (("train.csv", "val.csv", "test.csv"), table("class_name,image_name\n", "{},a.jpg\n")),
    "FEAT": (("train.csv", "val.csv", "test.csv"), table("filename, label, concept_label\n", "a.jpg,{},7,14\n")),
    "sheet": (("Train.CSV", "Val.CSV", "Test.CSV"), table('\ufeffBirds;\r\n"File";"Label"\r\n', 'a;"{}"\r\n;\r\n')),
    "Reed": (("trainclasses.txt", "valclasses.txt", "testclasses.txt"), "\n".join),
    "Xian": (("trainclasses1.txt", "valclasses1.txt", "testclasses.txt"), "\n".join),
}


@pytest.fixture
def evaluate(run, tmp_path_factory):
    rows = tmp_path_factory.mktemp("rows") / "rows.npz"
    np.savez(rows, features=np.random.default_rng(0).normal(size=(27, 4)), labels=NAMES * 3)
    return lambda split, status=0: run(
        "evaluate", rows, "--split", split, "--method=image-only", "--episodes=2", "--json", status=status
    )


def write_form(folder, form):
    files, content = FORMS[form]
    return [write(folder / file, content(names)) for file, names in zip(files, SPLIT.values(), strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_one_file_per_part(evaluate, tmp_path, form):
    base, _, novel = write_form(tmp_path, form)
    assert evaluate(tmp_path).json()["settings"]["split"] == SPLIT
    rest = {"base": [name for name in NAMES if name not in SPLIT["novel"]], "validation": []}
    assert evaluate(novel).json()["settings"]["split"] == (SPLIT | rest if novel.suffix == ".txt" else SPLIT)
    assert "no novel classes" in evaluate(base, status=2).err


def test_train_val_and_test_are_synonyms(evaluate, tmp_path):
    file = write(tmp_path / "split.json", json.dumps(dict(zip(("train", "val", "Test"), SPLIT.values(), strict=True))))
    assert evaluate(file).json()["settings"]["split"] == SPLIT


def test_two_sets_of_files_in_a_folder_must_agree(evaluate, tmp_path):
    write_form(tmp_path, "Chen"), write_form(tmp_path, "FEAT")
    assert evaluate(tmp_path).json()["settings"]["split"] == SPLIT
    write(tmp_path / "testclasses.txt", "\n".join(NAMES[:2]))
    assert "different splits" in evaluate(tmp_path, status=2).err


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("split.yaml", "novel: [a]\ntest: [b]", "`novel` and `test`"),
        ("split.yaml", "train: [a]\nval: [b]", "under `novel`"),
        ("split.yaml", "novel: [[a]]", "flat list"),
        ("split.json", "[" * 5000, "50 levels"),
        ("val.json", file_list(NAMES[:2]), "no novel classes"),
        ("novel.json", '{"label_names": ["a"], "image_labels": [0, -1]}', "labels -1"),
        ("test.csv", "filename,label\na.jpg,001.Bird\nb.jpg\n", "line 3"),
        ("split.csv", "class,split\n001.Bird,train\n002.Bird,test\n", "`split` column"),
        ("test.csv", "class,label\na,b\n", "several columns"),
    ],
    ids=lambda value: value[:20],
)
def test_unclear_files_are_refused(evaluate, tmp_path, name, text, named):
    assert named in evaluate(write(tmp_path / name, text), status=2).err


def test_no_split_at_the_path(evaluate, tmp_path):
    assert "no file of novel classes" in evaluate(tmp_path, status=2).err
    write_form(tmp_path, "Reed")[0].write_text("")
    assert "trainclasses.txt lists no classes" in evaluate(tmp_path, status=2).err
    assert "does not exist" in evaluate(tmp_path / "gone.json", status=2).err


def test_our_cub_split_follows_chen_et_al():
    numbers = {part: [int(name[:3]) for name in names] for part, names in json.loads(CUB_SPLIT.read_text()).items()}
    assert numbers == {"base": [*range(1, 201, 2)], "validation": [*range(2, 201, 4)], "novel": [*range(4, 201, 4)]}


@pytest.mark.skipif("FEWFORGE_DATA" not in os.environ, reason="FEWFORGE_DATA is not set")
def test_our_cub_split_names_the_real_classes(run):
    rows = Path(os.environ["FEWFORGE_DATA"], "features/cub_dinov2s.npz")
    results = run("evaluate", rows, "--split", CUB_SPLIT, "--method=image-only", "--episodes=5", "--json").json()
    assert [len(names) for names in results["settings"]["split"].values()] == [100, 50, 50]
