"""A perceptual hash, which stays nearly the same when a picture is saved again or shot under another exposure."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from fewforge.utils.seeding import random_signs

THUMBNAIL_SIDE = 48
BLUR_RADIUS = 2
HASH_BYTES = 128


def perceptual_hash(frames: Sequence[np.ndarray]) -> np.ndarray:
    """(HASH_BYTES,) bytes from a picture's or a clip's (H, W, 3) frames, or zeros if there are none.

    Each bit is the sign of a random projection of the fine detail, so the hash keeps no thumbnail.
    """
    detail = np.zeros(THUMBNAIL_SIDE**2, np.float32)
    for frame in frames:
        grey = Image.fromarray(frame).convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
        blurred = grey.filter(ImageFilter.GaussianBlur(BLUR_RADIUS))
        detail += (np.asarray(grey, np.float32) - np.asarray(blurred, np.float32)).ravel()
    projections = random_signs(8 * HASH_BYTES, len(detail)) @ torch.from_numpy(detail - detail.mean())
    return np.packbits(projections.numpy() > 0)


def hash_distances(left: np.ndarray, right: np.ndarray) -> Tensor:
    """(A, B) estimates of one minus the correlation of two pictures' detail. Without a hash they are 1."""
    left_signs, right_signs = (2 * torch.from_numpy(np.unpackbits(side, axis=1)).float() - 1 for side in (left, right))
    agreement = left_signs @ right_signs.T / left_signs.shape[1]
    known = torch.from_numpy(np.outer(left.any(1), right.any(1)))
    return 1 - (agreement * known * torch.pi / 2).sin()
