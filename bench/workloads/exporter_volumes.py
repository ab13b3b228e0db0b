"""Volume files in SeaweedFS's format, with millions of tiny needles, made in seconds."""

import struct
from array import array
from dataclasses import dataclass
from pathlib import Path

from harness.block_sums import crc32c

COOKIE = 0x5eaf00d5
_FIRST, _SECOND = b"one", b"two"
_SUPERBLOCK = bytes([3, 0, 0, 0, 0, 0, 0, 0])
_APPENDED_NS = 1_700_000_000 * 10**9
_TOMBSTONE = 0xffffffff


def _repeat(record: bytes, count: int, columns: dict[int, "array[int]"]) -> bytes:
    """Copies of `record`, in which the 32-bit word at each given index comes from a column."""
    words = array("I", record) * count
    for index, column in columns.items():
        big_endian = column[:]
        big_endian.byteswap()
        words[index::len(record) // 4] = big_endian
    return words.tobytes()


@dataclass(frozen=True)
class Sample:
    needle_id: int
    payload: bytes | None  # None if it is deleted


class VolumeImage:
    """A volume with `live` needles, a multiple of five.

    A fifth as many again were written and are deleted, and a fifth are overwritten. That is 33%
    of garbage, where a master vacuums at 30%. All of it comes last, which is worst for the peak.
    """

    def __init__(self, live: int) -> None:
        self.live = live
        self._dat = bytearray(_SUPERBLOCK)
        self._idx = bytearray()
        ids = array("I", range(1, live // 5 * 6 + 1))
        # Uploads end in another order than their ids were handed out in.
        ids[0::6], ids[4::6] = ids[4::6], ids[0::6]
        self._append(ids, _FIRST)
        self._append(ids[1::6], _SECOND)
        self._append(ids[2::6], None)
        self.samples = [Sample(ids[-6], _FIRST), Sample(ids[-5], _SECOND), Sample(ids[-4], None)]

    def write(self, folder: Path, volume_id: int) -> None:
        (folder / f"{volume_id}.dat").write_bytes(self._dat)
        (folder / f"{volume_id}.idx").write_bytes(self._idx)

    def _append(self, ids: "array[int]", payload: bytes | None) -> None:
        body = b"" if payload is None else struct.pack(">I", len(payload)) + payload + b"\0"
        needle = (struct.pack(">IQI", COOKIE, 0, len(body)) + body
                  + struct.pack(">IQ", crc32c(payload or b""), _APPENDED_NS))
        needle += bytes(8 - len(needle) % 8)
        first, stride = len(self._dat) // 8, len(needle) // 8
        offsets = array("I", range(first, first + stride * len(ids), stride))
        self._dat += _repeat(needle, len(ids), {2: ids})
        record = struct.pack(">QII", 0, 0, _TOMBSTONE if payload is None else len(body))
        self._idx += _repeat(record, len(ids), {1: ids, 2: offsets})
