"""The image paper's encoder, as the encoder stage trained it."""

from copy import deepcopy
from pathlib import Path

from fewforge.backbones.base import Encoder, Forward
from fewforge.backbones.own_trained import OwnEncoder
from fewforge.backbones.resnet import WIDTH, HalfResNet
from fewforge.errors import InputError
from fewforge.features import TRAINED_NAME
from fewforge.media.augmentation import CENTRE_SHARE
from fewforge.media.images import Preprocess
from fewforge.utils.files import file_digest
from fewforge.utils.storage import load_network


class TrainedEncoder(Encoder):
    """It loads at once, since a saved model must carry it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.trained = load_network(path)
        if not isinstance(self.trained, HalfResNet | OwnEncoder):
            raise InputError(
                f"{path} holds a {type(self.trained).__name__}, not an encoder. Give the encoder stage's file."
            )
        self.revision = file_digest(path)
        kind = TRAINED_NAME if isinstance(self.trained, HalfResNet) else self.trained.settings["network"]["class_path"]
        self.name = f"{kind} ({self.revision[:8]})"
        self.width = WIDTH
        side = self.trained.settings["image_size"]
        resize = (round(side / CENTRE_SHARE),) if self.trained.settings["centre_crop"] else (side, side)
        self.preprocess = Preprocess(resize, side)

    def load(self) -> Forward:
        return deepcopy(self.trained).to(self.device, self.dtype)
