"""Damaged split files and configs are read sensibly or refused. FEWFORGE_EXAMPLES sets how many are tried."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from commands.runner.config_files import configs_read_as_saved, expanded
from commands.runner.experiments import Experiment, read_overlay
from fewforge.errors import InputError
from fewforge.evaluation.split_files import PARTS, read_split
from tests import samples
from tests.damage import damaged_text, damaged_values

SPLITS = {
    "split.yaml": "novel: [cardinal, blue jay]\nvalidation:\n  - mallard\n",
    "split.json": json.dumps({"train": ["a"], "val": [7], "test": ["b", "c"]}),
    "novel.json": json.dumps({"label_names": ["a", "b"], "image_names": ["x", "y"], "image_labels": [1, 0]}),
    "test.json": json.dumps({"class_names": ["a", "b"], "class_roots": ["x", "y"]}),
    "test.csv": 'filename,label\n1.jpg,a\n2.jpg,"b, c"\n',
    "testclasses.txt": "001.Tern\n002.Auk\n",
}
CONFIG = {
    "extends": "parent.yaml",
    "model": {"class_path": "lightning_modules.classifier.FewShotClassifier", "init_args": {"shots": [1]}},
    "data": {"init_args": {"runs": 3}},
    "evaluation": {"episodes": 5},
    "quick": {"trainer": {"max_epochs": 1}},
}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", SPLITS)
@given(data=st.data())
def test_damaged_splits(scratch, name, data):
    path = samples.write(scratch / name / name, SPLITS[name])
    assert len(read_split(path)["novel"]) == 2
    with suppress(InputError):
        split = read_split(samples.write(path, damaged_text(data, SPLITS[name])))
        assert {"novel"} <= split.keys() <= set(PARTS)
        assert all(isinstance(name, str) for names in split.values() for name in names)


def read_as_commands_do(path):
    """All that fewforge itself does with a config. jsonargparse checks the rest."""
    from jsonargparse.typing import Path as ConfigPath

    words = expanded(Experiment(str(path.parent), [("model.batch_size", "4")], quick=True).arguments("classifier", ()))
    with configs_read_as_saved():
        assert ConfigPath(str(path), "fr").read_text() and read_overlay(str(path))
    return [word for word in words if word.startswith("--config=")]


@pytest.mark.parametrize("damage", ["text", "values"])
@given(data=st.data())
def test_damaged_configs_that_extend_others(scratch, damage, data):
    samples.write(scratch / "experiment/parent.yaml", "extends: episodes")
    path, text = scratch / "experiment/classifier.yaml", yaml.dump(CONFIG)
    with suppress(InputError):
        samples.write(path, damaged_text(data, text) if damage == "text" else yaml.dump(damaged_values(data, CONFIG)))
        assert read_as_commands_do(path)[-1] == f"--config={path}"


def test_the_whole_config_comes_after_those_that_it_extends(scratch):
    samples.write(scratch / "experiment/parent.yaml", "extends: episodes")
    configs = read_as_commands_do(samples.write(scratch / "experiment/classifier.yaml", yaml.dump(CONFIG)))
    assert [Path(config).name for config in configs[-3:]] == ["episodes.yaml", "parent.yaml", "classifier.yaml"]
