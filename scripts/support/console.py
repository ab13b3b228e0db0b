"""Progress, tables and last words, in the manner of the shell scripts."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from .repeating import repeating

MIB = 1 << 20
GIB = 1 << 30
_TICK_SECONDS = 10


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


def run_main(name: str, main: Callable[[], None]) -> NoReturn:
    """Runs `main` so that a signal unwinds it, once, and a failure is told without a traceback."""
    endings = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def unwind(number: int, _frame: object) -> None:
        for ending in endings:
            signal.signal(ending, lambda *_: None)
        sys.exit(128 + number)

    for ending in endings:
        signal.signal(ending, unwind)
    try:
        main()
    except (OSError, RuntimeError) as error:
        sys.exit(f"{name}: {error}")
    sys.exit(0)
