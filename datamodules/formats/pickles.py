"""StackGAN's Python 2 pickles, read without running any code that they name."""

import codecs
import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np

from fewforge.errors import InputError

MAX_PICKLE_BYTES = 8 * 2**30


class _Dtype:
    """Stands in for `numpy.dtype`, whose pickled state can turn plain bytes into object pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "fiub":
            raise pickle.UnpicklingError(f"it holds arrays of type {code}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`, so that a claimed shape allocates nothing."""

    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.values = _numbers(dtype, data).reshape(shape, order="F" if fortran else "C")


def _numbers(dtype: _Dtype, data: str | bytes) -> np.ndarray:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.dtype)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.dtype": lambda *arguments: _Dtype(*arguments),
            "numpy.ndarray": None,
            "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
            "numpy.core.multiarray.scalar": lambda dtype, data: _numbers(dtype, data).item(),
            "_codecs.encode": lambda text, _: codecs.latin_1_encode(text)[0],
        }
        if (full_name := f"{module.replace('._core', '.core')}.{name}") not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        return allowed[full_name]


def read_pickle(path: Path) -> Any:
    """Return an array, or a list of strings or numbers. A list of arrays is stacked."""
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise InputError(
            f"{path} is larger than the limit of {MAX_PICKLE_BYTES >> 30} GiB for a pickle. "
            "Convert it to a feature file."
        )
    data = path.read_bytes()
    if data.startswith((b"(l", b"cnumpy")):  # Protocol 0 is text, and some copies have Windows line ends.
        data = data.replace(b"\r\n", b"\n")
    try:
        _check_sizes(data)
        content = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        if isinstance(content, _Array):
            return content.values
        if isinstance(content, list) and all(isinstance(entry, str | int | float) for entry in content):
            return content
        if isinstance(content, list) and sum(entry.values.nbytes for entry in content) <= len(data):
            return np.stack([entry.values for entry in content])
        raise ValueError("it holds neither an array nor a flat list")
    except Exception as error:  # The pickle module documents no bound on what damaged input raises.
        raise InputError(f"{path} is not a pickle of plain data: {error}. Get it again.") from error


def _check_sizes(data: bytes) -> None:
    """The unpickler would allocate whatever length or memo slot a file claims."""
    stream = io.BytesIO(data)
    while (opcode := pickletools.code2op[stream.read(1).decode("latin1")]).name != "STOP":  # type: ignore[attr-defined]
        if opcode.name == "STRING":  # Python 2 bytes, which pickletools would decode as ASCII.
            stream.readline()
        elif opcode.arg is not None:
            argument = opcode.arg.reader(stream)
            if opcode.name.endswith(("PUT", "FRAME")) and argument > len(data):
                raise ValueError("it claims more entries than it has bytes")
