"""Config files, read like every other text file that a user saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from jsonargparse.typing import Path as ConfigPath

from fewforge.utils.files import read_text


@contextmanager
def configs_read_as_saved() -> Iterator[None]:
    """jsonargparse opens a config, and those that it names, in the locale's encoding, and has no setting for that."""
    own_reader = ConfigPath.read_text

    def read(config: ConfigPath) -> str:
        path = Path(config.absolute)
        return read_text(path) if path.is_file() else own_reader(config)

    with patch.object(ConfigPath, "read_text", read):
        yield
