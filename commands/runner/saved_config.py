"""The config.yaml that a stage saves, which must load again as it was."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    """PyYAML takes `1e-3` for text and writes it bare, but jsonargparse then reads a number."""


# A dumper quotes any text that one of its resolvers would read as another type.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+.0-9_]+[eE][-+]?[0-9]+$|[-+]\.[0-9]"), None)


def config_text(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
