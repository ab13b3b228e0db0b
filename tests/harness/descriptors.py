"""What running processes have open, which changes while it is being listed."""

import os
from contextlib import suppress


def open_files(pid: int) -> list[str]:
    """Where each descriptor leads. One that is closed meanwhile is left out."""
    found = []
    for number in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            found.append(os.readlink(f"/proc/{pid}/fd/{number}"))
    return found


def holders_of(path: os.PathLike[str]) -> set[int]:
    """The processes that have it open. One that ends meanwhile or is not ours is left out."""
    found = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.fspath(path) in open_files(pid):
                found.add(pid)
    return found
