"""Norpix `.seq` videos, as in Olympic Sports."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from fewforge.media.images import read_image
from fewforge.media.sizes import check_pixels

HEADER = struct.Struct("<4s544x9Id432x")
SIGNATURE = b"\xed\xfe\0\0"
COMPRESSED = {201, 102, 2, 1}
RAW = {200: ("RGB", "BGR"), 100: ("L", "L")}


def seq_frames(path: Path) -> Iterator[tuple[float, bytes | Image.Image]]:
    """Yield each frame's time and its picture, still encoded if it is JPEG or PNG. Raises ValueError if damaged."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size < HEADER.size:
            raise ValueError("its header is cut short")
        magic, width, height, _, _, _, layout, count, _, stride, rate = HEADER.unpack(file.read(HEADER.size))
        if magic != SIGNATURE:
            raise ValueError("it is not a Norpix sequence")
        if layout not in COMPRESSED and layout not in RAW:
            raise ValueError(f"its frame format {layout} is not JPEG, PNG, raw BGR or raw grey")
        check_pixels(width, height)
        rate = rate if 0.01 < rate < 1e5 else 30.0
        index, start, trailer = 0, HEADER.size, 8
        while index < count or (count == 0 and start < size):
            file.seek(start)
            if layout in RAW:
                mode, order = RAW[layout]
                length = width * height * len(mode)
                if stride < length or start + length > size:
                    raise ValueError(f"frame {index} is cut short")
                yield (
                    index / rate,
                    Image.frombytes(mode, (width, height), file.read(length), "raw", order).convert("RGB"),
                )
                start += stride
            else:
                length = int.from_bytes(file.read(4), "little")
                if length <= 4 or start + length > size:
                    raise ValueError(f"frame {index} is cut short")
                yield index / rate, file.read(length - 4)
                if index == 0 and file.read(12)[8:] == bytes(4):
                    trailer = 16
                start += length + trailer
            index += 1


def seq_picture(frame: bytes | Image.Image) -> Image.Image:
    return read_image(io.BytesIO(frame)) if isinstance(frame, bytes) else frame
