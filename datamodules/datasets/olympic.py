"""Olympic Sports (Niebles et al.). Each run draws its own novel classes."""

from datamodules.datasets.folders import Folders


class Olympic(Folders):
    by_hand = (
        "Get Olympic Sports' archives from http://vision.stanford.edu/Datasets/OlympicSports/ and add each "
        "with --archive, or put one folder of .seq files per class into {folder}."
    )
    by_hand_file = "*.seq"
