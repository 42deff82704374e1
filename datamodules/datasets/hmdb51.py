"""HMDB51 (Kuehne et al.). Each run draws its own novel classes."""

from datamodules.datasets.folders import Folders


class Hmdb51(Folders):
    by_hand = (
        "HMDB51's official links are reported dead. Get hmdb51_org.rar from the Serre lab at Brown University "
        "or a copy of it, and add it with --archive. Its class folders go into {folder}."
    )
    by_hand_file = "*.avi"
