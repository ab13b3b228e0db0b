"""The ways in which applications read."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import read_direct
from harness.block_sums import BLOCK
from reading import KIB, MIB, assert_same, noise, opened, prose, random_ranges, store

# In a child, because a failed page fault is fatal, and one that hangs blocks all Python threads.
HASH_MAPPED_PAGES = """
import hashlib, mmap, random, sys
with open(sys.argv[1], "rb") as file:
    view = mmap.mmap(file.fileno(), 0, getattr(mmap, sys.argv[2]), mmap.PROT_READ)
for at in random.Random(1).sample(range(len(view)), 200):
    view[at]
print(hashlib.sha256(view).hexdigest())
"""


@pytest.fixture(scope="module")
def data():
    return noise(17 * MIB + 123) + prose(8 * MIB) + noise(7 * MIB)


@pytest.fixture
def path(cluster, mount, folder, data):
    """A file that nothing has read yet, with both plain and gzip needles."""
    cluster.filer.put(f"{folder}/file", data, maxMB=2)
    assert {chunk.is_compressed for chunk in cluster.filer.chunks(f"{folder}/file")} == {
        False, True}
    return mount / f"{folder}/file"


@pytest.mark.parametrize("block", [4097, 128 * KIB, 5 * MIB])
def test_sequential_reads(path, data, block):
    with opened(path) as descriptor:
        assert_same(b"".join(iter(lambda: os.read(descriptor, block), b"")), data)


def test_reading_backwards(path, data):
    with opened(path) as descriptor:
        for offset in reversed(range(0, len(data), 300_000)):
            assert_same(os.pread(descriptor, 300_000, offset), data[offset:offset + 300_000])


def test_random_reads(path, data):
    with opened(path) as descriptor:
        for offset, length in random_ranges(len(data), 300, seed=1):
            assert_same(os.pread(descriptor, length, offset), data[offset:offset + length],
                        f"{length} bytes at {offset}")


def test_several_cursors_on_one_descriptor(path, data):
    with opened(path) as descriptor:
        for step in range(0, 8 * MIB, 256 * KIB):
            for offset in range(step, 32 * MIB, 8 * MIB):
                assert_same(os.pread(descriptor, 256 * KIB, offset),
                            data[offset:offset + 256 * KIB], f"the block at {offset}")


def test_direct_reads(path, data):
    assert_same(read_direct(path, 0, len(data) + MIB), data)
    for offset in range(2 * MIB, len(data), 2 * MIB):
        assert read_direct(path, offset - 1, 2) == data[offset - 1:offset + 1]


def test_reads_at_and_past_the_end(path, data):
    assert read_direct(path, len(data) - 1, 4096) == data[-1:]
    assert read_direct(path, len(data), 4096) == b""
    assert read_direct(path, 1 << 50, 4096) == b""


@pytest.mark.parametrize("sharing", ["MAP_SHARED", "MAP_PRIVATE"])
def test_mmap(path, data, sharing):
    digest = subprocess.check_output([sys.executable, "-c", HASH_MAPPED_PAGES, path, sharing])
    assert digest.decode().strip() == hashlib.sha256(data).hexdigest()


def test_sendfile(path, data, tmp_path):
    with opened(path) as source, (tmp_path / "copy").open("wb") as copy:
        while os.sendfile(copy.fileno(), source, None, 3 * MIB):
            pass
    assert_same((tmp_path / "copy").read_bytes(), data)


def test_running_a_program(cluster, mount, folder):
    with open("/bin/echo", "rb") as echo:
        cluster.filer.put(f"{folder}/echo", echo.read(), mode="755")
    assert subprocess.check_output([mount / f"{folder}/echo", "hello"]) == b"hello\n"


def test_many_threads_on_one_file(path, data):
    def read(seed):
        if seed % 4 == 0:
            assert_same(path.read_bytes(), data)
        for offset, length in random_ranges(len(data), 30, seed):
            assert_same(read_direct(path, offset, length), data[offset:offset + length])

    with ThreadPoolExecutor(24) as threads:
        list(threads.map(read, range(24)))


def test_many_threads_on_small_files(cluster, mount, folder):
    def write_and_read(number):
        data = noise(number * 37)
        cluster.filer.put(f"{folder}/{number % 7}/{number}", data)
        assert_same((mount / f"{folder}/{number % 7}/{number}").read_bytes(), data)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(write_and_read, range(400)))


def test_more_readers_than_the_memory_budget_can_read_ahead_for(cluster, new_mount, folder):
    data = noise(12 * MIB)
    for number in range(24):
        store(cluster.filer, f"{folder}/{number}", data[number:], 4 * MIB, encrypt=number % 3 == 0)
    mount = new_mount(cluster, "--memory-budget", "64MiB")

    def read(number):
        assert_same((mount / f"{folder}/{number}").read_bytes(), data[number:])

    with ThreadPoolExecutor(24) as threads:
        list(threads.map(read, range(24)))
    assert mount.peak_memory() < 128 * MIB


def test_idle_open_files_do_not_starve_a_reader(cluster, new_mount, folder, data):
    chunks = store(cluster.filer, f"{folder}/file", data, 4 * MIB)
    for number in range(40):
        cluster.filer.create(f"{folder}/{number}", chunks)
    mount = new_mount(cluster, "--memory-budget", "64MiB")
    with ExitStack() as idle:
        for number in range(40):
            descriptor = idle.enter_context(opened(mount / f"{folder}/{number}"))
            assert_same(os.read(descriptor, 2 * MIB), data[:2 * MIB])
        assert_same((mount / f"{folder}/file").read_bytes(), data)


def test_a_long_read_stays_under_200_mib(cluster, new_mount, folder):
    block = noise(4 * MIB)
    cluster.filer.create(f"{folder}/file", [
        cluster.filer.upload(block, at) for at in range(0, 320 * MIB, len(block))])
    mount = new_mount(cluster)
    with opened(mount / f"{folder}/file") as descriptor:
        for _ in range(80):
            assert_same(os.read(descriptor, len(block)), block)
    assert mount.peak_memory() < 200 * MIB


def test_a_random_read_fetches_only_its_block(proxied, proxy, new_mount, folder):
    data = noise(8 * MIB)
    first, second = store(proxied.filer, f"{folder}/file", data, 4 * MIB, sums=True)
    mount = new_mount(proxied)
    assert read_direct(mount / f"{folder}/file", 5 * MIB, 4096) == data[5 * MIB:][:4096]
    assert [get.range for get in proxy.gets(second.file_id)] == [f"bytes={MIB}-{MIB + BLOCK - 1}"]
    assert not proxy.gets(first.file_id)


def test_a_sequential_read_fetches_each_needle_once(proxied, proxy, new_mount, folder):
    data = noise(32 * MIB)
    chunks = store(proxied.filer, f"{folder}/file", data, 4 * MIB)
    assert_same((new_mount(proxied) / f"{folder}/file").read_bytes(), data)
    # The first needle is asked for before the pattern is known.
    assert [len(proxy.gets(chunk.file_id)) for chunk in chunks[1:]] == [1] * 7
