"""A researcher's own network in the place of the image paper's encoder."""

from torch import Tensor, nn

from fewforge.backbones.resnet import WIDTH
from fewforge.utils.storage import Network, Part, build_part, part_record


class OwnEncoder(Network):
    """It records what a `HalfResNet` records about the pictures that it is shown."""

    def __init__(self, network: Part, image_size: int, centre_crop: bool) -> None:
        super().__init__(network=part_record(network), image_size=image_size, centre_crop=centre_crop)
        self.layers = build_part(network, nn.Identity, width=WIDTH, image_size=image_size)

    def forward(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) pixels from 0 to 1 to (B, 256) embeddings."""
        return self.layers(pixels)
