"""The Python end of tests/tools/copy_counter.cc."""

import struct
from pathlib import Path
from typing import NamedTuple

from harness import program

_LAYOUT = struct.Struct("=QQ")


class Copied(NamedTuple):
    """Bytes."""

    within_memory: int
    from_descriptors: int


class CopyCounter:
    """Counts for the programs that are started with `env`. They also load `libraries`."""

    def __init__(self, path: Path, *libraries: Path) -> None:
        self._path = path
        path.write_bytes(bytes(_LAYOUT.size))
        preloaded = [program("tests/libcopy-counter.so"), *libraries]
        # LD_PRELOAD can't hold a path with a space, but the search path can.
        self.env = {"LD_LIBRARY_PATH": ":".join(str(library.parent) for library in preloaded),
                    "LD_PRELOAD": ":".join(library.name for library in preloaded),
                    "SW_COPY_COUNTS": str(path)}
        self._taken = Copied(0, 0)

    def take(self) -> Copied:
        """What has been copied since the last call."""
        before, self._taken = self._taken, Copied(*_LAYOUT.unpack(self._path.read_bytes()))
        return Copied(self._taken.within_memory - before.within_memory,
                      self._taken.from_descriptors - before.from_descriptors)
