"""Both daemons on a real bus, through busctl."""

import os
import time

import pytest

from harness import Exporter, free_port, is_mounted
from harness.bus import Bus
from harness.network import has_ipv6
from harness.rpc import Rpc

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the bus's policy admits only root")

OK = [True, "OK"]
ADMIN = "/org/seaweedfs/rdma/admin"


@pytest.fixture
def bus(tmp_path):
    with Bus(tmp_path) as running:
        yield running


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").touch()
    return tmp_path / "config"


@pytest.fixture
def daemon(bus, place, config):
    return place.mount("--config", config, env=bus.environment)


@pytest.fixture
def new_exporter(bus, cluster, config):
    return lambda *flags: Exporter(cluster.volume, "--config", config, "--rdma.devices", "none",
                                   *flags, grpc_port=free_port(), env=bus.environment)


@pytest.fixture
def exporter(new_exporter):
    with new_exporter() as running:
        yield running


def ask_for(client, chunk):
    return client.call("PrepareRdmaRead", volume_id=chunk.volume_id, needle_id=chunk.needle_id,
                       cookie=chunk.cookie, length=7).reason


def test_several_instances_are_introspectable(bus, daemon, place, exporter, new_exporter):
    with new_exporter() as twin:
        daemons = daemon, place.mount(env=bus.environment), exporter, twin
        assert len({bus.name_of(one) for one in daemons}) == 4
        for one in daemons:
            assert bus.call(one, "admin.grace", "u", 0) == OK
    tree = bus.busctl("tree", "--list", bus.name_of(exporter)).stdout.split()
    assert tree[-3:] == [f"/org/seaweedfs/rdma/{name}"
                         for name in ("ClientMgr", "ExportMgr", "admin")]
    for path in tree[-3:]:
        described = bus.busctl("introspect", "--xml-interface", bus.name_of(exporter), path).stdout
        assert described.count('name="status"') == described.count('name="error"') > 3


