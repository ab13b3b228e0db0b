"""However a file is read, each byte has passed a checksum."""

import errno
import mmap
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harness import read_direct, request
from harness.block_sums import BLOCK, block_sums
from harness.proxy import Fault
from reading import KIB, MIB, assert_same, check_file, noise, opened, raises_errno, store
from versions import both_versions

CHUNK = 4 * MIB
AT = CHUNK + 2 * MIB + 12345
PAGE = AT // mmap.PAGESIZE * mmap.PAGESIZE
SMALL_BUDGET = ("--memory-budget", "64M")
TOO_LONG_TO_HOLD = 20 * MIB  # with that budget


def mount_by(access, cluster, new_mount, *flags):
    """The filer's proxy needs its HTTP port too."""
    both_ports = f"{cluster.filer.address}.{cluster.filer.grpc_address.rpartition(':')[2]}"
    return new_mount(both_ports, "--volume-access", access, *flags)


def write_file(writer, cluster, new_mount, path, data, access="direct"):
    if writer == "a mount":
        file = mount_by(access, cluster, new_mount) / path
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(data)
    else:
        store(cluster.filer, path, data, CHUNK)
    return cluster.filer.chunks(path)


def read_page(path):
    with opened(path) as file:
        return os.pread(file, mmap.PAGESIZE, PAGE)


def read_on(path):
    with opened(path) as file:
        return os.pread(file, MIB, PAGE)


def touch_mapping(path):
    """In a process of its own, since the error is a signal."""
    code = ("import mmap, os, sys; file = os.open(sys.argv[1], os.O_RDONLY);"
            f"mmap.mmap(file, 0, prot=mmap.PROT_READ)[{AT}]")
    return subprocess.run([sys.executable, "-c", code, path], timeout=60, check=False).returncode


@both_versions
@pytest.mark.parametrize("access", ["direct", "filer-proxy"])
@pytest.mark.parametrize("writer", ["a mount", "another client"])
def test_a_rotten_byte_is_never_returned(cluster, new_mount, folder, writer, access):
    """Nor is it taken for an outage, which these mounts would wait out for ever."""
    data = noise(2 * CHUNK)
    chunks = write_file(writer, cluster, new_mount, f"{folder}/file", data)
    mount = mount_by(access, cluster, new_mount, "--retry-time=hard")
    path = mount / f"{folder}/file"
    cluster.volume.corrupt(chunks[1], AT - CHUNK)
    try:
        for read in (read_page, read_on, lambda path: read_direct(path, AT, 1)):
            with raises_errno(errno.EIO):
                read(path)
        assert touch_mapping(path) == -signal.SIGBUS
        assert mount.log_lines(f"warning: needle {chunks[1].file_id} .*(CRC|checksum|short body)")
    finally:
        cluster.volume.corrupt(chunks[1], AT - CHUNK)
    check_file(path, data)


