"""Damaged tables, splits and configs are read sensibly or refused. FEWFORGE_EXAMPLES sets how many are tried."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewforge.errors import InputError
from fewforge.media.folders import read_class_folders, source_groups
from fewforge.media.ranges import read_ranges
from fewforge.utils.plugins import Plugin
from tests import samples
from tests.damage import damaged_text
from tests.media.drawing import write_clip

ROWS = [
    {"file_name": "cat/a.png", "label": "cat", "group": 1, "text": ["a cat", "asleep"]},
    {"file_name": "b.png", "label": "dog", "group": None, "text": "a dog"},
]
METADATA = {
    "metadata.csv": 'file_name,label,group,text\ncat/a.png,cat,1.0,"a cat, asleep"\nb.png,dog,,a dog\n',
    "metadata.jsonl": "\n".join(map(json.dumps, ROWS)),
}
SPANS = {
    "spans.csv": "file_name;start;end;label;group\nwalk.mp4;0;1,5;walk;monday\nwalk;0:02;00:00:03.5;rest;\n",
    "spans.jsonl": json.dumps({"file_name": "walk.mp4", "start": 0.5, "end": "0:02", "label": "walk", "text": "slow"}),
}
SECONDS = 4
PLUGIN = "class_path: torch.nn.Linear\ninit_args: {in_features: 2, out_features: 1e-3}\n"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    root = tmp_path_factory.mktemp("fuzz")
    for name in METADATA:
        for number, file in enumerate(("cat/a.png", "dog/b.png")):
            samples.write(root / name / file, samples.encoded(samples.picture(number), "PNG"))
    (root / "videos").mkdir()
    write_clip(root / "videos/walk.mp4", [samples.picture().resize((16, 16))] * SECONDS, "mpeg4", rate=1)
    return root


def assert_can_be_stored(items):
    """Labels, groups and captions go into UTF-8 files, and to tokenizers."""
    for item in items:
        assert item.label and item.path.exists() and "".join((item.label, item.group or "", *item.captions)).encode()


@pytest.mark.parametrize("name", METADATA)
def test_the_whole_metadata_gives_groups(scratch, name):
    samples.write(scratch / name / name, METADATA[name])
    items = read_class_folders(scratch / name).items
    assert [item.group for item in items] == ["1", None] and len(set(source_groups(items))) == 2


@pytest.mark.parametrize("name", METADATA)
@given(data=st.data())
def test_damaged_metadata(scratch, name, data):
    samples.write(scratch / name / name, damaged_text(data, METADATA[name]))
    with suppress(InputError):
        items = read_class_folders(scratch / name).items
        assert 1 <= len(items) <= 2
        assert_can_be_stored(items)


@pytest.mark.parametrize("name", SPANS)
@given(data=st.data())
def test_damaged_spans(scratch, name, data):
    table = samples.write(scratch / "videos" / name, SPANS[name])
    assert read_ranges(table).items
    with suppress(InputError):
        items = read_ranges(samples.write(table, damaged_text(data, SPANS[name]))).items
        assert items and all(0 <= item.span.start < item.span.end <= SECONDS for item in items)
        assert_can_be_stored(items)


@given(data=st.data())
def test_damaged_plugin_configs(scratch, data):
    path = samples.write(scratch / "part.yaml", PLUGIN)
    assert Plugin.named(str(path), "network").init_args
    with suppress(InputError):
        plugin = Plugin.named(str(samples.write(path, damaged_text(data, PLUGIN))), "network")
        assert isinstance(plugin.init_args, dict) and plugin.imported()
