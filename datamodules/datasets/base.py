"""What every data set provides, whether built in or a researcher's own."""

from dataclasses import dataclass
from pathlib import Path

from datamodules.listing import Listing
from fewforge.features import FeatureSet


@dataclass(frozen=True)
class Download:
    """A link, with the file's `checksum` as `ALGORITHM:HEX`, or its `size` in bytes where none is published."""

    url: str
    checksum: str | None = None
    size: int | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class DataSet:
    """A layout of files on disk. Only `read` is required.

    Attributes:
        centre_crop: Whether subjects are in the middle, so that an encoder trained here may see the centre alone.
        downloads: What `download` fetches and unpacks.
        by_hand: How to get what no link gives. `{folder}` stands for the data set's folder.
        by_hand_file: A pattern for a file whose presence shows that this step is done.
    """

    centre_crop: bool = False
    downloads: tuple[Download, ...] = ()
    by_hand: str = ""
    by_hand_file: str = ""

    def read(self, root: Path) -> Listing | FeatureSet:
        """List the files and their labels, or return stored features."""
        raise NotImplementedError
