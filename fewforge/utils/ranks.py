"""Work that the processes of a distributed job share out. In a single process, that one does it all."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import distributed

from fewforge.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def rank() -> int:
    return distributed.get_rank() if world_size() > 1 else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def from_every_rank(work: Callable[[], T]) -> list[T]:
    """Each rank's result. If one rank fails, all do, so that none is left waiting."""
    if world_size() == 1:
        return [work()]
    results: list[Any] = [None] * world_size()
    try:
        own: T | Exception = work()
    except (InputError, OSError) as error:
        own = error
    distributed.all_gather_object(results, own)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def shared_out(work: Callable[[Sequence[T]], Sequence[R]], jobs: Sequence[T]) -> list[R]:
    """Each rank works on every `world_size`-th job, and all ranks get all results, in the order of the jobs."""
    ranks = world_size()
    shares = from_every_rank(lambda: work(jobs[rank() :: ranks]))
    return [shares[number % ranks][number // ranks] for number in range(len(jobs))]
