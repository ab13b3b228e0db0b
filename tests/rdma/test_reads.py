"""Which reads go by RDMA, and that every read gets the right bytes."""

import errno
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from harness import read_direct
from harness.block_sums import BLOCK
from traffic import KIB, MIB, fallback_line, noise, ok_line, store, store_with_sums

# Compresses to about half, so that it would still move the counters if it went by RDMA.
TEXT = noise(256 * KIB).hex().encode()


def test_an_eligible_needle(cluster, mount, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 256 * KIB)
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data
    traffic.assert_rdma(chunks)


def test_a_stream_goes_by_rdma_with_few_control_calls(cluster, mount, folder, watch):
    size = 96 * MIB
    data, chunks = store(cluster, f"{folder}/f", size, maxMB=2)
    assert len(chunks) == 48
    with watch(mount) as traffic, (mount / f"{folder}/f").open("rb", buffering=0) as file:
        for offset in range(0, size, MIB):
            assert file.read(MIB) == data[offset:offset + MIB]
    traffic.assert_rdma(chunks)
    assert 0 < traffic.prepares <= 128 * size / (1024 * MIB)


def test_random_reads_fetch_their_blocks_under_one_capability(cluster, exporter, mount, folder,
                                                              watch):
    data, chunk = store_with_sums(cluster, f"{folder}/f", 4 * MIB - 5)
    ranges = [(3 * MIB + 1, 4 * KIB), (MIB + 7, 1), (chunk.size - 100, 100), (2 * MIB, 40 * KIB)]
    blocks = [BLOCK, BLOCK, BLOCK - 5, 3 * BLOCK]
    with watch(mount) as traffic:
        for offset, length in ranges:
            got = read_direct(mount / f"{folder}/f", offset, length)
            assert got == data[offset:offset + length]
    assert traffic.reads == [ok_line(chunk.file_id, length, traffic.server) for length in blocks]
    # Where a region is a copy, only the second request is widened to a needle this large.
    assert traffic.prepares == (2 if exporter.log_lines("private copies") else 1)
    traffic.assert_moved(sum(blocks))


def test_many_readers_at_once(cluster, mount, folder, watch):
    data, _ = store(cluster, f"{folder}/f", 8 * MIB, maxMB=1)

    def read_some(seed):
        chooser = random.Random(seed)
        for _ in range(20):
            offset, length = chooser.randrange(len(data)), chooser.randint(1, 32 * KIB)
            got = read_direct(mount / f"{folder}/f", offset, length)
            assert got == data[offset:offset + length]

    with watch(mount) as traffic, ThreadPoolExecutor(8) as readers:
        list(readers.map(read_some, range(8)))
    assert traffic.reads
    assert [line for line in traffic.reads if not line.startswith("rdma read OK")] == []


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "unmarked"])
def test_gzip(cluster, mount, folder, watch, marked):
    chunk = replace(cluster.filer.upload(TEXT, compress=True), is_compressed=marked)
    cluster.filer.create(f"{folder}/f", [chunk])
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == TEXT
    traffic.assert_http([chunk], "gzip")


def test_an_encrypted_chunk(cluster, mount, folder, watch):
    chunk = cluster.filer.upload(TEXT, encrypt=True)
    cluster.filer.create(f"{folder}/f", [chunk])
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == TEXT
    traffic.assert_http([chunk], "encrypted")


def test_a_manifest_goes_by_http_and_its_members_by_rdma(cluster, mount, folder, watch):
    data = noise(512 * KIB)
    members = [cluster.filer.upload(data[at:at + 256 * KIB], at) for at in (0, 256 * KIB)]
    manifest = cluster.filer.upload_manifest(members)
    cluster.filer.create(f"{folder}/f", [manifest])
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data
    assert traffic.reads.pop(0) == fallback_line(manifest.file_id, "manifest")
    traffic.assert_rdma(members)


def test_a_chunk_that_is_shorter_than_its_needle(cluster, mount, folder, watch):
    data = noise(256 * KIB)
    chunk = replace(cluster.filer.upload(data), size=200 * KIB)
    cluster.filer.create(f"{folder}/f", [chunk])
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data[:chunk.size]
    traffic.assert_http([chunk], "clipped needle")


def test_an_erasure_coded_volume(cluster, mount, folder, collection, watch):
    data, chunks = store(cluster, f"{folder}/f", 256 * KIB, collection=collection)
    cluster.ec_encode(chunks[0].volume_id, collection)
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data
    traffic.assert_http(chunks, "volume not registered")


def test_a_wrong_cookie_opens_nothing(cluster, mount, folder, watch):
    real = cluster.filer.upload(noise(256 * KIB))
    chunk = replace(real, file_id=f"{real.file_id[:-8]}{real.cookie ^ 1:08x}")
    cluster.filer.create(f"{folder}/f", [chunk])
    with watch(mount) as traffic, pytest.raises(OSError) as failure:
        (mount / f"{folder}/f").read_bytes()
    assert failure.value.errno == errno.EIO
    traffic.assert_http([chunk], "needle not found")


def test_a_damaged_needle_is_never_served(cluster, mount, folder, watch):
    _, (chunk,) = store(cluster, f"{folder}/f", 2 * MIB)
    cluster.volume.corrupt(chunk, MIB)
    with watch(mount) as traffic, pytest.raises(OSError) as failure:
        read_direct(mount / f"{folder}/f", 0, 4 * KIB)
    assert failure.value.errno == errno.EIO
    assert set(traffic.reads) == {fallback_line(chunk.file_id, "bad CRC")}


@pytest.mark.parametrize("sums", [True, False], ids=["with sums", "without sums"])
def test_a_damaged_range_is_never_served(cluster, mount, folder, watch, sums):
    chunk = cluster.filer.upload(noise(2 * MIB), sums=sums)
    cluster.filer.create(f"{folder}/f", [chunk])
    cluster.volume.corrupt(chunk, MIB)
    with watch(mount) as traffic, pytest.raises(OSError) as failure:
        read_direct(mount / f"{folder}/f", MIB, 4 * KIB)
    assert failure.value.errno == errno.EIO
    assert fallback_line(chunk.file_id, "bad CRC") in traffic.reads
