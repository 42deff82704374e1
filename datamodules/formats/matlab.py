"""Numbers and text from MATLAB's `.mat` files, of versions 5 to 7.3.

Versions 5 to 7 are read here, after MathWorks' "MAT-File Format", because one wrong byte can make `scipy.io.loadmat`
crash the interpreter. Version 7.3 is HDF5.
"""

import math
import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewforge.errors import InputError, name_some
from fewforge.utils.feature_files import MAX_FILE_BYTES as MAX_BYTES

# A numeric array with MATLAB's own axes, or the texts of a cell or character array.
Variable = np.ndarray | list[str]
Readers = dict[str, Callable[[], Variable]]

MAX_TEXTS = 5_000_000
MAX_TEXT_LENGTH = 1024
MAX_COMPRESSION = 1100  # Deflate reaches about 1,030 to 1.

HEADER_BYTES, TAG_BYTES = 128, 8
VERSION_5, VERSION_7_3 = 0x0100, 0x0200
BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
# The types of data elements.
NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
COMPRESSED, UTF_8 = 15, 16
CHARACTER_TYPES = {1: "u1", 2: "u1", 4: "u2", 17: "u2", 18: "u4"}
# The classes of arrays, and a flag beside them.
CELL, CHARACTERS, NUMBERS, COMPLEX = 1, 4, range(6, 16), 0x800
NAME_WITHIN_BYTES = 512


def variable_names(path: Path) -> set[str]:
    with _opened(path) as readers:
        return set(readers)


def read_variables(path: Path, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Variable]:
    """Other variables are not unpacked, and may be of any kind."""
    with _opened(path) as readers:
        found = {name: readers[name]() for name in (*required, *optional) if name in readers}
    if missing := [name for name in required if name not in found]:
        raise InputError(
            f"{path} lacks {name_some(missing)}. It holds {name_some(readers, 10) or 'nothing'}. Give another file."
        )
    return found


@contextmanager
def _opened(path: Path) -> Iterator[Readers]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Correct its name.")
    try:
        size = path.stat().st_size
        _check_size(size)
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
        order = BYTE_ORDERS.get(header[HEADER_BYTES - 2 :])
        version = order and struct.unpack(f"{order}H", header[-4:-2])[0]
        if order and version == VERSION_5:
            yield _version_5_readers(np.memmap(path, mode="r").data[HEADER_BYTES:], order)
        elif version == VERSION_7_3:
            import h5py

            with h5py.File(path, "r", locking=False) as file:  # Shared drives often have no locks.
                own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
                yield {name: partial(_hdf5_variable, file, name, size) for name in own if name[:1] != "#"}
        else:
            raise ValueError("it is not of version 5 to 7.3")
    except (
        *(ValueError, TypeError, LookupError, OSError, RuntimeError, OverflowError, MemoryError),
        *(struct.error, zlib.error),
    ) as error:
        raise InputError(f"{path} is not a readable .mat file: {error}. Get or save it again.") from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB")


def _check_texts(count: int, length: int) -> None:
    if count > MAX_TEXTS or length > MAX_TEXT_LENGTH:
        raise ValueError(f"it has more than {MAX_TEXTS:,} texts, or one of more than {MAX_TEXT_LENGTH:,} characters")


def _lines(codes: np.ndarray) -> list[str]:
    """The rows of a (texts, length) array of character codes."""
    _check_texts(*codes.shape)
    return [row.astype("<u4").tobytes().decode("utf-32-le", "replace") for row in codes]


def _only_text(cell: Variable) -> str:
    if not isinstance(cell, list) or len(cell) > 1:
        raise ValueError("a cell holds something other than one text")
    return "".join(cell)


