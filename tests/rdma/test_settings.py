"""The options that choose whether, where and how RDMA is used."""

import os

import pytest

from fabric import IN_GUEST, second_fabric
from harness import Exporter, free_port, host_port, is_mounted
from harness.service_manager import NotifySocket
from traffic import KIB, MIB, observe, store

guest_only = pytest.mark.skipif(not IN_GUEST, reason="changes the network, so only in the guest")


@pytest.fixture(scope="module")
def sample(cluster):
    return store(cluster, "/settings-sample", 256 * KIB)


@pytest.fixture(scope="module")
def other_fabric():
    with second_fabric() as made:
        yield made


def read_sample(mount, sample, watch):
    with watch(mount) as traffic:
        assert (mount / "/settings-sample").read_bytes() == sample[0]
    return traffic


def test_off(exporter, new_mount, sample, watch):
    with new_mount("--rdma=off") as mount:
        read_sample(mount, sample, watch).assert_http(sample[1], "RDMA disabled")
        assert len(mount.log_lines("not in use")) == 1


def test_require_connects_before_it_mounts_and_ignores_proxies(cluster, exporter, new_mount, sample,
                                                               watch):
    dead_proxy = f"http://{host_port(cluster.ip, free_port(cluster.ip))}"
    proxies = {name: dead_proxy for name in ("grpc_proxy", "http_proxy", "https_proxy")}
    with new_mount("--rdma=require", env={**proxies, "no_proxy": ""}) as mount:
        assert mount.log_lines(f"RDMA to {cluster.volume.address} is in use")
        read_sample(mount, sample, watch).assert_rdma(sample[1])


def test_require_does_not_mount_without_rdma(cluster, new_mount):
    mount = new_mount("--rdma=require", "--rdma.devices", "absent0", "--log-level", "info")
    mount.spawn()
    assert mount.wait() != 0
    assert not is_mounted(mount.path)
    (line,) = mount.log().splitlines()
    assert "is not in --rdma.devices" in line


def test_require_does_not_mount_without_an_exporter(cluster, new_mount):
    nowhere = host_port(cluster.ip, free_port(cluster.ip))
    mount = new_mount("--rdma=require", via=nowhere)
    mount.spawn()
    assert mount.wait() != 0
    assert not is_mounted(mount.path)
    assert f"nothing answers at {nowhere}" in mount.log().splitlines()[-1]


def memlock(size):
    unprivileged = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    return ["prlimit", f"--memlock={size}", *unprivileged]


def test_low_memlock_shrinks_the_pool(cluster, exporter, new_mount, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 32 * MIB, maxMB=4)
    with new_mount(prefix=memlock(32 * MIB)) as mount:
        with watch(mount) as traffic:
            assert (mount / f"{folder}/f").read_bytes() == data
        traffic.assert_rdma(chunks)
        (line,) = mount.log_lines("warning")
        assert "memlock shrinks the read pool" in line and "to 28" in line and "ulimit -l" in line


def test_the_usual_memlock_leaves_part_of_the_pool_to_http(cluster, exporter, new_mount, sample,
                                                           folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 8 * MIB, maxMB=8)
    with new_mount(prefix=memlock(8 * MIB)) as mount:
        assert mount.log_lines("warning: memlock lets RDMA fill only 7")
        read_sample(mount, sample, watch).assert_rdma(sample[1])
        with watch(mount) as traffic:
            assert (mount / f"{folder}/f").read_bytes() == data
        traffic.assert_http(chunks, "beyond memlock")


def test_next_to_no_memlock_leaves_http(exporter, new_mount, sample, watch):
    with new_mount(prefix=memlock(64 * KIB)) as mount:
        traffic = read_sample(mount, sample, watch)
        traffic.assert_http(sample[1], "no RDMA device")
        (line,) = mount.log_lines("not in use")
        assert "memlock is only 64" in line and "ulimit -l" in line


def test_each_end_sends_with_its_own_tos(start_exporter, new_mount, sample, watch):
    exporter = start_exporter("--rdma.tos", "104")
    exporter.wait_for_rdma()
    with new_mount("--rdma.tos", "96", via=exporter) as mount:
        read_sample(mount, sample, watch).assert_rdma(sample[1])
        assert mount.log_lines(r"is in use: .*, ToS 96,")
        assert exporter.log_lines(r"RDMA connection from .*, ToS 104,")


@guest_only
def test_rdma_on_a_network_of_its_own(cluster, fabric, other_fabric, start_exporter, new_mount,
                                      sample, watch):
    exporter = start_exporter("--rdma.ip", other_fabric.ip, "--rdma.devices", other_fabric.device)
    exporter.wait_for_rdma()
    assert other_fabric.mtu != fabric.mtu

    with new_mount(via=exporter) as mount:
        with observe(mount, other_fabric, cluster.volume.address) as there:
            here = read_sample(mount, sample, watch)
        there.assert_rdma(sample[1])
        here.assert_moved(0)
        assert mount.log_lines(rf"\({other_fabric.device}, MTU {other_fabric.mtu},")

    with new_mount("--rdma.devices", fabric.device, via=exporter) as mount:
        with observe(mount, other_fabric, cluster.volume.address) as there:
            read_sample(mount, sample, watch)
        there.assert_http(sample[1], "can't connect")
        assert mount.log_lines(f"not in use .*{other_fabric.device} is not in --rdma.devices")


@guest_only
def test_an_exporter_keeps_off_other_devices(fabric, other_fabric, start_exporter):
    exporter = start_exporter("--rdma.devices", other_fabric.device)
    exporter.wait_for_log(f"not bound: .*{fabric.device} is not in --rdma.devices")


def test_an_exporter_explains_an_address_that_is_on_no_device(start_exporter):
    exporter = start_exporter("--rdma.ip", "127.0.0.1")
    exporter.wait_for_log("not bound: 127.0.0.1 is on no RDMA device; set --rdma.ip")


@guest_only
def test_an_exporter_takes_whichever_address_of_a_name_is_on_a_device(fabric, start_exporter,
                                                                      tmp_path):
    (tmp_path / "hosts").write_text(f"127.0.0.1 both.test\n{fabric.ip} both.test\n")
    (tmp_path / "host.conf").write_text("multi on\n")
    script = f'mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
    exporter = start_exporter("--rdma.ip", "both.test", prefix=(
        "unshare", "-m", "env", f"RESOLV_HOST_CONF={tmp_path}/host.conf", "sh", "-c", script, "sh"))
    exporter.wait_for_rdma()
    with exporter.connect() as client:
        assert client.call("GetRdmaEndpoint").rdma_ip == fabric.ip


def test_an_exporter_tells_systemd_whether_its_listener_is_up(cluster, fabric, exporter_flags):
    with NotifySocket() as manager, Exporter(cluster.volume, *exporter_flags, env=manager.env,
                                             grpc_port=free_port(cluster.ip)):
        assert manager.receive()["READY"] == "1"
        assert manager.receive()["STATUS"].startswith(f"serving RDMA on {fabric.ip}:")
