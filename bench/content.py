"""The bytes of the files that are read, which cost no memory to know."""

import functools
import os
import zlib
from collections.abc import Iterator

from scripts.support.console import MIB

# A prime, so that no two chunks, pages or small files begin at the same place in the pattern.
_PERIOD = 32 * MIB + 35
_PAGE = 4096
_SAMPLE = 8


class Content:
    """An endless stream: one pattern, over and over."""

    def __init__(self, pattern: bytes) -> None:
        self.pattern = pattern
        self._looped = memoryview(pattern + pattern[:MIB])
        self._crcs: dict[tuple[int, int, bool], int] = {}

    def pieces(self, start: int, length: int) -> Iterator[memoryview]:
        """That part of the stream, 1 MiB at a time."""
        for done in range(0, length, MIB):
            at = (start + done) % len(self.pattern)
            yield self._looped[at:at + min(MIB, length - done)]

    def read(self, start: int, length: int) -> bytes:
        return b"".join(self.pieces(start, length))

    def crc(self, start: int, length: int, *, skim: bool) -> int:
        """What sw-bench-load prints for that part."""
        key = (start, length, skim)
        if key not in self._crcs:
            crc = 0
            for piece in self.pieces(start, length):
                crc = zlib.crc32(_samples(piece) if skim else piece, crc)
            self._crcs[key] = crc
        return self._crcs[key]


def _samples(piece: memoryview) -> bytes:
    words = piece[:len(piece) - len(piece) % _SAMPLE].cast("Q")
    return words[::_PAGE // _SAMPLE].tobytes()


@functools.cache
def noise() -> Content:
    """Random bytes, which no layer can compress."""
    return Content(os.urandom(_PERIOD))


def zeros() -> Content:
    return Content(bytes(MIB))
