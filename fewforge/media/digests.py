"""Knowing a file, or a folder of frames, by its content."""

from functools import lru_cache
from pathlib import Path

from fewforge.media.frame_folders import frame_files
from fewforge.utils.files import digest, file_digest

REMEMBERED_VIDEOS = 1024


def media_digest(path: Path) -> str:
    """The digest of a file's bytes, or of a folder's frames in their order, whatever their names."""
    return digest([file_digest(file) for file in frame_files(path)]) if path.is_dir() else file_digest(path)


def video_digest(path: Path) -> str:
    """`media_digest`, worked out once for all the ranges of a long video."""
    return _remembered_digest(path, change_marks(path))


def change_marks(path: Path) -> str:
    """A digest of the size, the change times and the number of a file, or of a folder and each of its frames."""
    statuses = (file.stat() for file in (path, *(frame_files(path) if path.is_dir() else ())))
    # On Windows, only the file's number shows that another of the same size and date has taken its name.
    return digest([(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) for status in statuses])


@lru_cache(REMEMBERED_VIDEOS)
def _remembered_digest(path: Path, marks: str) -> str:
    return media_digest(path)
