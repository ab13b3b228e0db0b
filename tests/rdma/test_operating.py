"""What operators see and do while reads really go by RDMA."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from capabilities import grant, is_denied, read
from fabric import IN_GUEST, Cable
from harness import Ctl, Diagnosis, Exporter, Process, free_port, read_direct, request, wait_until
from harness.block_sums import BLOCK
from harness.bus import Bus
from harness.sinks import records_in
from traffic import KIB, MIB, Sample, meanwhile, store

in_guest = pytest.mark.skipif(not IN_GUEST, reason="changes the network, so only in the guest")


@pytest.fixture
def sample(cluster, folder, collection):
    return Sample(cluster, f"{folder}/sample", 900 * KIB, collection=collection)


@pytest.fixture
def examine(cluster, folder, sample):
    def run(exporter_address, timeout="60s"):
        return Diagnosis.unmounted(
            "--filer", cluster.filer.grpc_address, "--root", folder, "--memory-budget", "64M",
            "--rdma.exporter", f"{cluster.volume.address}={exporter_address}",
            "--rdma.connect-timeout", timeout, "--rdma.read-timeout", timeout)

    return run


def test_both_ends_count_the_same_bytes_and_are_found_healthy(cluster, fabric, folder, new_mount,
                                                              start_exporter, tmp_path):
    data, chunks = store(cluster, f"{folder}/data", 5 * MIB)
    cluster.filer.create(f"{folder}/zipped", [cluster.filer.upload(b"z" * 5000, compress=True)])
    exporter = start_exporter()
    exporter.wait_for_rdma()
    with new_mount("--root", folder, "--access-log", tmp_path / "log", via=exporter) as mount:
        assert (mount / "data").read_bytes() == data
        (mount / "zipped").read_bytes()
        assert [(one["rdma_bytes"], one["http_bytes"]) for one in records_in(tmp_path / "log", 2)
                ] == [(5 * MIB, 0), (0, 5000)]
        status = Ctl(mount).json("status")
        assert status["paths"][cluster.volume.address]["rdma"] and status["pinned_bytes"] > MIB
        totals = status["totals"]
        by_rdma = totals["servers"][cluster.volume.address]["rdma"]
        assert by_rdma["read"]["bytes_transferred"] == 5 * MIB
        assert totals["fallbacks"] == {"gzip": {"reads": 1, "bytes": 5000}}
        assert totals["waits"]["prepare"]["time_ns"] and totals["waits"]["rdma_read"]["time_ns"]
        theirs = Ctl(exporter).json("status")
        assert theirs["clients"][cluster.ip]["bytes_transferred"] == 5 * MIB
        assert theirs["totals"]["registrations"]["operations"] == len(chunks)

        tree = Ctl(mount).json("explain", "-r", mount.path)
        assert (tree["eligible_bytes"], tree["ineligible_bytes"]) == (5 * MIB, {"gzip": 5000})
        for daemon in (exporter, mount):
            found = Ctl(daemon).doctor()
            assert not found.failures
            assert f"READs of 1 B, {fabric.mtu + 1} B, 8 MiB match" in found.the("ok", "route")
        assert "came by RDMA, and match" in found.the("ok", "READ")


def test_an_exporter_traces_its_grants_and_lists_their_leases(sample, start_exporter, tmp_path):
    exporter, chunk = start_exporter(), sample.chunk
    exporter.wait_for_rdma()
    target = f"{chunk.volume_id},{chunk.needle_id:x}"
    with exporter.connect() as client, \
            Process(Ctl(exporter).command("trace"), tmp_path / "trace.log") as trace:
        trace.wait_for_log("tracing")
        key = grant(client, chunk, client_id=1)
        trace.wait_for_log(f"grant .*900 KiB +{target} ")
        (session,) = Ctl(exporter).json("sessions")["sessions"]
        assert (session["target"], session["state"]) == (target, "prepared")
        client.call("ReleaseRdmaLeases", client_id=1, lease_ids=[key.lease_id])
        assert Ctl(exporter).json("sessions")["sessions"] == []


def test_evictions_are_counted(cluster, folder, new_mount, start_exporter):
    data, _ = store(cluster, f"{folder}/data", 16 * MIB)
    exporter = start_exporter("--rdma.pin-budget", "10M")
    exporter.wait_for_rdma()
    with new_mount("--root", folder, via=exporter) as mount:
        assert (mount / "data").read_bytes() == data
    assert Ctl(exporter).json("status")["totals"]["evictions"] > 0


def test_a_drain_moves_readers_to_http_and_a_resume_brings_them_back(cluster, sample, new_mount,
                                                                     start_exporter):
    exporter = start_exporter("--rdma.lease", "4s")
    exporter.wait_for_rdma()
    with new_mount(via=exporter) as mount, meanwhile(lambda: sample.read(mount), pause=0.05):
        def path():
            return Ctl(mount).json("status")["paths"][cluster.volume.address]

        for drained in (exporter, mount):
            sample.wait_for_rdma(mount)
            Ctl(drained).text("drain")
            assert Ctl(exporter).json("sessions")["sessions"] == []
            assert Ctl(exporter).json("status")["listener_count"] == 1
            mark = mount.log_mark()
            sample.read(mount)
            assert not mount.log_lines("rdma read OK", mark)
            assert not path()["rdma"] and "grace period" in path()["why"]
            Ctl(drained).text("resume")
        sample.wait_for_rdma(mount)
        assert path()["rdma"]
    changes = [" is in use" in line for line in mount.log_lines(r"RDMA to \S+ is")]
    assert changes == [True, False, True]


@pytest.mark.skipif(os.geteuid() != 0, reason="the bus's policy admits only root")
def test_removing_or_updating_an_export_kills_its_keys(cluster, sample, exporter_flags, tmp_path):
    volume = "u", sample.chunk.volume_id
    with (Bus(tmp_path) as bus,
          Exporter(cluster.volume, *exporter_flags, grpc_port=free_port(cluster.ip),
                   env=bus.environment) as exporter, exporter.connect() as client):
        exporter.wait_for_rdma()
        for method in ("UpdateExport", "RemoveExport"):
            key = grant(client, sample.chunk)
            assert read(key) == sample.data
            assert bus.call(exporter, f"ExportMgr.{method}", *volume)[0]
            assert is_denied(key)
        assert bus.call(exporter, "ExportMgr.AddExport", *volume)[0]
        assert read(grant(client, sample.chunk)) == sample.data


def test_the_doctor_misses_an_exporter(cluster, examine):
    found = examine(f"{cluster.ip}:{free_port(cluster.ip)}")
    assert "=> run sw-rdma-volume beside the volume server" in found.the("failure", "exporter")
    assert "no exporter" in found.the("failure", "READ")


@in_guest
def test_the_doctor_finds_volume_files_that_the_exporter_cannot_read(cluster, sample, examine,
                                                                     start_exporter):
    exporter = start_exporter(prefix=["setpriv", "--bounding-set=-all,+ipc_lock"])
    exporter.wait_for_rdma()
    dat = cluster.volume.dat_path(sample.chunk.volume_id)
    dat.chmod(0)
    try:
        here, there = examine(exporter.grpc_address), Ctl(exporter).doctor()
    finally:
        dat.chmod(0o644)
    assert here.the("failure", "volume files") and "not registered" in here.the("failure", "READ")
    assert f"cannot read {dat}" in there.the("failure", "volumes")


@in_guest
class TestOverACable:
    @pytest.fixture(scope="class")
    def cable(self):
        with Cable() as made:
            yield made

    @pytest.fixture
    def far(self, cable, start_exporter):
        exporter = start_exporter("--rdma.ip", cable.FAR)
        exporter.wait_for_rdma()
        return exporter

    def test_a_stalled_read_is_listed_and_then_vanishes(self, cable, far, cluster, folder, sample,
                                                        new_mount, tmp_path):
        unread = Sample(cluster, f"{folder}/unread", 4 * MIB)
        (tmp_path / "token").write_text("sesame")
        port = free_port()

        def sessions():
            return json.loads(request("GET", f"127.0.0.1:{port}", "/rc-sessions", headers={
                "Authorization": "Bearer sesame"}).body)["sessions"]

        with new_mount("--admin-port", str(port), "--admin-token-file", tmp_path / "token",
                       "--rdma.read-timeout", "5s", "--rdma.connect-timeout", "5s",
                       via=far) as mount:
            sample.wait_for_rdma(mount)
            with ThreadPoolExecutor() as threads, cable.dropping():
                reading = threads.submit(read_direct, mount / unread.path, 3 * MIB, 4 * KIB)
                (stalled,) = wait_until(lambda: [
                    one for one in sessions()
                    if one["age_ms"] > 500 and one["state"] == "transferring"], "the READ", 30)
                assert reading.result() == unread.data[3 * MIB:][:4 * KIB]
            wait_until(lambda: not sessions(), "its end")
        assert stalled["target"] == f"{unread.chunk.volume_id},{unread.chunk.needle_id:x}"
        assert (stalled["op"], stalled["reap_pending"]) == ("READ", False)
        assert stalled["staging_bytes"] == BLOCK and stalled["session_id"]

    def test_the_doctor_suspects_a_filter(self, cable, far, examine):
        with cable.dropping():
            assert "UDP port 4791" in examine(far.grpc_address, "3s").the("failure", "route")

    def test_the_doctor_finds_a_switch_with_a_small_mtu(self, far, examine):
        subprocess.run("ip link set near-port mtu 1500".split(), check=True)
        try:
            found = examine(far.grpc_address, "3s").the("failure", "route")
        finally:
            subprocess.run("ip link set near-port mtu 9000".split(), check=True)
        assert "a READ of 4097 B failed" in found and "MTU 4096 here and 4096 there" in found

    def test_the_doctor_finds_an_allow_list_without_the_fabric(self, cable, cluster, examine,
                                                               start_exporter):
        exporter = start_exporter("--rdma.ip", cable.FAR, "--allow", cluster.ip)
        exporter.wait_for_rdma()
        found = examine(exporter.grpc_address, "10s").the("failure", "route")
        assert f"{cable.NEAR} is not in the exporter's --allow" in found

    def test_the_doctor_finds_a_route_that_leaves_by_a_plain_card(self, cable, far, examine):
        subprocess.run("rdma link delete rxe-near".split(), check=True)
        try:
            found = examine(far.grpc_address, "3s").the("failure", "route")
        finally:
            subprocess.run("rdma link add rxe-near type rxe netdev near".split(), check=True)
        assert f"the route leaves from {cable.NEAR}, which is on no RDMA device" in found
