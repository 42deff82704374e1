"""Videos, or features of them."""

from pathlib import Path
from typing import Any

from datamodules.few_shot import FewShotData
from fewforge.backbones import DEFAULT_VIDEO_BACKBONE
from fewforge.evaluation.runs import TEST_SHARE
from fewforge.utils.locations import name_parts


class VideoFeatureData(FewShotData):
    """UCF101, HMDB51, Olympic Sports, any class folders of videos or of Caffe `.fc6-1` files, or a feature file.

    A batch holds (B, D) `features` and (B,) `labels`. Each run draws its own seen and novel classes, and holds out a
    fifth of each seen class for testing.
    """

    generalized = True
    default_backbone = DEFAULT_VIDEO_BACKBONE

    def __init__(
        self, path: str, backbone: str | dict[str, Any] | None = None, paper_backbone: str | None = None, **kwargs: Any
    ) -> None:
        """
        Args:
            path: A data set's folder, or a feature file.
            backbone: The network that turns files into features. By default, the one that `teach` takes for clips.
            paper_backbone: `c3d:FILE`, which is the default instead if that file exists.
        """
        has_weights = paper_backbone is not None and Path(name_parts(paper_backbone)[1]).expanduser().is_file()
        super().__init__(path, backbone or (paper_backbone if has_weights else None), **kwargs)

    def rows_per_epoch(self) -> int:
        """The expected number of training rows, so that all runs take the same steps and can share a batch."""
        if self.index.test is not None:
            return super().rows_per_epoch()
        return round((1 - TEST_SHARE) * len(self.index) * self.runs[0].split.base.float().mean().item())
