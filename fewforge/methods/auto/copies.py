"""Whether mirrored and turned copies of the examples help. They do where a picture has no "up"."""

from fewforge.features import FeatureSet
from fewforge.methods.auto.defaults import Defaults
from fewforge.methods.auto.scores import Setting


def with_helpful_copies(shots: FeatureSet, setting: Setting, defaults: Defaults) -> FeatureSet:
    return shots
