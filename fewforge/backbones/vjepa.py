"""V-JEPA 2, through transformers."""

from torch import Tensor

from fewforge.backbones.base import ClipEncoder, Forward
from fewforge.backbones.pretrained import Pretrained, load_transformer
from fewforge.backbones.processors import read_processor
from fewforge.media.images import Preprocess

# Its processor resizes the short side to this multiple of the crop, whatever size the processor's file states.
RESIZE_FACTOR = 256 / 224
DEFAULTS = {"frames_per_clip": 64, "hidden_size": 1024}


class VJepaEncoder(ClipEncoder):
    """The mean of the encoder's tokens, for as many frames and pixels as the model was trained on."""

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model, self.name, self.revision = model, model.name, model.revision
        settings, processor = DEFAULTS | model.config, read_processor(model)
        self.clip_frames, self.width = settings["frames_per_clip"], settings["hidden_size"]
        side, resample = processor.preprocess.crop, processor.preprocess.resample
        self.preprocess = Preprocess((int(side * RESIZE_FACTOR),), side, resample)
        self.mean, self.std = processor.mean, processor.std
        self.variant = {"frames": self.clip_frames}

    def load(self) -> Forward:
        network = load_transformer(self.model, dtype=self.dtype).encoder.to(self.device)

        def pooled(pixels: Tensor) -> Tensor:
            return network(pixel_values_videos=pixels.transpose(1, 2)).last_hidden_state.float().mean(1)

        return pooled
