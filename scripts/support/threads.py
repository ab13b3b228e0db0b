"""Work shared among threads, in a program that a signal may end."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .console import signals_held

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_in_threads(work: Callable[[Item], Outcome], items: Sequence[Item],
                   threads: int) -> list[Outcome]:
    """For the main thread. No work is under way once this has returned or raised.

    A signal drops the items that are still queued, but never one of the first `threads`, so those
    may wait for each other.
    """
    outcomes: dict[int, Outcome] = {}
    with signals_held() as signalled, ThreadPoolExecutor(threads) as pool:
        def take(index: int) -> None:
            if index < threads or not signalled():
                outcomes[index] = work(items[index])

        list(pool.map(take, range(len(items))))
    return [outcomes[index] for index in range(len(items))]
