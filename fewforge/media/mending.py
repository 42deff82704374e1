"""JPEG and PNG files that Pillow refuses although all their pixels are there, rewritten without their oddities."""

import io
import re
import struct
import zlib
from typing import IO

from PIL import Image

from fewforge.media.sizes import check_pixels

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
SCAN, PROGRESSIVE = 0xDA, 0xC2
BETWEEN_SCANS = {SCAN, 0xC4, 0xDB, 0xDD}
# Comments and application segments, but for those that give the colour space (JFIF, Adobe) and the orientation (EXIF).
NOT_NEEDED = {*range(0xE2, 0xEE), 0xEF, 0xFE}
# Bits that decode to something other than a flat patch, after each of the eight restart markers.
FILLER = b"".join(bytes(range(37, 250, 7)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
ZEROS = bytes(16)

PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
PNG_NEEDED = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"eXIf"}


def mended(data: bytes) -> bytes | None:
    """The file with only what its pixels need, or None if it is of another format or has lost pixels."""
    try:
        if data.startswith(JPEG_START):
            return _jpeg(data)
        return _png(data) if data.startswith(PNG_START) else None
    except (OSError, ValueError, SyntaxError):
        return None


def ends_in_zeros(file: IO[bytes]) -> bool:
    """A stopped download does, and Pillow would decode the zeros as pixels."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - len(ZEROS)))
    return file.read() == ZEROS


def _jpeg(data: bytes) -> bytes | None:
    parts, position, seen = [JPEG_START], len(JPEG_START), set[int]()
    while marker := MARKER.search(data, position):
        start, kind = marker.start(), marker[0][1]
        if SCAN in seen and not (PROGRESSIVE in seen and kind in BETWEEN_SCANS):
            break
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if kind == SCAN:
            position = following.start() if (following := MARKER.search(data, position)) else len(data)
        if kind not in NOT_NEEDED:
            parts.append(data[start:position])
        seen.add(kind)
    body = b"".join(parts).rstrip(b"\xff")  # These only pad the marker that followed.
    # Zeros are no pixels, but a whole scan may end in one or two.
    body = body[: len(body.rstrip(b"\0")) + 2]
    # The decoder makes up what is missing without a word. If nothing is, what follows the data changes no pixel.
    return body + JPEG_END if _thumbnail(body + JPEG_END) == _thumbnail(body + FILLER + JPEG_END) else None


def _thumbnail(data: bytes) -> bytes:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        check_pixels(*image.size)
        image.draft(None, (max(1, image.width // 4), max(1, image.height // 4)))
        return image.tobytes()


def _png(data: bytes) -> bytes:
    """Pillow still refuses the result if rows are missing."""
    parts, position = [PNG_START], len(PNG_START)
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        chunk = data[position : position + length + 12]
        if kind == b"IEND":
            break
        if kind in PNG_NEEDED and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            parts.append(chunk)
        elif kind in (b"IHDR", b"PLTE", b"IDAT"):
            raise ValueError("its pixels are damaged")
        position += length + 12
    return b"".join([*parts, PNG_END])
