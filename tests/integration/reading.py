"""Test data, and ways of reading it back."""

import errno
import os
import random
from contextlib import contextmanager

import pytest

from harness import read_direct

KIB = 1 << 10
MIB = 1 << 20


def noise(size, seed=0):
    """Bytes that do not compress."""
    return random.Random(f"{size} {seed}").randbytes(size)


def prose(size):
    """Text that compresses well, yet in which no two lines are alike."""
    return b"".join(b"this is line %010d\n" % line for line in range(size // 24 + 1))[:size]


def assert_same(actual, expected, what="the file"):
    """Like ==, with a report that stays short for large values."""
    if actual != expected:
        at = next((i for i, (a, b) in enumerate(zip(actual, expected)) if a != b),
                  min(len(actual), len(expected)))
        pytest.fail(f"{what}: got {len(actual)} bytes for {len(expected)}; from byte {at}, "
                    f"{bytes(actual[at:at + 16])!r} for {bytes(expected[at:at + 16])!r}")


@contextmanager
def raises_errno(number):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[number]


@contextmanager
def opened(path, flags=os.O_RDONLY):
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def random_ranges(size, count, seed):
    """(offset, length) pairs of all magnitudes, some of which cross the end."""
    rng = random.Random(seed)
    return [(rng.randrange(size + 1), rng.randint(1, 1 << rng.randint(0, 20)))
            for _ in range(count)]


def check_file(path, expected):
    """Checks the size, cold ranges that bypass the kernel's cache, and then the whole."""
    assert path.stat().st_size == len(expected)
    for offset, length in random_ranges(len(expected), 12, seed=len(expected)):
        assert_same(read_direct(path, offset, length), expected[offset:offset + length],
                    f"{length} bytes at {offset}")
    assert_same(path.read_bytes(), expected)


def check_read_fails(path, expected, number=errno.EIO):
    """Reading from start to end must meet the error, and nothing but right bytes before it."""
    received = bytearray()
    with opened(path) as descriptor, raises_errno(number):
        while block := os.read(descriptor, 128 * KIB):
            received += block
    assert_same(received, expected[:len(received)], "what came before the error")


def store(filer, path, data, chunk_size, **options):
    """Stores `data` in chunks of one size, and returns them. `options` are Filer.upload's."""
    chunks = [filer.upload(data[at:at + chunk_size], at, **options)
              for at in range(0, len(data), chunk_size)]
    filer.create(path, chunks)
    return chunks
