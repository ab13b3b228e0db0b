"""A file of known content in the cluster, and the timed reading and writing of it."""

import mmap
import os
import time
from pathlib import Path

from scripts.support.console import MIB


class SampleFile:
    """Random bytes, which no layer can compress. It takes twice its size in memory."""

    path = "/bench/sample.bin"

    def __init__(self, mib: int) -> None:
        self.size = mib * MIB
        self.data = os.urandom(self.size)
        self._received = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE)  # Aligned, unlike a bytearray.

    def read_rate(self, path: Path) -> float:
        """MiB/s from open to close, in reads of 1 MiB. Raises RuntimeError on a wrong byte.

        The very bytes that were timed are checked, but only afterwards: a pause between reads
        would be free time for read-ahead.
        """
        received = memoryview(self._received)
        # This also faults the buffer's pages in, before the clock starts.
        zeros = bytes(MIB)
        for offset in range(0, self.size, MIB):
            received[offset:offset + MIB] = zeros

        began = time.perf_counter()
        with path.open("rb", buffering=0) as file:
            length = 0
            while count := file.readinto(received[length:length + MIB]):
                length += count
            excess = file.read(1)
        seconds = time.perf_counter() - began

        if length != self.size or excess or not self.data.startswith(received):
            raise RuntimeError(f"{path} reads differently from what was stored")
        return self.size / MIB / seconds

    def write_rate(self, path: Path) -> float:
        """MiB/s from open to close, in writes of 1 MiB and with an fsync at the end."""
        data = memoryview(self.data)
        path.parent.mkdir(exist_ok=True)
        began = time.perf_counter()
        with path.open("xb", buffering=0) as file:
            length = 0
            while length < self.size:
                length += file.write(data[length:length + MIB])
            os.fsync(file.fileno())
        return self.size / MIB / (time.perf_counter() - began)
