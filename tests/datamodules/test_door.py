"""Built-in data sets and a researcher's own, through `read_data`."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules.datasets import DATA_SETS, DataSet, Item, Listing, data_set, layout_of, read_data
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from tests import samples
from tests.datamodules.matlab import write_xian
from tests.samples import write


class Table(DataSet):
    """Lines of a file name, a label and a caption."""

    def __init__(self, novel=None):
        self.novel = novel

    def read(self, root):
        rows = [line.split(",") for line in root.read_text().splitlines()]
        return Listing([Item(root.parent / name, label, (caption,)) for name, label, caption in rows], self.novel)


class Returns(DataSet):
    def __init__(self, found):
        self.found = found

    def read(self, root):
        return self.found


class NoRead(DataSet):
    pass


class NoPath(DataSet):
    def read(self):
        return None


class NoBase:
    def read(self, root):
        return None


def write_folders(root):
    for number, name in enumerate(("a/1.png", "a/2.png", "b/1.png")):
        write(root / name, samples.encoded(samples.picture(number), "PNG"))


def write_caffe(root):
    for label in "abc":
        write(root / label / "clip/000000.fc6-1", samples.blob_bytes([1, 2]))


@pytest.mark.parametrize(
    ("layout", "make", "rows"),
    [
        ("cub", samples.write_cub, 18),
        ("flowers", samples.write_flowers, 15),
        ("folders", write_folders, 3),
        ("caffe", write_caffe, 3),
        ("xian", write_xian, 90),
    ],
)
def test_layouts_are_told_from_their_files(tmp_path, layout, make, rows):
    make(tmp_path)
    assert layout_of(tmp_path) == layout
    for found in (read_data(tmp_path), read_data(tmp_path, layout), read_data(tmp_path, data_set(layout))):
        assert len(found.items if isinstance(found, Listing) else found) == rows


def test_only_the_papers_pictures_are_cropped_to_their_centre():
    assert {name for name in DATA_SETS if data_set(name).centre_crop} == {"cub", "flowers"}


def test_stored_features_stand_in_for_any_built_in_layout(tmp_path, captioned_features):
    write_caffe(tmp_path)
    assert read_data(tmp_path, "ucf101").width == 2
    assert {read_data(captioned_features, name).width for name in (None, *DATA_SETS)} == {32}


def test_pictures_come_before_matlab_files_beside_them(tmp_path):
    write_folders(write_xian(tmp_path))
    assert isinstance(read_data(tmp_path), Listing) and len(read_data(tmp_path, "xian")) == 90


@pytest.mark.parametrize("layout", [None, "cub", f"{__name__}.Table"])
def test_a_path_that_does_not_exist(tmp_path, layout):
    with pytest.raises(InputError, match="nowhere does not exist"):
        read_data(tmp_path / "nowhere", layout)


def test_ones_own_layout_reads_a_file_and_is_checked_like_the_others(tmp_path):
    write_folders(tmp_path)
    table = write(tmp_path / "table.npz", "a/1.png,x,red\na/2.png,x,blue\nb/1.png,y,green")
    config = write(tmp_path / "table.yaml", f"class_path: {__name__}.Table\ninit_args:\n  novel: [y]\n")
    index = read_data(table, str(config)).index()
    assert index.ids.tolist() == ["x/1.png", "x/2.png", "y/1.png"] and index.novel.tolist() == [False, False, True]
    shutil.copy(tmp_path / "a/1.png", tmp_path / "b/1.png")
    with pytest.raises(InputError, match="two classes"):
        read_data(table, f"{__name__}.Table")


def test_the_data_set_in_the_docs(tmp_path):
    for code, name in re.findall(
        r"(?s)```\w+\n(# (survey\.\w+)\n.*?)```", (samples.ROOT / "docs/data-sets.md").read_text()
    ):
        write(tmp_path / name, code)
    write_folders(tmp_path)
    table = write(
        tmp_path / "birds.csv", "file,species,caption\na/1.png,cardinal,red\na/2.png,blue jay,blue\nb/1.png,crow,black"
    )
    listing = read_data(table, str(tmp_path / "survey.yaml"))
    assert listing.items[0].captions == ("red",) and listing.index().novel.tolist() == [True, True, False]


def test_one_picture_in_two_classes_is_refused_where_there_are_captions(tmp_path):
    samples.write_flowers(tmp_path)
    shutil.copy(tmp_path / "jpg/image_00001.jpg", tmp_path / "jpg/image_00002.jpg")
    with pytest.raises(InputError, match="two classes"):
        read_data(tmp_path)


HERE = Item(Path(__file__), "a")


@pytest.mark.parametrize(
    ("layout", "named"),
    [
        ("cubs", "Choose from cub, flowers"),
        (f"{__name__}.NoRead", "no `read` method"),
        (f"{__name__}.HERE", "no `read` method"),
        (f"{__name__}.NoPath", "must take one path"),
        (f"{__name__}.NoBase", "Derive it from"),
        (Returns([HERE]), "Returns.read returned list"),
        (Returns(Listing([("a.png", "a")])), "list of `Item"),
        (Returns(Listing([])), "found no images"),
        (Returns(Listing([Item("a.png", "a")])), "takes a Path"),
        (Returns(Listing([replace(HERE, captions="a bird")])), "tuple of captions"),
        (Returns(Listing([Item(Path("gone.png"), "a")])), "missing: gone.png"),
        (Returns(Listing([HERE], text=torch.ones(2, 1, 4))), r"shape \(1, captions"),
    ],
)
def test_a_faulty_layout_is_told_why(tmp_path, layout, named):
    with pytest.raises(InputError, match=named) as error:
        read_data(tmp_path, layout)
    assert "\n" not in str(error.value)


def test_a_listing_adds_its_text_and_split_to_extracted_rows():
    items = [Item(Path(f"{label}.png"), label, ("words",)) for label in "cab"]
    listing = Listing(items, novel=["c"], descriptions={"a": "round"}, validation=["b"])
    rows, text = FeatureSet.from_arrays(np.eye(3), list("cab")), torch.ones(3, 1, 2)
    encoded = listing.encoded(rows, lambda: (text, "encoder"))
    assert encoded.text is text and (encoded.text_encoder, encoded.descriptions) == ("encoder", {"a": "round"})
    for marked in (encoded, listing.index()):
        assert (marked.novel.tolist(), marked.validation.tolist()) == ([True, False, False], [False, False, True])
    assert listing.encoded(rows, None).text is None
    assert replace(listing, text=text, text_encoder="stored").encoded(rows, pytest.fail).text_encoder == "stored"
    with pytest.raises(InputError, match="novel classes lists classes that the data lacks: d"):
        replace(listing, novel=["d"]).index()
