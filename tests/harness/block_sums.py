"""Block sums, as docs/checksums.md describes them."""

import base64
import ctypes
import functools
import struct

BLOCK = 16 << 10  # for a needle of up to 4 MiB


@functools.cache
def _isal() -> ctypes.CDLL:
    return ctypes.CDLL("libisal.so.2")


def crc32c(data: bytes) -> int:
    return ~int(_isal().crc32_iscsi(data, len(data), ctypes.c_uint(0xFFFFFFFF))) & 0xFFFFFFFF


def block_sums(data: bytes) -> str:
    block = BLOCK
    while block * 256 < len(data) and block < 1 << 20:
        block *= 2
    sums = b"".join(struct.pack("<I", crc32c(data[at:at + block]))
                    for at in range(0, len(data), block))
    return f"1 {len(data)} {base64.b64encode(sums + struct.pack('<I', crc32c(sums))).decode()}"
