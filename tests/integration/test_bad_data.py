"""Lost or damaged data is fetched elsewhere, or is EIO and a log line: never other bytes."""

import errno
from dataclasses import asdict, replace

import pytest

from harness import read_direct, request
from harness.block_sums import BLOCK
from harness.proxy import Fault
from reading import (KIB, MIB, assert_same, check_file, check_read_fails, noise, prose,
                     raises_errno, store)

IMPATIENT = ("--retry-time", "300ms")
BROKEN_REPLIES = [Fault.CUT_BODY, Fault.SHORT_BODY, Fault.EMPTY_BODY, Fault.NOT_FOUND,
                  Fault.SERVER_ERROR, Fault.TOO_MANY_REQUESTS, Fault.HANG_UP, Fault.NOT_HTTP]
ENCODINGS = [{}, {"compress": True}, {"encrypt": True}]


def assert_logged(mount, chunk):
    assert mount.log_lines(f"(warning|error): .*{chunk.file_id}")


def by_name(value):
    return value.name if isinstance(value, Fault) else str(value)


def test_a_missing_needle_spoils_only_its_own_range(cluster, new_mount, folder, collection):
    data = noise(3 * MIB)
    chunks = store(cluster.filer, f"{folder}/file", data, MIB, collection=collection)
    cluster.delete_needle(chunks[1])
    cluster.vacuum(chunks[1].volume_id)
    mount = new_mount(cluster, *IMPATIENT)

    check_read_fails(mount / f"{folder}/file", data)
    assert_logged(mount, chunks[1])
    assert_same(read_direct(mount / f"{folder}/file", 0, MIB), data[:MIB])
    assert_same(read_direct(mount / f"{folder}/file", 2 * MIB, MIB), data[2 * MIB:])


@pytest.mark.parametrize("damage", [
    lambda chunk: replace(chunk, file_id=f"{chunk.file_id[:-8]}{chunk.cookie ^ 1:08x}"),
    lambda chunk: replace(chunk, file_id=f"999999,{chunk.file_id.split(',')[1]}"),
    lambda chunk: replace(chunk, cipher_key=bytes(32)),
    lambda chunk: replace(chunk, cipher_key=b"short"),
], ids=["wrong cookie", "unknown volume", "wrong key", "short key"])
def test_a_chunk_that_does_not_fit_its_needle(cluster, new_mount, folder, damage):
    chunk = damage(cluster.filer.upload(noise(5000)))
    cluster.filer.create(f"{folder}/file", [chunk])
    mount = new_mount(cluster, *IMPATIENT)
    check_read_fails(mount / f"{folder}/file", b"")
    assert_logged(mount, chunk)


def test_a_malformed_file_id_spoils_only_its_own_file(cluster, new_mount, folder):
    cluster.filer.create(f"{folder}/bad", [replace(cluster.filer.upload(b"x"), file_id="nonsense")])
    cluster.filer.put(f"{folder}/good", b"fine")
    mount = new_mount(cluster, *IMPATIENT)
    assert sorted(path.name for path in (mount / folder).iterdir()) == ["bad", "good"]
    with raises_errno(errno.EIO):
        (mount / f"{folder}/bad").read_bytes()
    assert mount.log_lines("(warning|error): .*nonsense")
    assert (mount / f"{folder}/good").read_bytes() == b"fine"


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_a_needle_shorter_than_its_chunk(cluster, new_mount, folder, encoding):
    data = prose(100 * KIB)
    chunk = replace(cluster.filer.upload(data, **encoding), size=200 * KIB)
    cluster.filer.create(f"{folder}/file", [chunk])
    mount = new_mount(cluster, *IMPATIENT)

    for offset in (100 * KIB - 1, 100 * KIB, 150 * KIB):
        with raises_errno(errno.EIO):
            read_direct(mount / f"{folder}/file", offset, 4096)
    check_read_fails(mount / f"{folder}/file", data)
    assert_logged(mount, chunk)


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
@pytest.mark.parametrize("chunk_size", [64 * KIB, 2 * MIB])
def test_a_needle_damaged_on_disk(cluster, new_mount, folder, chunk_size, encoding):
    data = noise(4 * chunk_size)
    chunks = store(cluster.filer, f"{folder}/file", data, chunk_size, **encoding)
    mount = new_mount(cluster, *IMPATIENT)
    cluster.volume.corrupt(chunks[2], 1000)
    try:
        check_read_fails(mount / f"{folder}/file", data)
        assert_logged(mount, chunks[2])
    finally:
        cluster.volume.corrupt(chunks[2], 1000)
    assert_same((mount / f"{folder}/file").read_bytes(), data, "the repaired file")


