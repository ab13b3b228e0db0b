"""HTTP takes over when RDMA fails, and RDMA comes back by itself."""

import re

from harness import free_port, host_port, read_direct
from traffic import KIB, MIB, fallback_line, ok_line, store, store_with_sums

IN_USE = r"RDMA to \S+ is in use"
NOT_IN_USE = r"RDMA .*not in use"


def test_a_stale_key_after_a_vacuum(cluster, exporter, mount, folder, collection, watch):
    _, (garbage,) = store(cluster, f"{folder}/garbage", 300 * KIB, collection=collection)
    data, chunk = store_with_sums(cluster, f"{folder}/f", 4 * MIB, collection=collection)
    assert chunk.volume_id == garbage.volume_id
    size = 64 * KIB
    by_rdma = ok_line(chunk.file_id, size, cluster.volume.address)

    def read_at(offset):
        with watch(mount) as traffic:
            assert read_direct(mount / f"{folder}/f", offset, size) == data[offset:offset + size]
        return traffic

    # Where a region is a copy, it takes two requests to get a key to the whole needle.
    assert read_at(3 * MIB + 512 * KIB).reads == [by_rdma]
    assert read_at(3 * MIB).reads == [by_rdma]

    exporter_mark, mount_mark = exporter.log_mark(), mount.log_mark()
    cluster.delete_needle(garbage)
    cluster.vacuum(chunk.volume_id)
    exporter.wait_for_log(f"volume {chunk.volume_id} closed and its keys revoked", exporter_mark)

    stale = read_at(2 * MIB)
    assert stale.reads == [fallback_line(chunk.file_id, "remote access error")]
    assert stale.prepares == 0
    assert 0 < stale.packets.sent

    mount.wait_for_log(IN_USE, mount_mark)
    again = read_at(MIB)
    assert again.reads == [by_rdma]
    again.assert_moved(size)
    assert len(mount.log_lines(NOT_IN_USE, mount_mark)) == 1
    assert not mount.log_lines("RDMA device", mount_mark)


def test_the_exporter_is_killed_in_mid_read(cluster, start_exporter, new_mount, folder, watch):
    size = 48 * MIB
    data, chunks = store(cluster, f"{folder}/large", size, maxMB=2)
    small, small_chunks = store(cluster, f"{folder}/small", 256 * KIB)
    exporter = start_exporter()
    exporter.wait_for_rdma()

    with new_mount(via=exporter) as mount:
        with watch(mount) as traffic, (mount / f"{folder}/large").open("rb", buffering=0) as file:
            for offset in range(0, size, MIB):
                assert file.read(MIB) == data[offset:offset + MIB]
                if offset == 6 * MIB:
                    exporter.kill()
        assert ok_line(chunks[0].file_id, 2 * MIB, traffic.server) in traffic.reads
        assert any(f"{chunks[-1].file_id} failed" in line for line in traffic.reads)
        if not mount.log_lines("it is left out until"):  # or reads were made again
            assert len(traffic.reads) == len(chunks)
        assert {chunk.file_id for chunk in chunks} == {
            re.search(r"\d+,\w+", line)[0] for line in traffic.reads}
        assert 6 * MIB <= traffic.packets.received * traffic.fabric.mtu
        mount.wait_for_log(r"not in use \(no exporter\)")

        mark = mount.log_mark()
        exporter.start()
        mount.wait_for_log(IN_USE, mark)
        with watch(mount) as traffic:
            assert (mount / f"{folder}/small").read_bytes() == small
        traffic.assert_rdma(small_chunks)
        assert mount.stop() == 0


def test_a_frozen_exporter_delays_one_read(cluster, start_exporter, new_mount, folder, watch):
    files = [store(cluster, f"{folder}/{number}", 256 * KIB + number) for number in range(2)]
    exporter = start_exporter()
    exporter.wait_for_rdma()

    with new_mount("--rdma=require", "--rdma.read-timeout", "1s", via=exporter) as mount:
        exporter.freeze()
        for number, prepares in enumerate((1, 0)):
            data, chunks = files[number]
            with watch(mount) as traffic:
                assert (mount / f"{folder}/{number}").read_bytes() == data
            traffic.assert_http(chunks, "exporter timed out")
            assert traffic.prepares == prepares

        mark = mount.log_mark()
        exporter.thaw()
        mount.wait_for_log(IN_USE, mark)


def test_no_exporter(cluster, new_mount, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 4 * MIB, maxMB=1)
    nowhere = host_port(cluster.ip, free_port(cluster.ip))
    with new_mount(via=nowhere) as mount:
        with watch(mount) as traffic:
            assert (mount / f"{folder}/f").read_bytes() == data
        traffic.assert_http(chunks, "no exporter")
        assert traffic.prepares == 0

        mount.wait_for(lambda: len(mount.log_lines("rdma probe")) >= 3, "repeated probes")
        (line,) = mount.log_lines(NOT_IN_USE)
        assert "info: " in line and nowhere in line and "sw-rdma-volume" in line
        (question,) = mount.log_lines("rdma reflection")
        assert question.endswith(f"via {cluster.volume.grpc_address}: it offers no RDMA")


def test_an_exporter_with_rdma_disabled(cluster, start_exporter, new_mount, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 256 * KIB)
    with new_mount(via=start_exporter("--rdma.enabled=false")) as mount:
        with watch(mount) as traffic:
            assert (mount / f"{folder}/f").read_bytes() == data
        traffic.assert_http(chunks, "RDMA disabled")
        assert len(mount.log_lines(NOT_IN_USE)) == 1
