"""Compiled OpenVINO graphs, and their files in the cache folder. It needs no torch, so it can work while that loads."""

import importlib
import queue
import sys
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewforge.utils.files import cache_folder, digest, written_whole

# Raise it with any change to the numbers that a graph gives. Cached graphs and features are keyed by it.
GRAPH_VERSION = 3
CONVERTER = "openvino.tools.ovc"

_importing = threading.Lock()
_loading_ahead: dict[Path, Future["Graph | None"]] = {}


class Threads(NamedTuple):
    """How many threads a graph has, or 0 for one per core, and among how many pictures at a time it divides them."""

    total: int
    pictures: int = 1

    def settings(self) -> dict[str, Any]:
        return {
            "INFERENCE_NUM_THREADS": self.total,
            "NUM_STREAMS": self.pictures,
            "ENABLE_HYPER_THREADING": self.total > 0,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": openvino().Type.dynamic,  # Each step keeps its own precision.
        }


class Graph:
    """A compiled graph, which several threads may call."""

    def __init__(self, compiled: Any) -> None:
        self.compiled = compiled
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")):
            self.idle.put(compiled.create_infer_request())

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        request = self.idle.get()
        try:
            return list(request.infer(inputs, share_inputs=True).values())
        finally:
            self.idle.put(request)


def compiled(model: Any, threads: Threads) -> Graph:
    return Graph(_core().compile_model(model, "CPU", threads.settings()))


def cached_graph(revision: str, part: Any, build: Callable[[], Any], threads: Threads, keep: bool) -> Graph:
    """The graph for one part of the weights of that revision. Without a sound file of it, `build` gives its model."""
    folder, stem = cache_folder() / "graphs", f"{digest(revision)}.{digest(part)}"
    files = list(folder.glob(f"{stem}.*"))
    for file in files:
        early = _loading_ahead.pop(file).result() if threads.pictures == 1 and file in _loading_ahead else None
        if early and early.compiled.get_property("INFERENCE_NUM_THREADS") <= threads.total:
            return early
        if graph := _read(file, threads):
            return graph
    graph = compiled(build(), threads)
    if keep:
        with suppress(OSError):  # The file only saves time.
            for file in files:
                file.unlink(missing_ok=True)
            content = graph.compiled.export_model().getbuffer()
            with written_whole(folder / f"{stem}{_suffix(content)}") as partial:
                partial.write_bytes(content)
    return graph


def load_ahead(revisions: Iterable[str]) -> None:
    """Start to read these networks' graphs for lone pictures, if there are any."""
    pool = ThreadPoolExecutor(1)
    for revision in revisions:
        for file in (cache_folder() / "graphs").glob(f"{digest(revision)}.*"):
            _loading_ahead[file] = pool.submit(_read, file, Threads(0))
    pool.shutdown(wait=False)


def _read(file: Path, threads: Threads) -> Graph | None:
    with suppress(OSError, RuntimeError, ValueError):
        mapped = openvino().tensor_from_file(str(file))
        if file.suffix == _suffix(mapped.data):
            return Graph(_core().import_model(mapped, "CPU", threads.settings()))
    return None


def _suffix(content: Any) -> str:
    """With a checksum, as a graph with damaged weights would load and give wrong features."""
    return f".{_machine()}-{zlib.crc32(content):08x}"


@cache
def _machine() -> str:
    """A compiled graph suits only the version and the kind of processor that made it."""
    properties = [_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return digest(GRAPH_VERSION, openvino().get_version(), properties)


@cache
def openvino() -> Any:
    """The runtime without its model converter, which reports each import to a server of its makers."""
    with _importing:
        is_kept_out = sys.modules.setdefault(CONVERTER, None) is None  # type: ignore[arg-type]
        try:
            return importlib.import_module("openvino")
        finally:
            if is_kept_out:
                del sys.modules[CONVERTER]


@cache
def _core() -> Any:
    return openvino().Core()
