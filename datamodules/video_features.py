"""Videos, or features of them."""

from datamodules.few_shot import FewShotData
from fewforge.backbones import DEFAULT_VIDEO_BACKBONE
from fewforge.evaluation.runs import TEST_SHARE


class VideoFeatureData(FewShotData):
    """UCF101, HMDB51, Olympic Sports, any class folders of videos or of Caffe `.fc6-1` files, or a feature file.

    A batch holds (B, D) `features` and (B,) `labels`. Each run draws its own seen and novel classes, and holds out a
    fifth of each seen class for testing.
    """

    generalized = True
    default_backbone = DEFAULT_VIDEO_BACKBONE

    def rows_per_epoch(self) -> int:
        """The expected number of training rows, so that all runs take the same steps and can share a batch."""
        if self.index.test is not None:
            return super().rows_per_epoch()
        return round((1 - TEST_SHARE) * len(self.index) * self.runs[0].split.base.float().mean().item())
