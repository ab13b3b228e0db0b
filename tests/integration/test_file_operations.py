"""Changing what a file holds."""

import errno
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from reading import KIB, MIB, assert_same, check_file, noise, opened, prose, raises_errno
from reading import read_direct
from writing import COLLAPSE_RANGE, INSERT_RANGE, KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE
from writing import check_stored, fallocate, needle_exists, vacuum_collection, write_direct

OLD = noise(300 * KIB)
LARGEST = (16 << 40) - 4 * KIB


@pytest.fixture
def file(here):
    (here / "file").write_bytes(OLD)
    return here / "file"


@pytest.fixture
def check(cluster, mount, folder):
    return lambda expected, name="file": check_stored(cluster, mount, f"{folder}/{name}", expected)


def patched(data, offset, patch):
    return data[:offset].ljust(offset, b"\0") + patch + data[offset + len(patch):]


@pytest.mark.parametrize("size", [0, 1, 4 * MIB - 1, 4 * MIB, 9 * MIB + 1])
def test_create(here, check, size):
    (here / "file").write_bytes(noise(size))
    check(noise(size))


def test_exclusive_create_of_a_taken_name(file, check):
    with raises_errno(errno.EEXIST):
        os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    check(OLD)


@pytest.mark.parametrize("offset", [0, 12345, len(OLD) - 1, len(OLD), 5 * MIB])
def test_write_at_an_offset(file, check, offset):
    with opened(file, os.O_RDWR) as descriptor:
        os.pwrite(descriptor, b"patch", offset)
        check_file(file, patched(OLD, offset, b"patch"))
    check(patched(OLD, offset, b"patch"))


def test_append_through_two_descriptors(file, check):
    flags = os.O_WRONLY | os.O_APPEND
    with opened(file, flags) as first, opened(file, flags) as second:
        for descriptor, word in [(first, b"one"), (second, b"two"), (first, b"three")]:
            os.write(descriptor, word)
    check(OLD + b"onetwothree")


def test_threads_write_their_own_parts_of_one_file(file, check):
    data, part = noise(6 * MIB), 50_000
    with opened(file, os.O_WRONLY) as descriptor, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: os.pwrite(descriptor, data[at:at + part], at),
                      range(0, len(data), part)))
    check(data)


@pytest.mark.parametrize("size", [0, 1, 100_000, len(OLD), 6 * MIB])
def test_truncate(file, check, size):
    os.truncate(file, size)
    check(OLD[:size].ljust(size, b"\0"))


def test_what_was_cut_off_does_not_come_back(file, check):
    with opened(file, os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, b"not yet stored", 2000)
        os.ftruncate(descriptor, 1000)
        os.ftruncate(descriptor, len(OLD))
    check(OLD[:1000].ljust(len(OLD), b"\0"))


def test_opening_to_truncate_frees_the_old_needles(cluster, folder, file, check):
    [chunk] = cluster.filer.chunks(f"{folder}/file")
    file.write_bytes(b"short")
    check(b"short")
    wait_until(lambda: not needle_exists(cluster, chunk), "the old needle to go")


@pytest.mark.parametrize("mode, offset, length, expected", [
    pytest.param(0, 100, 1000, OLD, id="allocate inside"),
    pytest.param(0, 100, MIB, OLD.ljust(MIB + 100, b"\0"), id="allocate beyond"),
    pytest.param(KEEP_SIZE, 100, MIB, OLD, id="allocate and keep the size"),
    pytest.param(PUNCH_HOLE | KEEP_SIZE, 99, 9999, patched(OLD, 99, bytes(9999)), id="punch"),
    pytest.param(PUNCH_HOLE | KEEP_SIZE, 0, MIB, bytes(len(OLD)), id="punch everything"),
    pytest.param(ZERO_RANGE, 99, 9999, patched(OLD, 99, bytes(9999)), id="zero"),
    pytest.param(ZERO_RANGE, 99, MIB, OLD[:99] + bytes(MIB), id="zero beyond"),
    pytest.param(ZERO_RANGE | KEEP_SIZE, 99, MIB, OLD[:99].ljust(len(OLD), b"\0"),
                 id="zero and keep the size"),
])
def test_fallocate(file, check, mode, offset, length, expected):
    with opened(file, os.O_WRONLY) as descriptor:
        fallocate(descriptor, mode, offset, length)
    check(expected)


