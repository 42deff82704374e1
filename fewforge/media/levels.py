"""Sensor values of any number type to bytes, from one picture's own values.

A picture that fills its type is scaled by the type's white. One that fills little of it is stretched until its shapes
show. Stretching alone would make a warm object look like a hot one, so the level stays in the picture: as its
brightness and, for grey pictures, as a tint.
"""

import math
from collections.abc import Iterator

import numpy as np

WHITE_16 = 65535
SENSOR_WHITES = (255, 1023, 4095, 16383, WHITE_16)
# Resampling takes the floats of a 0-to-1 picture a little past 1.
UNIT_OVERSHOOT = 1.25
# Shares of the range from black to white: the least that a picture is stretched to, and the most that is tinted.
LEAST_CONTRAST = 0.6
TINTED_BELOW = 0.125
TINT = 0.1
# Radians of hue per square root of the level. The dark end's hue tells near levels apart: it turns by one radian from
# 300 to 400 counts, or from 8,000 to 8,500. The bright end's turns less than once over 16 bits, and follows the range.
DARK_HUE_RATE, BRIGHT_HUE_RATE = 0.35, 0.02
CHROMA_TO_RGB = np.array([[0, -0.344, 1.772], [1.402, -0.714, 0]], np.float32)
# A fill value lies at least this many times the data's range away from the data.
FILL_GAP = 3
VALUES_PER_STRIP = 2**20


def to_bytes(values: np.ndarray) -> np.ndarray:
    """(H, W, 1) grey or (H, W, 3) colour values to (H, W, 3) bytes."""
    if values.shape[2] == 3 and all((strip == strip[..., :1]).all() for strip in _strips(values)):
        values = values[..., :1]
    shown = _scaled(values, tinted=values.shape[2] == 1)
    return shown if shown.shape[2] == 3 else shown.repeat(3, axis=2)


def mix_channels(channels: list[np.ndarray]) -> np.ndarray:
    """Any number of (H, W) channels to (H, W, 3) bytes. Each has its own scale, so that a faint stain counts too."""
    mixed = np.zeros((*channels[0].shape, 3), np.uint8)
    for colour, members in enumerate(np.array_split(np.arange(len(channels)), min(3, len(channels)))):
        total = np.zeros(channels[0].shape, np.uint32)
        for index in members:
            total += _scaled(channels[index][..., None], tinted=False)[..., 0]
        mixed[..., colour] = total // len(members)
    return mixed


def _scaled(values: np.ndarray, tinted: bool) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if white := _white_of_widened_bytes(values):
        return _ramp(values, 0, white, np.zeros(1), np.ones(1))
    low, high = _value_range(values)
    white = _white(values.dtype, high, SENSOR_WHITES if not tinted else None)
    span = (high - low) / white
    strength = max(0, 1 - span / TINTED_BELOW) if tinted else 0
    margin, width = TINT * strength, min(max(span, LEAST_CONTRAST), 1)
    # The widened range keeps its place between black and white.
    place = min(max(low / white / (1 - span), 0), 1) if span < 1 else 0
    dark = np.full(1, margin + place * (1 - width - 2 * margin))
    bright = dark + width
    if strength:
        counts = low * WHITE_16 if white == 1 else low
        root = math.copysign(math.sqrt(abs(counts)), counts)
        dark = dark + strength * _tint(DARK_HUE_RATE * root)
        bright = bright + strength * _tint(BRIGHT_HUE_RATE * root + math.log2(high - low or 1))
    return _ramp(values, low, high, dark, bright)


def _white_of_widened_bytes(values: np.ndarray) -> int | None:
    """The white of an 8-bit picture that was saved in a wider type, and None for any other."""
    low, high = float(values.min()), float(values.max())
    if not 0 <= low <= high <= WHITE_16:
        return None
    white = _white(values.dtype, high)
    if high > white or (white == 255 and (high < white / 2 or high - low < white * TINTED_BELOW)):
        return None  # Small whole numbers are counts or degrees.
    if 0 < high - low < white / 255 / 2:
        return None
    levels = (strip * np.float32(255 / white) for strip in _strips(values))
    return white if all(np.abs(strip - strip.round()).max() < 1e-3 for strip in levels) else None


def _white(kind: np.dtype, high: float, whites: tuple[int, ...] | None = None) -> int:
    """Files rarely state their sensor's depth, so it is the least of `whites` that holds the highest value."""
    if kind.kind in "fb" and high <= UNIT_OVERSHOOT:
        return 1
    whites = whites or ((WHITE_16,) if kind.kind == "u" and kind.itemsize == 2 else (255, WHITE_16))
    return next((white for white in whites if high <= white), math.ceil(high))


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest values, without fill values and lone hot or dead pixels."""
    valid = np.isfinite(values)
    if not valid.any():
        return 0.0, 0.0
    low, high = _extremes(values, valid)
    type_max = float((np.finfo if values.dtype.kind == "f" else np.iinfo)(values.dtype).max)
    for fill, is_candidate in ((low, low <= 0), (high, high == type_max)):
        if is_candidate and (rest := valid & (values != fill)).any():
            rest_low, rest_high = _extremes(values, rest)
            if 0 < FILL_GAP * (rest_high - rest_low) < max(rest_low - fill, fill - rest_high):
                valid, low, high = rest, rest_low, rest_high
    whole = _over_squares(np.logical_and, valid)
    if whole.any():
        solid_low = _extremes(_over_squares(np.maximum, values), whole)[0]
        solid_high = _extremes(_over_squares(np.minimum, values), whole)[1]
        if solid_low < solid_high:
            return solid_low, solid_high
    return low, high


def _extremes(values: np.ndarray, where: np.ndarray) -> tuple[float, float]:
    first = values[np.unravel_index(where.argmax(), where.shape)]
    return float(values.min(where=where, initial=first)), float(values.max(where=where, initial=first))


def _over_squares(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Combine every 2 x 2 square of pixels."""
    rows = combine(values[:-1], values[1:])
    return combine(rows[:, :-1], rows[:, 1:])


def _tint(hue: float) -> np.ndarray:
    """An RGB offset that leaves the luma as it is."""
    return TINT * np.array([math.cos(hue), math.sin(hue)]) @ CHROMA_TO_RGB


def _ramp(values: np.ndarray, low: float, high: float, dark: np.ndarray, bright: np.ndarray) -> np.ndarray:
    """Bytes on the line from the colour `dark` at `low` to `bright` at `high`. Missing values are black."""
    shown = np.empty((*values.shape[:2], max(values.shape[2], len(dark))), np.uint8)
    top = 0
    for strip in _strips(values):
        with np.errstate(over="ignore", invalid="ignore"):
            colours = 255 * (dark + (strip.astype(np.float64) - low) / (high - low or 1) * (bright - dark))
        shown[top : top + len(strip)] = np.nan_to_num(colours, copy=False).clip(0, 255).round()
        top += len(strip)
    return shown


def _strips(values: np.ndarray) -> Iterator[np.ndarray]:
    """A few rows at a time, so that no float copy of a large picture is made."""
    rows = max(1, VALUES_PER_STRIP // values[0].size)
    return (values[top : top + rows] for top in range(0, len(values), rows))
