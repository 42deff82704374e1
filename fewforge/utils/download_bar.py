"""The bar for a download from the hub."""

from typing import Any

from tqdm import tqdm


class DownloadBar(tqdm):
    """The hub's own bars leave out the time left, and transformers switches them off along with its own.

    `snapshot_download` makes three: for files, for bytes received and for bytes written. Only the last has a true
    total, and only its format holds one, so the others are not shown.
    """

    def __init__(self, *arguments: Any, bar_format: str = "", **options: Any) -> None:
        # With None, tqdm draws only on a terminal.
        options |= {"desc": "Downloading", "disable": None if "{total_fmt" in bar_format else True, "leave": False}
        super().__init__(*arguments, **options)
