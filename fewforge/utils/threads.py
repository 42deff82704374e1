"""Work that runs ahead of its reader, on threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

# More threads than this would mostly wait for Python's interpreter lock.
MOST_WORKERS = 8

_own = threading.local()


def worker_count() -> int:
    return min(MOST_WORKERS, torch.get_num_threads())


def mapped_ahead(
    work: Callable[[T], R], values: Iterable[T], ahead: int, start: Callable[[], None] | None = None
) -> Iterator[R]:
    """`map`, with at most `ahead` results waiting. Each worker first calls `start`."""
    waiting: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(worker_count(), initializer=start)
    try:
        for value in values:
            waiting.append(pool.submit(work, value))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def workers_beside() -> int:
    """How many workers of `side_by_side` there are, if the caller is one of them, and otherwise 1."""
    return getattr(_own, "workers", 1)


def side_by_side(work: Callable[[T], R], values: Iterable[T]) -> Iterator[R]:
    """`map` for work in torch, whose threads are divided among the workers. A few values each get all threads.

    Threads that share one product wait for each other after every step, and most of all while files are decoded.
    """
    workers, values = worker_count(), iter(values)
    first = list(islice(values, enough := max(2, workers // 2)))
    if workers == 1 or len(first) < enough:
        return map(work, chain(first, values))
    return _with_divided_threads(work, chain(first, values), workers, workers)


def at_once(work: Callable[[T], R], values: Sequence[T]) -> Iterator[R]:
    """`map` for the parts of one job, unless other jobs already keep the threads busy."""
    if min(len(values), worker_count()) == 1 or workers_beside() > 1:
        return map(work, values)
    return _with_divided_threads(work, values, min(len(values), worker_count()), 1)


def _with_divided_threads(work: Callable[[T], R], values: Iterable[T], parts: int, workers: int) -> Iterator[R]:
    threads = torch.get_num_threads()

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first call resets its number to the process's.
        torch.set_num_threads(threads // parts)
        _own.workers = workers

    try:
        yield from mapped_ahead(work, values, 2 * parts, take_share)
    finally:
        torch.set_num_threads(threads)  # The workers' calls also set the number that new threads start with.
