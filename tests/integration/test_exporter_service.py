"""What the exporter tells systemd and its journal. None of this needs a cluster."""

import re

import pytest

from harness import Process, free_port, program
from harness.network import LOOPBACK, is_listening
from harness.service_manager import AS_JOURNAL, NotifySocket


@pytest.fixture
def manager():
    with NotifySocket() as made:
        yield made


@pytest.fixture
def exporter(tmp_path, manager):
    """Makes an exporter that finds no device, not yet started."""
    def make(*flags, prefix=(), **env):
        return Process([*prefix, program("sw-rdma-volume"), "--ip", LOOPBACK, "--port", free_port(),
                        "--dir", tmp_path, "--rdma.devices", "no-such-card", *flags],
                       tmp_path / "exporter.log", env=manager.env | env)
    return make


def test_it_reports_ready_then_its_listener_then_stopping(exporter, manager):
    port = free_port()
    with exporter("--grpc.port", port) as process:
        assert manager.receive()["READY"] == "1"
        assert is_listening(LOOPBACK, port)
        assert re.match("no RDMA listener, .*device", manager.receive()["STATUS"])
        assert process.stop() == 0
        assert manager.receive()["STOPPING"] == "1"


def test_it_feeds_the_watchdog(exporter, manager):
    with exporter("--rdma.enabled=false", WATCHDOG_USEC="300000"):
        messages = [manager.receive()]
        while "READY" not in messages[-1]:
            messages.append(manager.receive())
        assert "--rdma.enabled=false" in messages[-1]["STATUS"]
        assert [manager.receive() for _ in range(3)] == [{"WATCHDOG": "1"}] * 3


def test_a_failed_start_leaves_its_reason_and_nothing_else(exporter, manager):
    with exporter("--dir", "absent\nREADY=1", prefix=AS_JOURNAL) as process:
        assert process.wait() == 2
        message = manager.receive()
    assert list(message) == ["STATUS"]
    assert r"absent\x0aREADY=1" in message["STATUS"]
    assert process.log() == f"<3>sw-rdma-volume: {message['STATUS']}\n"


def test_the_journal_gets_priorities_and_no_timestamps(exporter):
    with exporter(prefix=AS_JOURNAL) as process:
        process.wait_for_log("^<4>RDMA listener not bound")
        assert process.log_lines("^<6>control plane listening")


def test_another_stream_is_not_taken_for_the_journal(exporter):
    with exporter(JOURNAL_STREAM="8:12345") as process:
        process.wait_for_log(r"^\d{4}-\d\d-\d\d \S+ warning: RDMA listener not bound")