def test_only_root_may_call(bus, daemon, exporter):
    for one in (daemon, exporter):
        result = bus.busctl("call", bus.name_of(one), ADMIN, "org.seaweedfs.rdma.admin", "shutdown",
                            prefix=["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
        assert result.returncode != 0 and "Access denied" in result.stderr
        assert bus.call(one, "admin.reload") == OK


def test_statistics_follow_the_status_and_a_timestamp(bus, daemon):
    (daemon / "file").write_bytes(b"12345")
    before = time.time_ns()
    *status, timestamp, read, written = bus.call(daemon, "admin.GetIOStats")
    assert status == OK and before <= timestamp <= time.time_ns()
    assert read == [0] * 7
    assert written[:4] == [5, 5, 1, 0] and written[4] > 0 and 0 < written[6] <= timestamp


def test_reload_log_levels_and_shutdown(bus, daemon, exporter, config):
    for one in (daemon, exporter):
        place = bus.name_of(one), ADMIN, "org.seaweedfs.rdma.log"
        assert bus.busctl("set-property", *place, "rdma", "s", "DEBUG").returncode == 0
        assert "not a log level" in bus.busctl("set-property", *place, "rdma", "s", "loud").stderr
        config.write_text("LOG_LEVEL=error\nRDMA_TOS=many\n")
        status, error = bus.call(one, "admin.reload")
        assert not status and "config:2: RDMA_TOS" in error
        assert bus.busctl("get-property", *place, "rdma", "main").stdout == 's "debug"\ns "info"\n'
        config.write_text("LOG_LEVEL=warning\n")
        assert bus.call(one, "admin.reload") == OK
        assert bus.busctl("get-property", *place, "rdma").stdout == 's "warning"\n'
        assert bus.call(one, "admin.shutdown") == OK
        assert one.wait() == 0
    assert not is_mounted(daemon.path)


def test_a_daemon_outlives_its_bus_and_joins_the_next(bus, daemon):
    bus.name_of(daemon)
    mark = daemon.log_mark()
    bus.kill()
    (daemon / "file").write_bytes(b"still here")
    bus.start()
    daemon.wait_for_log("on D-Bus as", mark)
    assert bus.call(daemon, "admin.reload") == OK


def test_clients(bus, cluster, new_exporter):
    chunk = cluster.filer.upload(b"x" * 100)
    with new_exporter() as exporter, exporter.connect() as client:
        assert bus.call(exporter, "ClientMgr.AddClient", "s", "[FD00:0::7]") == OK
        assert bus.call(exporter, "ClientMgr.AddClient", "s", "fd00::7") == [
            False, "fd00::7 has counters already"]
        assert "not an IP address" in bus.call(exporter, "ClientMgr.AddClient", "s", "host")[1]
        ask_for(client, chunk)
        (first, active), second = bus.call(exporter, "ClientMgr.ShowClients")[3]
        assert (first, second) == ("127.0.0.1", ["fd00::7", 0]) and active > 0
        read = bus.call(exporter, "ClientMgr.GetIOStats", "s", "::ffff:127.0.0.1")[3]
        assert read[:4] == [7, 0, 1, 1]
        assert bus.call(exporter, "ClientMgr.RemoveClient", "s", "127.0.0.1") == OK
        for method in ("GetIOStats", "RemoveClient"):
            status, error, *_ = bus.call(exporter, f"ClientMgr.{method}", "s", "127.0.0.1")
            assert not status and "has no counters" in error


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback address")
def test_a_client_by_ipv6(bus, cluster, new_exporter):
    exporter = new_exporter("--ip.bind", "::1")
    exporter.ip = "::1"
    with exporter, Rpc(f"[::1]:{exporter.grpc_port}", "volume_server.proto") as client:
        ask_for(client, cluster.filer.upload(b"x" * 100))
        assert bus.call(exporter, "ClientMgr.GetIOStats", "s", "0:0::1")[3][2] == 1


def test_adding_a_client_lets_nobody_in(bus, new_exporter):
    with new_exporter("--allow", "192.0.2.0/24") as exporter, exporter.connect() as client:
        assert bus.call(exporter, "ClientMgr.AddClient", "s", "127.0.0.1") == OK
        with pytest.raises(Exception, match="UNAVAILABLE"):
            client.call("GetRdmaEndpoint")


def test_exports(bus, cluster, collection, exporter):
    chunk = cluster.filer.upload(b"x" * 100, collection=collection)
    volume = "u", chunk.volume_id
    dat = str(cluster.volume.dat_path(chunk.volume_id))

    def state():
        *status, number, named, path, current = bus.call(
            exporter, "ExportMgr.DisplayExport", *volume)
        assert (status, number, named, path) == (OK, chunk.volume_id, collection, dat)
        return current

    with exporter.connect() as client:
        assert state() == "idle"
        assert "RDMA disabled" in ask_for(client, chunk) and state() == "open"
        assert bus.call(exporter, "ExportMgr.GetIOStats", *volume)[3][:4] == [7, 0, 1, 1]
        assert bus.call(exporter, "ExportMgr.RemoveExport", *volume) == OK
        assert ask_for(client, chunk) == "volume not registered"
        assert "use AddExport" in bus.call(exporter, "ExportMgr.UpdateExport", *volume)[1]
        assert bus.call(exporter, "admin.reload") == OK
        assert [chunk.volume_id, collection, dat, "removed"] in [
            one[:4] for one in bus.call(exporter, "ExportMgr.ShowExports")[3]]
        for method in ("AddExport", "UpdateExport"):
            assert bus.call(exporter, f"ExportMgr.{method}", *volume) == OK
            assert "RDMA disabled" in ask_for(client, chunk) and state() == "open"

    for method in ("AddExport", "RemoveExport", "UpdateExport", "DisplayExport", "GetIOStats"):
        status, error, *_ = bus.call(exporter, f"ExportMgr.{method}", "u", 4_000_000)
        assert not status and "volume 4000000" in error
