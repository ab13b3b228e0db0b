"""Reads spread over queue pairs, devices and replicas, and keep within the exporter's memory."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from capabilities import grant, pinned_bytes, read
from fabric import IN_GUEST, second_fabric
from harness import Exporter, Rpc, read_direct, wait_until
from harness.block_sums import BLOCK
from traffic import KIB, MIB, fallback_line, observe, ok_line, store, store_with_sums

guest_only = pytest.mark.skipif(not IN_GUEST, reason="changes the network, so only in the guest")

ADMIN = Path(__file__).resolve().with_name("volume_admin.proto")

# So many that a fair draw never leaves one of two ways unused.
NEEDLES = 32
NEEDLE = 32 * KIB


class Patchwork:
    """A file of many small needles."""

    def __init__(self, cluster, path, **placement):
        self.path = path
        self.bodies = [os.urandom(NEEDLE) for _ in range(NEEDLES)]
        self.chunks = [cluster.filer.upload(body, number * NEEDLE, **placement)
                       for number, body in enumerate(self.bodies)]
        cluster.filer.create(path, self.chunks)

    def read(self, mount):
        """Every needle, whole and once."""
        assert read_direct(mount / self.path, 0, NEEDLES * NEEDLE) == b"".join(self.bodies)


@pytest.fixture(scope="module")
def patchwork(cluster):
    return Patchwork(cluster, "/patchwork")


def sequence_numbers(mount):
    """Of the next packet on each of the daemon's queue pairs."""
    threads = {int(task.name) for task in Path(f"/proc/{mount.pid}/task").iterdir()}
    listed = json.loads(subprocess.check_output(["rdma", "-j", "resource", "show", "qp"]))
    return {pair["lqpn"]: pair["sq-psn"] for pair in listed
            if pair.get("pid") in threads and pair["state"] == "RTS"}


def change_address(verb, address):
    subprocess.run(["ip", "address", verb, f"{address}/24", "dev", "rdma-b"], check=True)


def test_concurrent_reads_use_several_queue_pairs(cluster, exporter, new_mount, folder, watch):
    data, _ = store_with_sums(cluster, f"{folder}/f", 4 * MIB)
    size = 512 * KIB

    with (new_mount("--rdma=require", "--rdma.queue-pairs", "3") as mount,
          ThreadPoolExecutor(6) as readers, watch(mount) as traffic):
        def read_at(offset):
            assert read_direct(mount / f"{folder}/f", offset, size) == data[offset:offset + size]

        def read_together():
            list(readers.map(read_at, range(size, 7 * size, size)))
            return sequence_numbers(mount)

        assert len(sequence_numbers(mount)) == 1
        wait_until(lambda: len(read_together()) == 3, "three queue pairs")
        before = sequence_numbers(mount)
        wait_until(lambda: not before.items() & read_together().items(), "a READ on each")
        assert sequence_numbers(mount).keys() == before.keys()
    assert {line.split(":")[0] for line in traffic.reads} == {"rdma read OK"}


@guest_only
def test_two_devices_share_the_reads_and_one_may_fail(cluster, fabric, start_exporter, new_mount,
                                                      patchwork, folder, watch):
    store(cluster, f"{folder}/other", KIB)

    def read_and_count_devices(mount):
        read_direct(mount / f"{folder}/other", 0, KIB)  # Its control call hands the old keys back.
        with observe(mount, other, cluster.volume.address) as there, watch(mount) as here:
            patchwork.read(mount)
        assert sorted(here.reads) == sorted(ok_line(chunk.file_id, NEEDLE, here.server)
                                            for chunk in patchwork.chunks)
        moved = [one.packets.received * one.fabric.mtu for one in (here, there)]
        assert sum(moved) >= NEEDLES * NEEDLE
        return sum(size >= 2 * NEEDLE for size in moved)

    def read_until(mount, pattern, mark=None):
        mount.wait_for(lambda: patchwork.read(mount) or mount.log_lines(pattern, mark), pattern)

    with second_fabric() as other:
        exporter = start_exporter("--rdma.ip", f"{fabric.ip},{other.ip}")
        try:
            exporter.wait_for_rdma()
            with new_mount("--rdma=require", via=exporter) as mount:
                read_until(mount, rf"(connected to|also uses) .*\({other.device},")
                assert read_and_count_devices(mount) == 2

                mark = mount.log_mark()
                change_address("delete", other.ip)
                read_until(mount, f"goes without {other.ip}", mark)
                assert read_and_count_devices(mount) == 1

                change_address("add", other.ip)
                read_until(mount, f"also uses {other.ip}", mark)
                assert read_and_count_devices(mount) == 2
                assert not mount.log_lines("not in use")

            with new_mount("--rdma.devices", other.device, via=exporter) as mount:
                assert read_and_count_devices(mount) == 1
                read_until(mount, f"goes without .*{fabric.device} is not in --rdma.devices")
        finally:
            exporter.stop()


