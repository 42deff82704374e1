"""A decoded video frame as a player shows it: upright, and in the colours of an ordinary screen."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from fewforge.media.levels import WHITE_16
from fewforge.media.pixels import from_samples

# Transfer characteristics and primaries, as ITU-T H.273 numbers them.
PQ, HLG = 16, 18
BT709_PRIMARIES = 1
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
# BT.2408 puts a sheet of white paper at 203 nits, on an HLG screen whose peak is 1,000.
WHITE_NITS = 203
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2
PQ_PEAK_NITS = 10_000
# Light above this share of white is compressed, so that highlights keep their shape and hue.
KNEE = 0.75
SCREEN_GAMMA = 2.2
# Tone mapping is slow, and no backbone sees more.
HDR_SIDE = 720


def displayed(frame: Any) -> Image.Image:
    if frame.color_trc in (PQ, HLG):
        picture = Image.fromarray(_tone_mapped(frame))
    elif frame.format.name.startswith("gray1"):  # 10 to 16 bits, from thermal cameras and microscopes.
        picture = from_samples(frame.to_ndarray(format="gray16le")[..., None])
    else:
        picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if a * d < b * c:  # FFmpeg takes the angle from the first row, so this flip is what remains of a mirroring.
            picture = picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture


def _tone_mapped(frame: Any) -> np.ndarray:
    scale = min(1, HDR_SIDE / min(frame.width, frame.height))
    signal = frame.to_ndarray(format="rgb48le", width=round(frame.width * scale), height=round(frame.height * scale))
    nits = _light(frame.color_trc)[signal]
    if frame.color_trc == HLG:
        nits *= HLG_PEAK_NITS * (nits @ BT2020_LUMA)[..., None] ** (HLG_GAMMA - 1)
    if frame.color_primaries != BT709_PRIMARIES:
        nits = nits @ BT2020_TO_BT709.T
    light = nits.clip(0) / WHITE_NITS
    excess = (light.max(axis=2, keepdims=True) - KNEE).clip(0)
    light *= (KNEE + excess / (1 + excess / (1 - KNEE))) / (KNEE + excess)
    return (255 * light ** (1 / SCREEN_GAMMA)).round().astype(np.uint8)


@cache
def _light(transfer: int) -> np.ndarray:
    """BT.2100's curves for every 16-bit signal: nits for PQ, and the scene's light from 0 to 1 for HLG."""
    signal = np.linspace(0, 1, WHITE_16 + 1, dtype=np.float32)
    if transfer == HLG:
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    return PQ_PEAK_NITS * ((power - c1).clip(0) / (c2 - c3 * power)) ** (1 / m1)
