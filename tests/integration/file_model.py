"""Random operations on one file, mirrored in memory."""

import errno
import fcntl
import mmap
import os
import random
from contextlib import contextmanager

import pytest

from harness import read_direct
from reading import assert_same, opened, raises_errno
from writing import KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE, fallocate, write_direct

BLOCK = 4096


class FileExerciser:
    """Any difference from `expected` fails the test. Each step is printed for the report."""

    def __init__(self, path, seed, largest, commit_often):
        self.expected = bytearray()
        self._path = path
        self._rng = random.Random(seed)
        self._largest = largest
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        often = {self._write: 12, self._append: 3, self._read: 4, self._read_uncached: 6,
                 self._read_after_dropping_pages: 2}
        committing = {self._truncate: 3, self._punch_hole: 2, self._zero_range: 2,
                      self._allocate: 1, self._write_mapped: 4, self._read_mapped: 2,
                      self._write_uncached: 3, self._copy_range: 2, self._seek: 1, self._sync: 2,
                      self._reopen: 1}
        self._weights = committing | {step: weight * (1 if commit_often else 12)
                                      for step, weight in often.items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._descriptor)

    def run(self, count):
        for step in self._rng.choices(list(self._weights), self._weights.values(), k=count):
            offset, length = self._pick_range()
            print(f"{step.__name__[1:]} {offset} +{length} of {len(self.expected)}")
            step(offset, length)
            assert os.fstat(self._descriptor).st_size == len(self.expected)

    def _pick_range(self):
        """Of any magnitude, and often at the end of the file or at the edge of a block."""
        rng = self._rng
        offset = rng.choice([rng.randrange(self._largest), rng.randint(0, len(self.expected)),
                             rng.randint(0, len(self.expected)), len(self.expected)])
        length = rng.randint(1, 1 << rng.randint(0, self._largest.bit_length() - 3))
        if rng.random() < 0.3:
            unit = rng.choice([BLOCK, 16 * BLOCK])
            offset = max(0, offset // unit * unit + rng.randint(-1, 1))
            length = (length // unit + 1) * unit + rng.randint(-1, 1)
        offset = min(offset, self._largest - 1)
        return offset, min(length, self._largest - offset)

    def _grow(self, size):
        self.expected += bytes(max(0, size - len(self.expected)))

    def _put(self, offset, data):
        self._grow(offset)
        self.expected[offset:offset + len(data)] = data

    def _zero(self, offset, length):
        self.expected[offset:offset + length] = bytes(len(self.expected[offset:offset + length]))

    def _compare(self, actual, offset, length):
        assert_same(actual, self.expected[offset:offset + length], f"{length} bytes at {offset}")

    def _write(self, offset, length):
        data = self._rng.randbytes(length)
        assert os.pwrite(self._descriptor, data, offset) == length
        self._put(offset, data)

    def _append(self, _, length):
        data = self._rng.randbytes(min(length, max(0, self._largest - len(self.expected))))
        with self._with_flag(os.O_APPEND):
            assert os.write(self._descriptor, data) == len(data)
        self.expected += data

    def _write_uncached(self, offset, length):
        offset -= offset % BLOCK
        data = self._rng.randbytes(length + -length % BLOCK)
        with opened(self._path, os.O_WRONLY | os.O_DIRECT) as descriptor:
            write_direct(descriptor, data, offset)
        self._put(offset, data)

    def _write_mapped(self, offset, length):
        if offset + length > len(self.expected):
            self._truncate(offset + length, 0)
        data = self._rng.randbytes(length)
        with mmap.mmap(self._descriptor, 0) as mapping:
            mapping[offset:offset + length] = data
            if self._rng.random() < 0.5:
                mapping.flush()
        self._put(offset, data)

    def _copy_range(self, target, length):
        source = self._rng.randint(0, len(self.expected))
        data = self.expected[source:source + min(length, abs(target - source))]
        done = 0
        while done < len(data):
            copied = os.copy_file_range(self._descriptor, self._descriptor, len(data) - done,
                                        source + done, target + done)
            assert copied > 0
            done += copied
        if data:
            self._put(target, data)

    def _truncate(self, size, _):
        os.truncate(self._rng.choice([self._descriptor, self._path]), size)
        del self.expected[size:]
        self._grow(size)

    def _punch_hole(self, offset, length):
        fallocate(self._descriptor, PUNCH_HOLE | KEEP_SIZE, offset, length)
        self._zero(offset, length)

    def _zero_range(self, offset, length):
        self._allocate(offset, length, ZERO_RANGE)
        self._zero(offset, length)

    def _allocate(self, offset, length, mode=0):
        keep_size = self._rng.choice([0, KEEP_SIZE])
        fallocate(self._descriptor, mode | keep_size, offset, length)
        if not keep_size:
            self._grow(offset + length)

    def _read(self, offset, length):
        self._compare(os.pread(self._descriptor, length, offset), offset, length)

    def _read_uncached(self, offset, length):
        self._compare(read_direct(self._path, offset, length), offset, length)

    def _read_after_dropping_pages(self, offset, length):
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        self._read(offset, length)

    def _read_mapped(self, offset, length):
        if self.expected:
            with mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ) as mapping:
                self._compare(mapping[offset:offset + length], offset, length)

    def _seek(self, offset, _):
        """Zeros may be called data, but data must never be called a hole."""
        size = len(self.expected)
        if offset >= size:
            for whence in (os.SEEK_DATA, os.SEEK_HOLE):
                with raises_errno(errno.ENXIO):
                    os.lseek(self._descriptor, offset, whence)
            return
        hole = os.lseek(self._descriptor, offset, os.SEEK_HOLE)
        assert offset <= hole <= size
        try:
            data = os.lseek(self._descriptor, hole, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            data = size
        assert hole < data <= size or hole == size
        if self.expected[hole:data].strip(b"\0"):
            pytest.fail(f"the hole from {hole} to {data} holds data")

    def _sync(self, *_):
        self._rng.choice([os.fsync, os.fdatasync])(self._descriptor)

    def _reopen(self, *_):
        os.close(self._descriptor)
        self._descriptor = os.open(self._path, os.O_RDWR)

    @contextmanager
    def _with_flag(self, flag):
        """Unlike a second descriptor, this needs no close, which would commit."""
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, flag)
        yield
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)