@pytest.mark.parametrize("damage", ["missing", "garbage", "lists itself"])
def test_a_bad_manifest(proxied, proxy, new_mount, folder, damage):
    filer = proxied.filer
    manifest = filer.upload_manifest([filer.upload(noise(5000))])
    filer.create(f"{folder}/file", [manifest])
    if damage == "missing":
        proxy.inject(manifest.file_id, Fault.NOT_FOUND)
    else:
        cycle = filer.rpc.schema.message("FileChunkManifest", chunks=[asdict(manifest)])
        request("PUT", proxy.server.address, f"/{manifest.file_id}",
                b"\xff" * 50 if damage == "garbage" else cycle.SerializeToString(),
                {"Content-Type": "application/octet-stream"})
    mount = new_mount(proxied, *IMPATIENT)

    assert (mount / f"{folder}/file").stat().st_size == 5000
    with raises_errno(errno.EIO):
        (mount / f"{folder}/file").read_bytes()
    assert mount.log_lines("(warning|error): .*manifest")


@pytest.mark.parametrize("fault", [*BROKEN_REPLIES, Fault.FLIPPED_BYTE], ids=by_name)
def test_a_lasting_fault_in_a_sequential_read(proxied, proxy, new_mount, folder, fault):
    data = noise(6 * MIB)
    chunks = store(proxied.filer, f"{folder}/file", data, 2 * MIB)
    mount = new_mount(proxied, *IMPATIENT)

    proxy.inject(chunks[2].file_id, fault)
    check_read_fails(mount / f"{folder}/file", data)
    assert_logged(mount, chunks[2])

    proxy.heal(chunks[2].file_id)
    assert_same((mount / f"{folder}/file").read_bytes(), data)


@pytest.mark.parametrize("fault", [*BROKEN_REPLIES, Fault.WRONG_RANGE, Fault.IGNORED_RANGE],
                         ids=by_name)
def test_a_lasting_fault_in_a_random_read(proxied, proxy, new_mount, folder, fault):
    (chunk,) = store(proxied.filer, f"{folder}/file", noise(4 * MIB), 4 * MIB)
    mount = new_mount(proxied, *IMPATIENT)
    proxy.inject(chunk.file_id, fault)
    with raises_errno(errno.EIO):
        read_direct(mount / f"{folder}/file", 3 * MIB, 8192)
    assert_logged(mount, chunk)


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_a_small_file_damaged_on_the_way(proxied, proxy, new_mount, folder, encoding):
    (chunk,) = store(proxied.filer, f"{folder}/file", prose(20_000), MIB, **encoding)
    mount = new_mount(proxied, *IMPATIENT)
    proxy.inject(chunk.file_id, Fault.FLIPPED_BYTE)
    check_read_fails(mount / f"{folder}/file", b"")
    assert_logged(mount, chunk)


@pytest.mark.parametrize("fault", [
    Fault.CUT_BODY, Fault.HANG_UP, Fault.SERVER_ERROR, Fault.TOO_MANY_REQUESTS], ids=by_name)
def test_a_passing_fault_goes_unnoticed(proxied, proxy, new_mount, folder, fault):
    data = noise(2 * MIB)
    (chunk,) = store(proxied.filer, f"{folder}/file", data, 2 * MIB, sums=True)
    proxy.inject(chunk.file_id, fault, times=1)
    assert read_direct(new_mount(proxied) / f"{folder}/file", MIB, 4096) == data[MIB:][:4096]
    part = f"bytes={MIB}-{MIB + BLOCK - 1}"
    # A server also hangs up on a range of a damaged needle, so all of it is asked for in between.
    assert [(get.fault, get.range) for get in proxy.gets(chunk.file_id)] == [
        (fault, part), *[(None, None)] * (fault is Fault.HANG_UP), (None, part)]


def test_replies_in_chunked_encoding(proxied, proxy, new_mount, folder):
    data = noise(4 * MIB)
    for chunk in store(proxied.filer, f"{folder}/file", data, 2 * MIB):
        proxy.inject(chunk.file_id, Fault.CHUNKED)
    check_file(new_mount(proxied, *IMPATIENT) / f"{folder}/file", data)


@pytest.mark.parametrize("chunk_size", [64 * KIB, 2 * MIB])
def test_damaged_replicas_are_passed_over(replicated, new_mount, folder, chunk_size):
    data = noise(6 * chunk_size)
    chunks = store(replicated.filer, f"{folder}/file", data, chunk_size)
    # Each server has some bad needles, so the order in which they are tried does not matter.
    for number, chunk in enumerate(chunks[2:]):
        replicated.volume_servers[number % 2].corrupt(chunk, 1000)
    assert_same((new_mount(replicated) / f"{folder}/file").read_bytes(), data)


def test_a_needle_that_one_replica_lacks(replicated, new_mount, folder, collection):
    data = noise(4 * MIB)
    chunks = store(replicated.filer, f"{folder}/file", data, MIB, collection=collection)
    for number, chunk in enumerate(chunks):
        request("DELETE", replicated.volume_servers[number % 2].address,
                f"/{chunk.file_id}?type=replicate")
    replicated.vacuum(chunks[0].volume_id)
    check_file(new_mount(replicated) / f"{folder}/file", data)