@pytest.mark.parametrize("mode", [COLLAPSE_RANGE, INSERT_RANGE])
def test_fallocate_does_not_shift_data(file, check, mode):
    with opened(file, os.O_WRONLY) as descriptor, raises_errno(errno.EOPNOTSUPP):
        fallocate(descriptor, mode, 0, 4 * KIB)
    check(OLD)


@pytest.mark.parametrize("sync", [os.fsync, os.fdatasync])
def test_fsync_stores_an_open_file(cluster, folder, file, sync):
    with opened(file, os.O_WRONLY) as descriptor:
        os.write(descriptor, b"new")
        sync(descriptor)
        assert_same(cluster.filer.get(f"{folder}/file"), patched(OLD, 0, b"new"))


@pytest.mark.parametrize("flag", [os.O_SYNC, os.O_DSYNC], ids=["O_SYNC", "O_DSYNC"])
@pytest.mark.parametrize("other", [0, os.O_APPEND, os.O_APPEND | os.O_DIRECT],
                         ids=["plain", "append", "direct-append"])
def test_synchronous_writes_are_stored_at_once(cluster, folder, file, flag, other):
    with opened(file, os.O_WRONLY | flag | other) as descriptor:
        write_direct(descriptor, noise(4 * KIB), len(OLD))
        assert_same(cluster.filer.get(f"{folder}/file"), OLD + noise(4 * KIB))


def test_writes_are_stored_even_if_the_file_stays_open(cluster, folder, file):
    with opened(file, os.O_WRONLY) as descriptor:
        os.write(descriptor, b"new")
        wait_until(lambda: cluster.filer.get(f"{folder}/file")[:3] == b"new", "the commit")


def test_fsync_of_a_folder_stores_its_mtime(cluster, folder, here):
    os.utime(here, (1, 1))
    (here / "file").touch()
    with opened(here) as descriptor:
        os.fsync(descriptor)
    assert cluster.filer.lookup(folder).attributes.mtime == here.stat().st_mtime_ns // 10**9 > 1


def test_msync_stores_a_shared_mapping(cluster, folder, file):
    with opened(file, os.O_RDWR) as descriptor, mmap.mmap(descriptor, 0) as mapping:
        mapping[4090:4100] = b"two pages!"
        mapping.flush()
        assert_same(cluster.filer.get(f"{folder}/file"), patched(OLD, 4090, b"two pages!"))


def test_unmapping_stores_a_mapping_that_outlived_its_descriptor(cluster, folder, file):
    with opened(file, os.O_RDWR) as descriptor:
        mapping = mmap.mmap(descriptor, 0)
    with mapping:
        mapping[-4:] = b"late"
    wait_until(lambda: cluster.filer.get(f"{folder}/file") == OLD[:-4] + b"late", "the commit")


def test_a_private_mapping_changes_nothing(file, check):
    with opened(file, os.O_RDWR) as descriptor:
        with mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE) as mapping:
            mapping[:4] = b"mine"
    check(OLD)


def test_a_direct_write_shows_through_cached_pages(file, check):
    with opened(file) as cached, opened(file, os.O_WRONLY | os.O_DIRECT) as direct:
        assert_same(os.pread(cached, MIB, 0), OLD)
        write_direct(direct, noise(8 * KIB), 4 * KIB)
        assert_same(os.pread(cached, MIB, 0), patched(OLD, 4 * KIB, noise(8 * KIB)))
    check(patched(OLD, 4 * KIB, noise(8 * KIB)))


