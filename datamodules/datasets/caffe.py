"""Any video data set as C3D features from Caffe."""

from pathlib import Path

from datamodules.datasets.base import DataSet
from datamodules.formats.caffe import read_caffe_features
from fewforge.features import FeatureSet


class Caffe(DataSet):
    def read(self, root: Path) -> FeatureSet:
        return read_caffe_features(root)
