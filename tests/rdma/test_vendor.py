"""Volume servers that grant keys themselves, played by a stand-in with other field numbers."""

from dataclasses import replace

import pytest

from harness import Exporter, free_port, host_port, read_direct
from traffic import KIB, MIB, fallback_line, noise, ok_line, store, store_with_sums
from vendor_server import VendorServer

STATE = "RDMA to .* in use"


@pytest.fixture
def vendor(cluster, exporter):
    with VendorServer(cluster, exporter) as running:
        yield running


@pytest.fixture
def exporter_port(cluster):
    """Where the mount looks for an exporter. Nothing is there."""
    return free_port(cluster.ip)


@pytest.fixture
def mount(cluster, vendor, new_mount, exporter_port):
    with new_mount(filer=vendor.filer_address, via=host_port(cluster.ip, exporter_port)) as made:
        yield made
        assert made.stop() == 0


def test_whole_needles_go_by_rdma_and_each_is_checked(cluster, vendor, mount, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 3 * MIB, maxMB=2)
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data
    traffic.assert_rdma(chunks)
    assert set(vendor.calls) == {"ServerReflectionInfo", "PrepareRdmaRead"}

    text = b"compressible " * 9999
    gzipped = replace(cluster.filer.upload(text, compress=True), is_compressed=False)
    clipped = replace(cluster.filer.upload(noise(8 * KIB)), size=5000)
    swapped = cluster.filer.upload(noise(9 * KIB))
    vendor.grants[swapped.needle_id] = chunks[0]
    for chunk, expected, reason in ((gzipped, text, "gzip"),
                                    (clipped, noise(8 * KIB)[:5000], "clipped needle"),
                                    (swapped, noise(9 * KIB), "bad CRC")):
        cluster.filer.create(f"{folder}/{reason}", [chunk])
        with watch(mount) as traffic:
            assert (mount / f"{folder}/{reason}").read_bytes() == expected
        assert traffic.reads == [fallback_line(chunk.file_id, reason)]

    data, chunk = store_with_sums(cluster, f"{folder}/random", 2 * MIB)
    with watch(mount) as traffic:
        assert read_direct(mount / f"{folder}/random", MIB, 4 * KIB) == data[MIB:MIB + 4 * KIB]
    traffic.assert_http([chunk], "part of a needle")

    (line,) = mount.log_lines(STATE)
    assert "is in use" in line and f"keys from the volume server at {vendor.address}" in line


def test_other_bytes_mean_http_and_one_line(cluster, vendor, mount, folder, watch):
    first, (first_chunk,) = store(cluster, f"{folder}/first", 256 * KIB)
    second, second_chunks = store(cluster, f"{folder}/second", 257 * KIB)
    vendor.grants[first_chunk.needle_id] = second_chunks[0]

    with watch(mount) as traffic:
        assert (mount / f"{folder}/first").read_bytes() == first
    assert traffic.reads == [fallback_line(first_chunk.file_id, "wrong bytes")]
    traffic.assert_moved(len(first))

    calls = len(vendor.calls)
    mount.wait_for(lambda: len(mount.log_lines("rdma probe")) >= 3, "repeated probes")
    with watch(mount) as traffic:
        assert (mount / f"{folder}/second").read_bytes() == second
    traffic.assert_http(second_chunks, "wrong bytes")
    assert len(vendor.calls) == calls
    (line,) = mount.log_lines(STATE)
    assert "not in use (wrong bytes)" in line


def test_an_unrecognised_schema_means_http_until_an_exporter_comes(
        cluster, vendor, mount, exporter_port, exporter_flags, folder, watch):
    _, reply = vendor.description.message_type
    reply.field[0].type = reply.field[0].TYPE_BYTES
    data, chunks = store(cluster, f"{folder}/f", 256 * KIB)
    with watch(mount) as traffic:
        assert (mount / f"{folder}/f").read_bytes() == data
    traffic.assert_http(chunks, "unrecognised server")

    with Exporter(cluster.volume, *exporter_flags, grpc_port=exporter_port):
        mount.wait_for_log("is in use")
        data, (chunk,) = store(cluster, f"{folder}/later", 255 * KIB)
        assert (mount / f"{folder}/later").read_bytes() == data
        assert ok_line(chunk.file_id, len(data), cluster.volume.address) in mount.log()
        (line,) = mount.log_lines(r"not in use \(unrecognised server\)")
    assert "reply's field rkey is a TYPE_BYTES" in line
    # One call for each version of reflection.
    assert vendor.calls == ["ServerReflectionInfo"] * 2
