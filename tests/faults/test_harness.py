"""The suite's own tools: outages must be real, and the load must notice damage."""

import socket

import pytest

from harness.load import Load
from harness.redundant import OUTAGES
from harness.usage import Trend


def answers(connection):
    try:
        connection.sendall(b"OPTIONS * HTTP/1.1\r\nHost: test\r\n\r\n")
        return connection.recv(1000).startswith(b"HTTP/1.1 200")
    except OSError:
        return False


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_silences_a_server_until_it_recovers(cluster, outage):
    server = cluster.volume
    with socket.create_connection((server.ip, server.port), 30) as connection:
        assert answers(connection)
        getattr(server, outage)()
        connection.settimeout(0.5)
        assert not answers(connection)
    server.recover()
    with socket.create_connection((server.ip, server.port), 30) as connection:
        assert answers(connection)


def test_the_filers_share_their_store(cluster, folder):
    cluster.filers[0].put(f"{folder}/file", b"shared")
    cluster.filer_servers[0].kill()
    assert cluster.filers[1].get(f"{folder}/file") == b"shared"


def test_the_load_notices_a_wrong_byte(tmp_path):
    with Load(tmp_path / "files", tmp_path / "load.log", writing=False) as load:
        with (tmp_path / "files/worker-1/0").open("r+b") as file:
            file.seek(1000)
            wrong = bytes([file.read(1)[0] ^ 1])
            file.seek(1000)
            file.write(wrong)
        with pytest.raises(AssertionError, match="byte 1000 is wrong"):
            load.finish()


def test_the_load_notices_a_lost_write(tmp_path):
    with Load(tmp_path / "files", tmp_path / "load.log") as load:
        load.advance()
        load.finish()
    load.verify(tmp_path / "files")
    (tmp_path / "files/worker-0/0").write_bytes(b"")
    with pytest.raises(AssertionError, match="worker-0/0"):
        load.verify(tmp_path / "files")


def test_a_steady_leak_counts_as_growth_and_a_late_spike_does_not():
    assert Trend.of("daemon", "descriptors", [20 + second / 60 for second in range(1800)]).grows
    assert not Trend.of("daemon", "descriptors", [20] * 1700 + [90] * 100).grows
