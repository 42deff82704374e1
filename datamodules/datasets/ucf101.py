"""UCF101 (Soomro et al.). Each run draws its own novel classes."""

from datamodules.datasets.base import Download
from datamodules.datasets.folders import Folders


class Ucf101(Folders):
    # No checksum of this archive was found. The size is its Content-Length, on which several public download scripts
    # agree. Unpacking also checks the CRC that the archive holds for each clip.
    downloads = (Download("https://www.crcv.ucf.edu/data/UCF101/UCF101.rar", size=6_932_971_618),)
