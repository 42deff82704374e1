"""YAML that a user wrote, within limits on the time and the memory that it can take."""

from pathlib import Path
from typing import Any

import yaml

from fewforge.errors import InputError
from fewforge.utils.files import read_text

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 50


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), path)


def parse_yaml(text: str, path: Path, loader: Any = yaml.SafeLoader) -> Any:
    """`path` is where the text came from."""
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{path} is no JSON, and as YAML is larger than the limit of {MAX_BYTES >> 20} MiB. Shorten it."
        )
    try:
        if _is_within_limits(yaml.compose(text, loader)):
            return yaml.load(text, loader)
    except RecursionError:
        pass
    # PyYAML lets the errors of Python's own conversions through, such as that of a date in a 13th month.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not valid YAML. Correct it: {error}") from error
    raise InputError(
        f"{path} has more than {MAX_VALUES:,} values or {MAX_DEPTH} levels, with its aliases written out. Simplify it."
    )


def _is_within_limits(root: yaml.Node | None) -> bool:
    """A few lines of aliases can stand for billions of values, or hold themselves."""
    level, count = [root], 0
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                below += [part for pair in node.value for part in pair]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
            if count + len(below) > MAX_VALUES:
                return False
        level, count = below, count + len(below)
    return not level
