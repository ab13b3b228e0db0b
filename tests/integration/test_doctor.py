"""The doctor's checks that need no RDMA device. The others are in tests/rdma."""

import glob
import os
from pathlib import Path

import pytest

from harness import Ctl, Diagnosis, Exporter, free_port, rdma_devices, run_ctl, wait_until
from reading import noise
from users import needs_root
from versions import both_versions


def examine(cluster, *options, **how):
    return Diagnosis.unmounted("--filer", cluster.filer.grpc_address, "--rdma=off", *options, **how)


def test_a_sound_cluster_passes_before_anything_is_mounted(cluster, folder):
    cluster.filer.put(f"{folder}/sub/file", noise(5000))
    found = examine(cluster, "--root", folder)
    assert not found.failures
    read = found.the("ok", "read")
    assert f"{folder}/sub/file came by HTTP from {cluster.volume.address}" in read
    assert "asks for no token" in found.the("ok", "volume server")
    assert found.the("ok", "filer") and found.the("ok", "clock") and found.the("ok", "frontend")


@both_versions
@pytest.mark.parametrize("option, possible", [
    ("--replication=001", True), ("--replication=002", False), ("--replication=010", False),
    ("--replication=100", False), ("--disk-type=HDD", True), ("--disk-type=ssd", False)])
def test_a_placement_that_no_server_can_meet(replicated, new_mount, option, possible):
    failures = examine(replicated, "--root", "/nothing", option).failures
    assert [f"{option}, so writes will fail" in one for one in failures] == [True] * (not possible)
    if not possible:
        new_mount(replicated, option).wait_for_log(f"warning: .*{option}, so writes will fail")


def test_people_get_the_cure_below_the_failure(cluster):
    result = run_ctl("doctor", "--config=", "--rdma=off", "--filer", cluster.filer.address)
    assert result.returncode == 1
    failed, cure = result.stdout.partition("FAILED")[2].splitlines()[:2]
    assert "is an HTTP port" in failed
    assert cure.strip().startswith("cure: ") and f"--filer {cluster.filer.grpc_address}" in cure
    assert "Failures: 1." in result.stdout


@both_versions
def test_erasure_coded_volumes_are_counted(spread, collection):
    def finding():
        found = Diagnosis.unmounted("--filer", spread.filer.grpc_address, "--root", "/nothing")
        return [one for one in found.having("warning") if "erasure-coded" in one]

    assert not finding()
    spread.ec_encode(spread.filer.upload(noise(5000), collection=collection).volume_id, collection)
    [warning] = wait_until(finding, "the master to know the shards")
    assert warning.startswith("volumes: 1 erasure-coded") and "ec.decode -collection=" in warning


def test_a_missing_filer_option_is_named():
    result = run_ctl("doctor", "--config=")
    assert result.returncode == 1 and "add --filer HOST:18888" in result.stderr


def test_each_filer_of_a_list_is_tried(cluster):
    absent = f"127.0.0.1:{free_port()}"
    found = examine(cluster, "--filer", absent)
    assert absent in found.the("failure", "filer") and found.the("ok", "filer")
    assert "=> check that the filer is running" in found.the("failure", "filer")


@pytest.mark.skipif(bool(rdma_devices()), reason="this machine has an RDMA device")
def test_a_machine_without_a_device(cluster, mount):
    for found in (Diagnosis.unmounted("--filer", cluster.filer.grpc_address), Ctl(mount).doctor()):
        assert "rdma link add" in found.the("failure", "device")


def test_a_wrong_clock(cluster):
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    found = examine(cluster, prefix=["env", f"LD_PRELOAD={library}", "FAKETIME=-90",
                                     "FAKETIME_DONT_FAKE_MONOTONIC=1"])
    assert "behind the filer's" in found.the("failure", "clock")


def test_a_volume_server_that_is_cut_off(replicated):
    server = replicated.volume_servers[1]
    server.freeze()
    found = examine(replicated, "--root", "/nothing")
    assert f"curl http://{server.address}/healthz" in found.the("failure", "volume server")
    assert replicated.volume.address in found.the("ok", "volume server")


def test_a_volume_address_that_does_not_resolve(cluster):
    # A label that is too long fails without a question to any name server.
    found = examine(cluster, "--rdma.exporter", f"{'x' * 70}.invalid:8080=127.0.0.1:1")
    assert "add it to /etc/hosts" in found.the("failure", "volume server")


@needs_root
def test_a_container_without_fuse(cluster):
    found = examine(cluster, "--frontend=auto", prefix=[
        "unshare", "--mount", "sh", "-c",
        'mount -t tmpfs none /dev && touch /dev/null && exec "$@"', "sh"])
    assert "--device /dev/fuse" in found.the("failure", "frontend")


@needs_root
def test_a_mount_shows_its_traffic_and_a_low_read_ahead(cluster, folder, new_mount):
    cluster.filer.put(f"{folder}/file", noise(5000))
    mount = new_mount(cluster, "--root", folder, "--rdma=off")
    (mount / "file").read_bytes()
    device = mount.path.stat().st_dev
    setting = Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb")
    if not os.access(setting, os.W_OK):
        pytest.skip("sysfs is read-only here")
    assert not Ctl(mount).doctor().having("warning")
    setting.write_text("128")
    found = Ctl(mount).doctor()
    assert f"echo 1024 | sudo tee {setting}" in found.the("warning", "ceiling")
    traffic = " ".join(found.having("note"))
    assert "0% of the 4.883 KiB" in traffic and 'last for "RDMA disabled"' in traffic


def test_an_exporter_that_cannot_reach_its_volume_server(cluster):
    with Exporter(cluster.volume, "--volume.grpc.port", str(free_port()), "--rdma.enabled=false",
                  grpc_port=free_port()) as exporter:
        found = Ctl(exporter).doctor()
    assert "--volume.grpc.port" in found.the("failure", "volumes")
    assert "drop --rdma.enabled=false" in found.the("failure", "rdma")
