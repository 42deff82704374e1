"""Ways to damage a file's bytes, its text or the values in it, each drawn from hypothesis's `data`."""

import copy
import os
import re

import pytest
from hypothesis import strategies as st

only_in_long_runs = pytest.mark.skipif("FEWFORGE_EXAMPLES" not in os.environ, reason="set FEWFORGE_EXAMPLES to run it")

JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
) | st.sampled_from(["", "..", "./..", "./\0", "\ud800", "x" * 300, -1, 0, 10**9, 10**30])
# What means something in a table, in JSON, in YAML or in a path.
SIGNS = [*"\n\r\t ,;|\"'\\/:.-[]{}#&*!?%\0\ufeff", "", "..", "null", "NaN", "1e999", "9" * 5000, "x" * 300, "-1"]
SIGNS += ["\\ud800", "\\u0000", "&a ", "*a", "<<: ", "!!int ", "!!bool ", "!!binary ", "2020-13-45", "[" * 2000]
# A Norpix header has its sizes here, past its description.
SEQ_SIZES = st.integers(548, 590)


def damaged_bytes(data, content, reach=2000):
    """Patches within the first `reach` bytes, and perhaps a cut."""
    damaged, positions = bytearray(content), st.integers(0, min(len(content), reach) - 1)
    patches = st.lists(st.tuples(positions | SEQ_SIZES, st.binary(min_size=1, max_size=4)), max_size=4)
    for position, patch in data.draw(patches):
        damaged[position : position + len(patch)] = patch
    return bytes(damaged[: data.draw(st.none() | positions)])


def damaged_text(data, text):
    """Some words and signs are replaced, or get others before them."""
    tokens = re.findall(r"\w+|\W", text)
    edits = st.tuples(st.integers(0, len(tokens) - 1), st.sampled_from(SIGNS) | st.sampled_from(tokens), st.booleans())
    for position, token, keeps in data.draw(st.lists(edits, min_size=1, max_size=3)):
        tokens[position] = token + tokens[position] * keeps
    return "".join(tokens)


def damaged_values(data, values):
    """One entry, at any depth, is removed or replaced."""
    values = copy.deepcopy(values)
    parent, key = data.draw(st.sampled_from(range(len(places := list(_places(values))))).map(places.__getitem__))
    if data.draw(st.integers(0, 7)):
        parent[key] = data.draw(JUNK)
    else:
        del parent[key]
    return values


def _places(values):
    for key in values if isinstance(values, dict) else range(len(values)) if isinstance(values, list) else ():
        yield values, key
        yield from _places(values[key])
