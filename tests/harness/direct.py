"""Reads that pass the kernel's cache by."""

import mmap
import os
from pathlib import Path


def read_direct(path: Path, offset: int, length: int) -> bytes:
    """Asks the daemon for this range and no more."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        # Unaligned, 1 MiB would span a page too many for one request.
        with mmap.mmap(-1, length) as buffer:
            return buffer[:os.preadv(descriptor, [buffer], offset)]
    finally:
        os.close(descriptor)
