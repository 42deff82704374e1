"""Videos, or features of them."""

from datamodules.datasets.folders import read_folders
from datamodules.few_shot import FewShotData
from datamodules.formats.caffe import holds_caffe_features, read_caffe_features
from datamodules.listing import Listing
from fewforge.features import FeatureSet


class VideoFeatureData(FewShotData):
    """UCF101, HMDB51, Olympic Sports, any class folders of videos or of Caffe `.fc6-1` files, or a feature file.

    Each run draws its own seen and novel classes, and holds out a fifth of each seen class for testing.
    """

    generalized = True

    def read_folder(self) -> Listing | FeatureSet:
        return read_caffe_features(self.path) if holds_caffe_features(self.path) else read_folders(self.path)

    def rows_per_epoch(self) -> int:
        """The expected number of training rows, so that all runs take the same steps and can share a batch."""
        return round(0.8 * len(self.index) * self.runs[0].split.base.float().mean().item())
