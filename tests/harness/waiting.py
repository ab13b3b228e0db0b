"""Waiting for conditions, and for the few timers whose end can't be observed."""

import errno
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Seconds. Only a failure takes this long, so it is sized for a loaded, emulated machine.
PATIENCE = 180.0


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE,
               ignoring: tuple[type[Exception], ...] = ()) -> T:
    """Returns the first true value of `probe`, or raises TimeoutError naming `what`.

    An exception of a type in `ignoring` counts as "not yet".
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        error = None
        try:
            if value := probe():
                return value
        except ignoring as caught:
            error = caught
        if time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}") from error
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def wait_for_replacement(path: Path, data: bytes, timeout: float = PATIENCE) -> None:
    """Until `path` reads as `data`. The one read that meets the replacement may give ESTALE."""
    def wait() -> None:
        wait_until(lambda: path.read_bytes() == data, f"{path} to hold {data!r}", timeout)

    try:
        wait()
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        wait()


def outlast_the_kernel() -> None:
    """Until the attributes that the kernel holds have expired, of which it gives no sign."""
    time.sleep(1.2)


def outlast_the_replay() -> None:
    """Until a new mount, which asks for the last second's events too, would hear of nothing."""
    time.sleep(1.1)
