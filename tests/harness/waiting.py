"""Waiting for conditions, and for the few timers whose end can't be observed."""

import time
from collections.abc import Callable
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


def outlast_the_kernel() -> None:
    """Until the attributes that the kernel holds have expired, of which it gives no sign."""
    time.sleep(1.2)


def outlast_the_replay() -> None:
    """Until a new mount, which asks for the last second's events too, would hear of nothing."""
    time.sleep(1.1)