def _version_5_readers(data: memoryview, order: str) -> Readers:
    readers: Readers = {}
    for kind, content in _elements(data, order):
        start = content[:NAME_WITHIN_BYTES]
        if kind == COMPRESSED:
            start = memoryview(zlib.decompressobj().decompress(content[: 2**16], NAME_WITHIN_BYTES))[TAG_BYTES:]
        fields = zip(("flags", "shape", "name"), _elements(start, order), strict=False)
        name = dict(fields)["name"][1].tobytes().decode("latin1")
        readers[name] = partial(_inflated_array if kind == COMPRESSED else _array, content, order)
    return readers


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each element. One of up to four bytes may be packed into its tag."""
    while len(data):
        kind, size = struct.unpack_from(f"{order}II", data)
        if packed_size := kind >> 16:
            yield kind & 0xFFFF, data[4:TAG_BYTES][:packed_size]
            data = data[TAG_BYTES:]
            continue
        if TAG_BYTES + size > len(data):
            raise ValueError("it is cut short")
        yield kind, data[TAG_BYTES : TAG_BYTES + size]
        padding = 0 if kind == COMPRESSED else -size % TAG_BYTES
        data = data[TAG_BYTES + size + padding :]


def _inflated_array(content: memoryview, order: str) -> Variable:
    _, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(content[: 2**16], TAG_BYTES))
    _check_size(size)
    inflater = zlib.decompressobj()
    data = inflater.decompress(content, size + 2 * TAG_BYTES)
    if not inflater.eof:  # Only at the end is the checksum compared.
        raise ValueError("a compressed variable is not of its stated size")
    return _array(memoryview(data)[TAG_BYTES : TAG_BYTES + size], order)


def _array(content: memoryview, order: str, is_cell: bool = False) -> Variable:
    elements = _elements(content, order)
    (_, flags), (_, dimensions), _ = (element for _, element in zip(range(3), elements, strict=False))
    flag_bits = struct.unpack_from(f"{order}I", flags)[0]
    array_class, shape = flag_bits & 0xFF, np.frombuffer(dimensions[:NAME_WITHIN_BYTES], f"{order}u4").tolist()
    if array_class == CELL and not is_cell:
        _check_texts(count := math.prod(shape), 0)
        cells = zip(range(count), elements, strict=True)
        return [_only_text(_array(cell, order, is_cell=True)) for _, (_, cell) in cells]
    kind, data = next(elements, (0, memoryview(b"")))
    if array_class == CHARACTERS and kind == UTF_8:
        _check_texts(shape[0], len(data) // max(1, 4 * shape[0]))
        codes = np.frombuffer(str(data, "utf-8").encode("utf-32-le"), "<u4")
    elif array_class == CHARACTERS and kind in CHARACTER_TYPES:
        codes = np.frombuffer(data, order + CHARACTER_TYPES[kind])
    elif array_class in NUMBERS and kind in NUMBER_TYPES and not flag_bits & COMPLEX:
        return np.frombuffer(data, order + NUMBER_TYPES[kind]).reshape(shape, order="F")
    else:
        raise ValueError("a variable holds neither real numbers nor text")
    return _lines(codes.reshape(shape[0], math.prod(shape[1:]), order="F"))


def _hdf5_variable(file: Any, key: Any, file_size: int, is_cell: bool = False) -> Variable:
    """HDF5 has MATLAB's axes in reverse, and a cell is a reference to another array."""
    import h5py

    stored = file[key]
    if not isinstance(stored, h5py.Dataset) or stored.external or stored.is_virtual:
        raise ValueError("a variable is not an array within the file")
    _check_size(stored.nbytes)
    if stored.nbytes > MAX_COMPRESSION * file_size:
        raise ValueError("a variable claims more values than the file can hold")
    is_text = stored.attrs.get("MATLAB_class") in (b"char", "char")
    if "MATLAB_empty" in stored.attrs:  # Its values are then its shape.
        return [] if is_text else np.empty((0, 0))
    if h5py.check_dtype(ref=stored.dtype) is h5py.Reference and not is_cell:
        _check_texts(stored.size, 0)
        return [_only_text(_hdf5_variable(file, cell, file_size, is_cell=True)) for cell in stored[...].flat]
    if stored.dtype.kind not in "fiu":
        raise ValueError("a variable holds neither real numbers nor text")
    return _lines(stored[...].T) if is_text else stored[...].T