@both_versions
@pytest.mark.parametrize("access", ["direct", "filer-proxy"])
@pytest.mark.parametrize("size", [300 * KIB, TOO_LONG_TO_HOLD])
def test_damage_is_no_outage_in_a_needle_of_any_size(cluster, new_mount, folder, size, access):
    """Servers report it in other ways for a needle that they read at once, or in many parts."""
    (chunk,) = store(cluster.filer, f"{folder}/file", noise(size), size)
    mount = mount_by(access, cluster, new_mount, "--retry-time=hard")
    cluster.volume.corrupt(chunk, size // 2)
    try:
        with raises_errno(errno.EIO):
            read_direct(mount / f"{folder}/file", size // 2, 1)
    finally:
        cluster.volume.corrupt(chunk, size // 2)


@both_versions
@pytest.mark.parametrize("writer", ["a mount", "another client"])
def test_a_range_comes_from_the_replica_that_is_sound(replicated, new_mount, folder, writer):
    data = noise(4 * CHUNK)
    chunks = write_file(writer, replicated, new_mount, f"{folder}/file", data)
    # Each server has some bad needles, so the order in which they are tried does not matter.
    for number, chunk in enumerate(chunks):
        replicated.volume_servers[number % 2].corrupt(chunk, MIB)
    path = new_mount(replicated) / f"{folder}/file"
    for chunk in chunks:
        assert read_direct(path, chunk.offset + MIB, 100) == data[chunk.offset + MIB:][:100]


@both_versions
@pytest.mark.parametrize("access", ["direct", "filer-proxy"])
def test_a_mount_stores_the_documented_sums(cluster, new_mount, folder, access):
    data = noise(CHUNK + 3 * BLOCK + 5)
    chunks = write_file("a mount", cluster, new_mount, f"{folder}/file", data, access)
    for chunk in chunks:
        reply = request("HEAD", cluster.volume.address, f"/{chunk.file_id}")
        assert reply.headers["Vfs-Sums"] == block_sums(data[chunk.offset:][:chunk.size])
    assert_same(cluster.filer.get(f"{folder}/file"), data)


def test_a_range_of_our_own_needle_costs_one_fetch_of_its_blocks(proxied, proxy, new_mount, folder):
    data = noise(2 * CHUNK)
    chunks = write_file("a mount", proxied, new_mount, f"{folder}/file", data)
    assert read_direct(new_mount(proxied) / f"{folder}/file", AT, 10) == data[AT:][:10]
    assert [get.range for get in proxy.gets(chunks[1].file_id)] == [
        f"bytes={2 * MIB}-{2 * MIB + BLOCK - 1}"]


def test_a_needle_without_sums_is_fetched_whole_only_once(proxied, proxy, new_mount, folder):
    """The file is larger than the memory for reads, so its chunks don't stay there."""
    data = noise(12 * CHUNK)
    chunks = store(proxied.filer, f"{folder}/file", data, CHUNK)
    path = new_mount(proxied, *SMALL_BUDGET) / f"{folder}/file"

    def read_everywhere(place):
        for at in range(place, len(data), CHUNK):
            assert read_direct(path, at, 4096) == data[at:][:4096]

    for place in (MIB, 3 * MIB, 2 * MIB):
        read_everywhere(place)
    for chunk in chunks:
        assert [get.range for get in proxy.gets(chunk.file_id)].count(None) == 1
    assert proxy.gets(chunks[0].file_id)[-1].range == f"bytes={2 * MIB}-{2 * MIB + BLOCK - 1}"

    proxy.inject(chunks[0].file_id, Fault.FLIPPED_BYTE)
    with raises_errno(errno.EIO):
        read_direct(path, MIB // 2, 4096)


def test_readers_at_once_share_the_first_touch(proxied, proxy, new_mount, folder):
    data = noise(CHUNK)
    (chunk,) = store(proxied.filer, f"{folder}/file", data, CHUNK)
    path = new_mount(proxied) / f"{folder}/file"
    places = range(64 * KIB, CHUNK, 256 * KIB)
    with ThreadPoolExecutor(len(places)) as threads:
        found = list(threads.map(lambda at: read_direct(path, at, 100), places))
    assert found == [data[at:][:100] for at in places]
    assert [get.range for get in proxy.gets(chunk.file_id)].count(None) == 1


@pytest.mark.parametrize("with_sums", [False, True])
def test_a_chunk_that_is_too_long_to_hold_is_checked(cluster, new_mount, folder, with_sums):
    data = noise(TOO_LONG_TO_HOLD + 7)
    for name in ("sound", "rotten"):
        (chunk,) = store(cluster.filer, f"{folder}/{name}", data, len(data), sums=with_sums)
    mount = new_mount(cluster, *SMALL_BUDGET)
    check_file(mount / f"{folder}/sound", data)
    cluster.volume.corrupt(chunk, AT)
    try:
        for read in (read_page, lambda path: path.read_bytes()):
            with raises_errno(errno.EIO):
                read(mount / f"{folder}/rotten")
    finally:
        cluster.volume.corrupt(chunk, AT)


def test_a_chunk_that_another_client_has_shortened(cluster, new_mount, folder):
    """The stored sum of its last block covers bytes that the file no longer has."""
    data = noise(2 * MIB)
    chunk = replace(cluster.filer.upload(data, sums=True), size=len(data) - 100)
    cluster.filer.create(f"{folder}/file", [chunk])
    path = new_mount(cluster) / f"{folder}/file"
    assert read_direct(path, chunk.size - 50, 4096) == data[-150:-100]


def test_sums_that_have_rotted_do_not_condemn_the_data(cluster, new_mount, folder):
    data = noise(2 * MIB)
    (chunk,) = store(cluster.filer, f"{folder}/file", data, CHUNK, sums=True)
    with cluster.volume.dat_path(chunk.volume_id).open("r+b", buffering=0) as dat:
        dat.seek(cluster.volume.payload_offset(chunk) + len(data))
        fields = dat.read(KIB)
        dat.seek(fields.index(block_sums(data)[:30].encode()) + 20 - len(fields), os.SEEK_CUR)
        dat.write(b"AAAAAAAA")
    path = new_mount(cluster) / f"{folder}/file"
    for at in range(5 * BLOCK, 0, -BLOCK):
        assert read_direct(path, at, 100) == data[at:][:100]


def test_with_checks_off_a_read_fetches_exactly_its_range(proxied, proxy, new_mount, folder):
    data = noise(CHUNK)
    (chunk,) = store(proxied.filer, f"{folder}/file", data, CHUNK)
    path = new_mount(proxied, "--check-ranges=false") / f"{folder}/file"
    assert read_direct(path, MIB + 1, 10) == data[MIB + 1:][:10]
    assert [get.range for get in proxy.gets(chunk.file_id)] == [f"bytes={MIB + 1}-{MIB + 10}"]
