"""Cuts that show in a video's bytes, in the containers for which FFmpeg gives only the length of what is left."""

import os
import struct
from pathlib import Path
from typing import IO
from uuid import UUID

# The sizes of a transport stream's packets, each with how far from the packet's end its sync byte is.
TS_PACKET_SIZES = {188: 188, 192: 188, 204: 204}
TS_SYNC = 0x47
TS_TAIL_PACKETS = 3
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
# That object's stated file size and its flags, of which the first says that the size is not valid.
ASF_FIELDS = struct.Struct("<40xQ40xI")
ASF_HEAD_BYTES = 2**16
# The index at the end may be missing.
ASF_WHOLE_SHARE = 0.9


def is_cut_short(path: Path, container: str) -> bool:
    if container not in ("mpegts", "asf") or not path.is_file():
        return False
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        return _ends_within_a_packet(file, size) if container == "mpegts" else _is_under_stated_size(file, size)


def _ends_within_a_packet(file: IO[bytes], size: int) -> bool:
    file.seek(max(0, size - TS_TAIL_PACKETS * max(TS_PACKET_SIZES)))
    tail = file.read()
    ends = (tail[-from_end::-length][:TS_TAIL_PACKETS] for length, from_end in TS_PACKET_SIZES.items())
    return not any(set(sync_bytes) == {TS_SYNC} for sync_bytes in ends)


def _is_under_stated_size(file: IO[bytes], size: int) -> bool:
    file.seek(0)
    head = file.read(ASF_HEAD_BYTES)
    if not 0 <= (start := head.find(ASF_FILE_PROPERTIES)) <= len(head) - ASF_FIELDS.size:
        return False
    stated, flags = ASF_FIELDS.unpack_from(head, start)
    return not flags & 1 and size < ASF_WHOLE_SHARE * stated
