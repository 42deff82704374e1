"""Pictures with an alpha channel, laid on a ground on which they show."""

import numpy as np
from PIL import Image

PREVIEW_SIDE = 512
NEAR_WHITE = 200
# A share of pixels too small to count, such as a screenshot's rounded corners or the glints in an infrared band.
FEW = 0.05


def flatten(image: Image.Image) -> Image.Image:
    """RGB on a white ground, or on a black one if the shapes are white."""
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    size = (min(image.width, PREVIEW_SIDE), min(image.height, PREVIEW_SIDE))
    preview = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    colours, alpha = preview[..., :3], preview[..., 3]
    unused = not alpha.any() and image.getbbox(alpha_only=True) is None
    never_clear = alpha.min() < alpha.max() and (alpha == 0).mean() < FEW
    if (unused or never_clear) and is_band(colours, alpha):
        return image.convert("RGB")
    ground = Image.new("RGB", image.size, "black" if _vanishes_on_white(colours, alpha) else "white")
    ground.paste(image, mask=image)
    return ground


def is_band(colours: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether bytes that are marked as alpha hold something else, such as infrared: next to nothing is opaque."""
    has_picture = (colours != colours[0, 0]).any()
    return bool(has_picture and np.count_nonzero(alpha == 255) <= FEW * np.count_nonzero(alpha))


def _vanishes_on_white(colours: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether the shapes are mostly white, and have no darker outline."""
    shape = alpha > alpha.max() / 2
    if not shape.any() or shape.mean() > 1 - FEW:
        return False
    around = np.pad(shape, 1, mode="edge")
    outline = shape & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    white = colours.min(axis=2) >= NEAR_WHITE
    return bool(white[shape].mean() > 0.5 and white[outline].mean() > 0.5)
