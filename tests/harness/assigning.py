"""Getting a file id from a master that can lose the volume which it has just made for it.

A heartbeat that was collected before the volume was made removes it from a 4.18 master. The
assignment then waits 10 s in vain, and a filer that gives up on it breaks off its other ones too.
The next attempt works.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SIGNS = ("No writable volumes", "DeadlineExceeded", "the client connection is closing")
_REPEATS = 3


def despite_a_lost_volume(attempt: Callable[[], T]) -> T:
    """Repeats `attempt` if it fails in that way."""
    for _ in range(_REPEATS):
        try:
            return attempt()
        except (OSError, RuntimeError) as error:
            if not any(sign in str(error) for sign in _SIGNS):
                raise
    return attempt()