def test_seeking_finds_data_and_holes(here):
    with opened(here / "file", os.O_RDWR | os.O_CREAT) as descriptor:
        os.pwrite(descriptor, noise(3 * MIB), 8 * MIB)
        os.ftruncate(descriptor, 20 * MIB)
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, 9 * MIB, MIB)
        edges = [0]
        for whence in [os.SEEK_HOLE, os.SEEK_DATA] * 2 + [os.SEEK_HOLE]:
            edges.append(os.lseek(descriptor, edges[-1], whence))
        assert edges == [0, 0, 8 * MIB, 9 * MIB, 10 * MIB, 11 * MIB]
        with raises_errno(errno.ENXIO):
            os.lseek(descriptor, 11 * MIB, os.SEEK_DATA)
        with raises_errno(errno.ENXIO):
            os.lseek(descriptor, 20 * MIB, os.SEEK_HOLE)
        assert os.fstat(descriptor).st_blocks * 512 == 2 * MIB


def test_a_copy_outlives_its_source(cluster, new_mount, folder, collection):
    mount = new_mount(cluster, "--collection", collection, "--root", folder)
    (mount / "source").write_bytes(OLD)
    with opened(mount / "source") as source, (mount / "copy").open("wb") as copy:
        assert os.copy_file_range(source, copy.fileno(), MIB) == len(OLD)
    (mount / "source").unlink()
    vacuum_collection(cluster, collection)
    assert_same(cluster.filer.get(f"{folder}/copy"), OLD)


def test_the_last_byte_of_the_largest_file(file):
    with opened(file, os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, b"!", LARGEST - 1)
    assert file.stat().st_size == LARGEST
    assert read_direct(file, LARGEST - 2, 10) == b"\0!"


def test_a_write_across_the_limit_is_cut_short(file):
    with opened(file, os.O_WRONLY) as descriptor:
        assert os.pwrite(descriptor, b"ab", LARGEST - 1) == 1


@pytest.mark.parametrize("beyond", [LARGEST, 1 << 62])
@pytest.mark.parametrize("grow", [
    pytest.param(lambda descriptor, at: os.pwrite(descriptor, b"!", at), id="write"),
    pytest.param(lambda descriptor, at: os.ftruncate(descriptor, at + 1), id="truncate"),
    pytest.param(lambda descriptor, at: fallocate(descriptor, 0, at, 1), id="fallocate"),
    pytest.param(lambda descriptor, at: fallocate(descriptor, KEEP_SIZE, at, 1), id="reserve"),
])
def test_oversized_offsets(file, check, grow, beyond):
    with opened(file, os.O_WRONLY) as descriptor, raises_errno(errno.EFBIG):
        grow(descriptor, beyond)
    check(OLD)


def test_an_encrypting_filer_gets_encrypted_chunks(encrypting, new_mount, folder):
    mount, path, text = new_mount(encrypting), f"{folder}/file", prose(5 * MIB)
    (mount / folder).mkdir()
    (mount / path).write_bytes(text)
    with opened(mount / path, os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, b"a secret patch", 1000)
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, MIB, 1000)
        os.ftruncate(descriptor, 5 * MIB - 1000)
    expected = patched(patched(text, 1000, b"a secret patch"), MIB, bytes(1000))[:-1000]
    check_stored(encrypting, mount, path, expected)

    chunks = encrypting.filer.chunks(path)
    assert len({chunk.cipher_key for chunk in chunks} - {b""}) == len(chunks)
    for volume in {chunk.volume_id for chunk in chunks}:
        stored = encrypting.volume.dat_path(volume).read_bytes()
        assert [line for line in (b"a secret patch", text[2400:2448]) if line in stored] == []


@pytest.mark.parametrize("offset", [3, 20, MIB])
def test_changing_a_file_that_is_kept_in_its_entry(encrypting, new_mount, folder, offset):
    mount, path = new_mount(encrypting), f"{folder}/file"
    encrypting.filer.put(path, b"kept in the entry")
    assert encrypting.filer.lookup(path).content
    with opened(mount / path, os.O_WRONLY) as descriptor:
        os.pwrite(descriptor, b"patch", offset)
    check_stored(encrypting, mount, path, patched(b"kept in the entry", offset, b"patch"))