@guest_only
def test_each_device_on_the_servers_subnet_is_a_route(cluster, fabric, start_exporter, new_mount,
                                                      patchwork):
    """One machine can't reach itself through another device, so that route is only tried."""
    beside = "192.0.2.2"
    exporter = start_exporter()
    exporter.wait_for_rdma()
    with second_fabric():
        change_address("add", beside)
        with new_mount("--rdma=require", "--rdma.connect-timeout", "5s", via=exporter) as mount:
            assert mount.log_lines(rf"connected to .*:\d+ from {fabric.ip} \({fabric.device},")
            mount.wait_for(lambda: patchwork.read(mount) or mount.log_lines(f"from {beside}"),
                           "the other device to be tried")
            assert not mount.log_lines("HTTP fallback")


def test_replicas_share_the_reads_and_cover_for_each_other(cluster, exporter, exporter_flags,
                                                           new_mount, folder, collection, watch):
    def servers_of_a_read():
        with watch(mount) as traffic:
            file.read(mount)
        assert sorted(line.split(" via ")[0] for line in traffic.reads) == sorted(
            ok_line(chunk.file_id, NEEDLE, "").split(" via ")[0] for chunk in file.chunks)
        traffic.assert_moved(NEEDLES * NEEDLE)
        return {line.split(" via ")[1] for line in traffic.reads}

    # Its one slot goes to this test's volume, so the master puts nothing else there.
    with (cluster.new_volume_server("-max=1") as second,
          Exporter(second, *exporter_flags) as second_exporter):
        file = Patchwork(cluster, f"{folder}/f", collection=collection, replication="001")
        second_exporter.wait_for_rdma()
        with new_mount() as mount:
            assert servers_of_a_read() == {cluster.volume.address, second.address}
            second_exporter.kill()
            mount.wait_for(lambda: file.read(mount) or mount.log_lines(r"not in use \(no exporter"),
                           "the loss to be noticed")
            assert servers_of_a_read() == {cluster.volume.address}
        second.kill()
    wait_until(lambda: second.address not in cluster.registered_servers(), "the master to notice")


def test_a_mount_gets_a_fresh_key_to_a_vacuumed_volume(cluster, start_exporter, new_mount, folder,
                                                       collection, watch):
    garbage = cluster.filer.upload(bytes(100 * KIB), collection=collection)
    data, chunk = store_with_sums(cluster, f"{folder}/f", 4 * MIB, collection=collection)
    exporter = start_exporter("--rdma.scope=volume")
    exporter.wait_for_rdma()
    by_rdma = [ok_line(chunk.file_id, BLOCK, cluster.volume.address)]

    def read_at(offset):
        with watch(mount) as traffic:
            assert read_direct(mount / f"{folder}/f", offset, 4 * KIB) == data[offset:][:4 * KIB]
        return traffic.reads

    with (new_mount("--rdma=require", via=exporter) as mount,
          Rpc(cluster.volume.grpc_address, ADMIN) as admin):
        assert read_at(3 * MIB) == by_rdma
        exporter.wait_for_log(f"volume {chunk.volume_id} registered whole")

        exporter_mark, mount_mark = exporter.log_mark(), mount.log_mark()
        cluster.delete_needle(garbage)
        admin.stream("VacuumVolumeCompact", volume_id=chunk.volume_id)
        admin.call("VacuumVolumeCommit", volume_id=chunk.volume_id)
        exporter.wait_for_log("closed and its keys revoked", exporter_mark)
        assert read_at(2 * MIB) == [fallback_line(chunk.file_id, "remote access error")]

        mount.wait_for_log("is in use", mount_mark)
        assert read_at(MIB) == by_rdma
        exporter.wait_for_log(f"volume {chunk.volume_id} registered whole", exporter_mark)


def test_a_stream_keeps_to_its_share_beside_another_client(cluster, start_exporter, new_mount,
                                                           folder, watch):
    budget = 6 * MIB
    data, chunks = store(cluster, f"{folder}/f", 24 * MIB, maxMB=1)
    exporter = start_exporter("--rdma.pin-budget", str(budget))
    exporter.wait_for_rdma()
    idle = pinned_bytes(exporter)

    with exporter.connect() as neighbour, new_mount("--rdma=require", via=exporter) as mount:
        held = grant(neighbour, chunks[-1], client_id=7)
        with watch(mount) as traffic, (mount / f"{folder}/f").open("rb", buffering=0) as file:
            for offset in range(0, len(data), MIB):
                assert file.read(MIB) == data[offset:offset + MIB]
                assert MIB <= pinned_bytes(exporter) - idle <= budget
        traffic.assert_rdma(chunks)
        assert read(held) == data[-MIB:]
