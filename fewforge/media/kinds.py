"""Telling pictures, clips and other files apart by their content.

A suffix only says which damaged files the user meant to be read, so that they are refused and not left out.
"""

from enum import Enum, auto
from pathlib import Path

from PIL import Image

from fewforge.errors import UnreadableError
from fewforge.media import seq, tiff
from fewforge.media.animations import is_animated
from fewforge.media.containers import open_video
from fewforge.media.images import FORMATS, is_heif, named_errors
from fewforge.media.mending import JPEG_START, PNG_START

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm"}
IMAGE_SUFFIXES |= {".pgm", ".heic", ".heif", ".jp2"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".mts"}
VIDEO_SUFFIXES |= {".m2ts", ".ogv", ".seq"}
HEAD_BYTES = 1024
AVIF_BRANDS = (b"avif", b"avis")
# Canon's raw files are MP4 containers, with a preview as their video stream.
RAW_BRAND = b"crx "


class Kind(Enum):
    STILL = auto()
    ANIMATION = auto()
    STACK = auto()
    SEQ = auto()
    VIDEO = auto()
    OTHER = auto()


def is_media(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES or kind_of(path) is not Kind.OTHER


def is_video(source: object) -> bool:
    """Whether it is a file with several frames."""
    return isinstance(source, Path) and kind_of(source) not in (Kind.STILL, Kind.OTHER)


def kind_of(path: Path) -> Kind:
    head = _head(path)
    if head.startswith(seq.SIGNATURE):
        return Kind.SEQ
    if head.startswith(JPEG_START) or is_heif(head):
        return Kind.STILL
    if _may_have_frames(head):
        try:
            animated = is_animated(path, head)
        except UnreadableError as error:
            return Kind.OTHER if isinstance(error.__cause__, tiff.CameraRawError) else Kind.STILL
        return Kind.STILL if not animated else Kind.STACK if head.startswith(tiff.SIGNATURES) else Kind.ANIMATION
    if head and _opens_as_image(path):
        return Kind.STILL
    # Every container has a zero byte near its start, so captions are not handed to FFmpeg.
    if path.suffix.lower() in VIDEO_SUFFIXES or (b"\0" in head and head[8:12] != RAW_BRAND and _opens_as_video(path)):
        return Kind.VIDEO
    return Kind.OTHER


def _head(path: Path) -> bytes:
    """Nothing is taken from a pipe, which can be read only once."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(HEAD_BYTES)
    except OSError:
        pass  # Whoever reads the file names the error.
    return b""


def _may_have_frames(head: bytes) -> bool:
    is_avif = head[4:8] == b"ftyp" and head[8:12] in (*AVIF_BRANDS, b"mif1", b"msf1")
    return is_avif or head[8:12] == b"WEBP" or head.startswith((PNG_START, b"GIF87a", b"GIF89a", *tiff.SIGNATURES))


def _opens_as_image(path: Path) -> bool:
    try:
        with named_errors(path), Image.open(path, formats=FORMATS):
            return True
    except UnreadableError:
        return False


def _opens_as_video(path: Path) -> bool:
    import av

    try:
        with open_video(path):
            return True
    except (av.FFmpegError, OSError, ValueError):
        return False
