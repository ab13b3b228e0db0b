"""Calls that several hosts make at the same moment. A thread on a mount stands for a host."""

import errno
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .waiting import PATIENCE

T = TypeVar("T")

OK = "ok"


def outcome(call: Callable[..., object], *arguments: object) -> str:
    """OK, or the name of the errno with which the call failed."""
    try:
        call(*arguments)
    except OSError as error:
        if error.errno is None:
            raise
        return errno.errorcode[error.errno]
    return OK


def together(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Starts the calls at once, each on a thread. Returns their results when all have ended."""
    start = threading.Barrier(len(calls))

    def run(call: Callable[[], T]) -> T:
        start.wait(PATIENCE)
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def on_each(hosts: Sequence[T], work: Callable[[int, T], object]) -> list[str]:
    """The outcomes of `work(number, host)`, which all hosts start at once."""
    def bound(number: int) -> Callable[[], str]:
        return lambda: outcome(work, number, hosts[number])

    return together([bound(number) for number in range(len(hosts))])
