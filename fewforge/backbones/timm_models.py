"""Image networks from timm."""

from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from fewforge.backbones.base import Encoder, Forward
from fewforge.backbones.pretrained import WEIGHTS, Pretrained
from fewforge.backbones.processors import IMAGENET_COLOURS, per_colour, whole_picture
from fewforge.errors import InputError, import_extra

# What timm assumes for a setting that a config leaves out.
DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "mean": IMAGENET_COLOURS["image_mean"],
    "std": IMAGENET_COLOURS["image_std"],
}


class TimmEncoder(Encoder):
    """What a network's classifier reads."""

    def __init__(self, model: Pretrained) -> None:
        super().__init__()
        self.model, self.name, self.revision = model, model.name, model.revision
        try:
            recipe = DEFAULTS | model.config.get("pretrained_cfg", model.config)
            self.arguments = dict(model.config.get("model_args") or {})
            channels, *size = recipe["input_size"]
            if recipe.get("fixed_input_size"):
                size = self.arguments.get("img_size") or size
            if (channels := self.arguments.get("in_chans") or channels) != 3:
                raise InputError(f"{self.name} takes {channels} channels. Choose a model that takes RGB pictures.")
            self.preprocess = whole_picture(self.name, size, Image.Resampling[recipe["interpolation"].upper()].value)
            self.mean, self.std = per_colour(recipe["mean"]).tolist(), per_colour(recipe["std"]).tolist()
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The config.json of {self.name} is damaged ({error!r}). Save it again.") from error
        self.variant = {"model_args": self.arguments} if self.arguments else {}
        if "max" in str(pooling := model.config.get("global_pool")):
            self.variant["pooling"] = pooling

    def load(self) -> Forward:
        timm = import_extra("timm", "timm")
        # Older configs record the pooling only beside the arguments.
        pooling = self.arguments.get("global_pool", self.model.config.get("global_pool"))
        try:
            # timm's own loader would accept missing weights for some models, and unpickle other files.
            network = timm.create_model(f"local-dir:{self.model.folder}", pretrained=False, global_pool=pooling)
            weights = load_file(self.model.folder / WEIGHTS)
            network.load_state_dict({name.removeprefix("timm_model."): value for name, value in weights.items()})
        except Exception as error:  # Each architecture checks its arguments in its own way.
            raise InputError(
                f"{self.name} could not be loaded. Download it again, or choose another. The cause: {error}"
            ) from error
        network.to(self.device, self.dtype).eval()

        def pooled(pixels: Tensor) -> Tensor:
            features = network.forward_head(network.forward_features(pixels), pre_logits=True)
            if features.ndim != 2:
                raise InputError(f"{self.name} does not pool its output. Save it with a global_pool, such as avg.")
            return features

        return pooled
