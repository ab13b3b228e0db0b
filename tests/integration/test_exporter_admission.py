"""Who may connect to the exporter's control plane, and how often."""

import os
import resource
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import Process, Rpc, free_port, host_port, program, wait_until
from harness.network import EXPORTER_OFFSET, LOOPBACK
from harness.rpc import load_grpc
from harness.usage import address_space
from harness.waiting import PATIENCE

OTHER = "127.0.0.2"


class Door:
    """An exporter with no volume server, and connections to it that say nothing."""

    def __init__(self, running, folder, flags, prefix):
        port = free_port()
        self.running = running
        self.address = (LOOPBACK, port + EXPORTER_OFFSET)
        self.exporter = running.enter_context(Process(
            [*prefix, program("sw-rdma-volume"), "--ip", LOOPBACK, "--port", str(port),
             "--dir", folder, "--rdma.enabled=false", *flags], folder / "exporter.log"))
        self.exporter.wait_for_log("control plane listening")

    def enter(self, source=LOOPBACK):
        """The connection if it is served: an HTTP/2 server starts by sending its settings."""
        connection = socket.create_connection(self.address, PATIENCE, (source, 0))
        if connection.recv(1):
            return self.running.enter_context(connection)
        connection.close()
        return None

    def client(self):
        return self.running.enter_context(Rpc(host_port(*self.address), "volume_server.proto"))


@pytest.fixture
def start(tmp_path):
    with ExitStack() as running:
        yield lambda *flags, prefix=(): Door(running, tmp_path, flags, prefix)


def test_only_allowed_networks_connect(start):
    door = start("--allow", "192.0.2.0/24,fd00::/64", "--allow", f"{OTHER}/31")
    assert door.enter(OTHER) and door.enter("127.0.0.3")
    assert not door.enter("127.0.0.4")
    with pytest.raises(load_grpc().RpcError):
        door.client().call("GetRdmaEndpoint")
    (warning,) = door.exporter.log_lines("warning")
    assert warning.endswith("127.0.0.4 is not in the exporter's --allow")


def test_one_address_cannot_take_every_connection(start):
    door = start("--connections-per-address", "3")
    held = [door.enter(OTHER) for _ in range(3)]
    assert all(held)
    assert not any(door.enter(OTHER) for _ in range(200))
    assert "--rdma.enabled=false" in door.client().call("GetRdmaEndpoint").reason
    warnings = door.exporter.log_lines("warning")
    assert len(warnings) < 10
    assert f"{OTHER} has 3 connections" in warnings[0] and "--connections-per" in warnings[0]

    held[0].close()
    wait_until(lambda: door.enter(OTHER), "the closed connection's place")
    assert not door.enter(OTHER)


def test_connections_leave_descriptors_for_volumes(start):
    door = start(prefix=["prlimit", "--nofile=200"])
    client = door.client()
    client.call("GetRdmaEndpoint")
    held = [door.enter(f"127.0.1.{number}") for number in range(1, 251)]
    assert sum(map(bool, held)) == 39
    assert door.exporter.log_lines("the exporter has 40 connections")
    assert "--rdma.enabled=false" in client.call("GetRdmaEndpoint").reason

    held[0].close()
    wait_until(door.enter, "the closed connection's place")
    assert door.exporter.stop() == 0


def test_a_connection_waits_out_a_shortage_of_descriptors(start):
    door = start()
    assert door.enter()
    soft, hard = resource.prlimit(door.exporter.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(door.exporter.pid, resource.RLIMIT_NOFILE, (3, hard))
    with socket.create_connection(door.address, PATIENCE) as connection:
        assert select.select([connection], [], [], 0.5)[0] == []
        resource.prlimit(door.exporter.pid, resource.RLIMIT_NOFILE, (soft, hard))
        assert connection.recv(1)


def test_calls_wait_out_a_shortage_of_memory(start):
    door = start()
    usual = resource.prlimit(door.exporter.pid, resource.RLIMIT_DATA)
    resource.prlimit(door.exporter.pid, resource.RLIMIT_DATA, (1, usual[1]))
    with ThreadPoolExecutor(30) as threads:
        for client in [door.client() for _ in range(30)]:
            threads.submit(client.call, "PrepareRdmaRead", rdma_ip="x" * 200_000)
        try:
            door.exporter.wait_for_log("cannot allocate memory", timeout=30)
        finally:
            if door.exporter.running:
                resource.prlimit(door.exporter.pid, resource.RLIMIT_DATA, usual)
    assert "--rdma.enabled=false" in door.client().call("GetRdmaEndpoint").reason
    assert door.exporter.stop() == 0


def test_calls_go_on_when_no_thread_can_be_started(start):
    # No limit on tasks binds root. With stacks this large, one on addresses stops only threads.
    door = start(prefix=["prlimit", f"--stack={1 << 30}"])
    usual = resource.prlimit(door.exporter.pid, resource.RLIMIT_AS)
    limit = address_space(door.exporter.pid) + (1 << 29)
    resource.prlimit(door.exporter.pid, resource.RLIMIT_AS, (limit, usual[1]))

    def ask(client):
        try:
            return client.call("GetRdmaEndpoint").reason
        except load_grpc().RpcError as refusal:
            return refusal.code().name

    with ThreadPoolExecutor(30) as threads:
        answers = set(threads.map(ask, [door.client() for _ in range(30)] * 20))
    resource.prlimit(door.exporter.pid, resource.RLIMIT_AS, usual)
    assert answers <= {ask(door.client()), "RESOURCE_EXHAUSTED"}
    assert "--rdma.enabled=false" in ask(door.client())
    assert door.exporter.stop() == 0


def test_calls_that_never_end_take_only_so_many_threads(start):
    door, grpc, over = start(), load_grpc(), threading.Event()

    def silence():
        over.wait(60)
        yield from ()

    with grpc.insecure_channel(host_port(*door.address),
                               [("grpc.enable_http_proxy", 0)]) as channel:
        reflect = channel.stream_stream(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
        streams = [reflect(silence()) for _ in range(400)]
        try:
            wait_until(lambda: sum(stream.done() for stream in streams) >= 400 - 256,
                       "the excess to be cancelled", timeout=30)
            wait_until(lambda: len(os.listdir(f"/proc/{door.exporter.pid}/task")) < 300,
                       "their threads to end", timeout=30)
        finally:
            over.set()
        wait_until(lambda: all(stream.done() for stream in streams), "the others to end")
    assert "--rdma.enabled=false" in door.client().call("GetRdmaEndpoint").reason
