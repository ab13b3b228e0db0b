"""Progress, tables and last words, in the manner of the shell scripts."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from .repeating import repeating

MIB = 1 << 20
GIB = 1 << 30
_TICK_SECONDS = 10


@dataclass
class _Ending:
    status: int = 0  # that of the first signal
    held: bool = False


_ending = _Ending()


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announces a piece of work on stderr, and shows that time passes while it lasts."""
    print(f"==> {title}", file=sys.stderr)
    began = time.monotonic()

    def tick() -> None:
        print(f"    {time.monotonic() - began:.0f} s", file=sys.stderr)

    with repeating(tick, _TICK_SECONDS):
        yield


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns that are also Markdown. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *body = rows
    lines = [heading, ["-" * width for width in widths], *body]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


@contextmanager
def signals_held() -> Iterator[Callable[[], bool]]:
    """Puts off `run_main`'s unwinding until the block ends, and yields whether it is due.

    For busy thread pools, whose locks do not survive an exception at just any point.
    """
    _ending.held = True
    try:
        yield lambda: _ending.status != 0
    finally:
        _ending.held = False
    if _ending.status:
        sys.exit(_ending.status)


def run_main(name: str, main: Callable[[], None]) -> NoReturn:
    """Runs `main` so that a signal unwinds it, once, and a failure is told without a traceback."""
    def unwind(number: int, _frame: object) -> None:
        if not _ending.status:
            _ending.status = 128 + number
            if not _ending.held:
                sys.exit(_ending.status)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, unwind)
    try:
        main()
    except (OSError, RuntimeError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(_ending.status or 1)
    sys.exit(0)
