"""What a key opens and for how long, and the exporter's listener, on real verbs."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from capabilities import (grant, grant_in_volume, is_denied, pinned_bytes, prepare, read,
                          wait_for_revocation)
from fabric import IN_GUEST, probe_command, second_fabric
from harness import Chunk, free_port, request, wait_until

KIB = 1024


@pytest.fixture(scope="module")
def client(exporter):
    with exporter.connect() as connected:
        yield connected


@pytest.fixture
def own_client(start_exporter):
    """Starts an exporter of the test's own, and returns it with a client."""
    clients = []

    def start(*flags, **options):
        exporter = start_exporter(*flags, **options)
        clients.append(exporter.connect())
        return exporter, clients[-1]

    yield start
    for connected in clients:
        connected.close()


def test_a_key_opens_its_needle_and_not_one_byte_more(cluster, client, collection):
    data = os.urandom(10_001)
    _, chunk, _ = (cluster.filer.upload(body, collection=collection)
                   for body in (b"before", data, b"after"))
    capability = grant(client, chunk)
    etag = request("HEAD", cluster.volume.address, f"/{chunk.file_id}").headers["ETag"]
    assert (capability.offset, capability.length, capability.needle_length) == (0, 10_001, 10_001)
    assert capability.crc == int(etag.strip('"'), 16)
    assert capability.lease_ms == 300_000
    assert read(capability) == data
    assert is_denied(capability, -1, 1)
    assert is_denied(capability, len(data), 1)
    assert is_denied(capability, 0, len(data) + 1)


def test_a_range_opens_that_range_unless_it_may_be_widened(cluster, client):
    data = os.urandom(30_000)
    chunk = cluster.filer.upload(data)
    exact = grant(client, chunk, offset=5000, length=100)
    assert read(exact) == data[5000:5100]
    assert is_denied(exact, -1, 1)
    assert is_denied(exact, 100, 1)

    widened = grant(client, chunk, offset=5000, length=100, may_widen=True)
    assert (widened.offset, read(widened)) == (0, data)


def test_a_wrong_cookie_gets_no_key_even_to_a_registered_needle(cluster, client):
    chunk = cluster.filer.upload(b"secret")
    grant(client, chunk)
    reply = prepare(client, chunk, cookie=chunk.cookie ^ 1)
    assert (reply.ok, reply.reason, reply.rkey, reply.remote_addr) == (False, "not found", 0, 0)


def test_an_expired_needle_gets_no_key(cluster, client):
    assigned = cluster.assign("ttl=1h")
    chunk = Chunk(assigned["fid"], 0, 100, 0)
    request("PUT", cluster.volume.address, f"/{chunk.file_id}?ttl=1h", os.urandom(100))
    grant(client, chunk)

    # Move the needle's append time, which follows its body and CRC, two hours back.
    body_at = cluster.volume.payload_offset(chunk) - 4
    with cluster.volume.dat_path(chunk.volume_id).open("r+b", buffering=0) as dat:
        body_size = int.from_bytes(os.pread(dat.fileno(), 4, body_at - 4), "big")
        earlier = time.time_ns() - 7200 * 10**9
        os.pwrite(dat.fileno(), earlier.to_bytes(8, "big"), body_at + body_size + 4)
    assert request("GET", cluster.volume.address, f"/{chunk.file_id}", check=False).status == 404
    assert prepare(client, chunk).reason == "expired"


def test_regions_are_copied_only_where_the_kernel_needs_it(cluster, exporter, client, collection):
    chunk = cluster.filer.upload(b"data", collection=collection)
    dat = cluster.volume.dat_path(chunk.volume_id)
    modified = dat.stat().st_mtime_ns
    assert read(grant(client, chunk)) == b"data"
    mapped = str(dat) in Path(f"/proc/{exporter.pid}/maps").read_text()
    assert exporter.log_lines("shared mappings" if mapped else "private copies")
    if IN_GUEST:
        assert mapped == (os.environ["SW_GUEST"] != "6.1")
    assert dat.stat().st_mtime_ns == modified


def test_a_deleted_needles_key_dies_with_its_lease(cluster, own_client):
    exporter, client = own_client("--rdma.lease", "100ms", "--rdma.read-timeout", "100ms")
    exporter.wait_for_rdma()
    doomed, kept = cluster.filer.upload(b"doomed"), cluster.filer.upload(b"kept")
    key = grant(client, doomed)
    cluster.delete_needle(doomed)
    wait_for_revocation(key, b"doomed")
    assert read(grant(client, kept)) == b"kept"


def test_the_pin_budget_holds_and_leases_are_handed_back(cluster, own_client):
    exporter, client = own_client("--rdma.pin-budget", "1MiB")
    exporter.wait_for_rdma()
    bodies = [os.urandom(350 * KIB) for _ in range(4)]
    chunks = [cluster.filer.upload(body) for body in bodies]
    idle = pinned_bytes(exporter)
    first = grant(client, chunks[0], client_id=1)
    second = grant(client, chunks[1], client_id=2)
    assert prepare(client, chunks[2]).reason.startswith("busy")
    assert "pin budget" in prepare(client, cluster.filer.upload(os.urandom(1025 * KIB))).reason

    (third,) = client.call(
        "PrepareRdmaReadBatch", client_id=1, release_lease_ids=[first.lease_id],
        reads=[{"volume_id": chunks[2].volume_id, "needle_id": chunks[2].needle_id,
                "cookie": chunks[2].cookie}]).reads
    assert 700 * KIB <= pinned_bytes(exporter) - idle <= 1024 * KIB
    assert read(third) == bodies[2]
    assert is_denied(first)

    assert prepare(client, chunks[3]).reason.startswith("busy")
    connect_as_client_2 = [*probe_command(second.rdma_ip, second.rdma_port, second.remote_addr,
                                          second.rkey, 1), "--client-id", "2"]
    subprocess.run(connect_as_client_2, check=True, capture_output=True)
    assert read(grant(client, chunks[3])) == bodies[3]
    assert is_denied(second)
    assert not is_denied(third)


def test_in_volume_scope_a_key_opens_its_volume_as_far_as_the_budget_goes(cluster, own_client,
                                                                          collection):
    exporter, client = own_client("--rdma.scope=volume", "--rdma.pin-budget", "1MiB")
    exporter.wait_for_rdma()
    idle = pinned_bytes(exporter)
    bodies = [os.urandom(size * KIB) for size in (100, 100, 300, 600, 20)]

    def append(number):
        return cluster.filer.upload(bodies[number], collection=collection)

    chunks = [append(0), append(1)]
    first, second = (grant_in_volume(client, chunk) for chunk in chunks)
    assert first.rkey == second.rkey
    starts = [cluster.volume.payload_offset(chunk) for chunk in chunks]
    assert read(first, starts[1] - starts[0]) == read(second) == bodies[1]
    assert is_denied(first, -starts[0] - 1, 1)

    grown = grant_in_volume(client, append(2))
    assert (read(grown), read(first)) == (bodies[2], bodies[0])

    append(3)
    beyond = grant(client, append(4))
    assert read(beyond) == bodies[4]
    assert is_denied(beyond, -1, 1)
    assert exporter.log_lines("served by needle past its first .* does not fit in the pin budget")
    assert 500 * KIB <= pinned_bytes(exporter) - idle <= 1024 * KIB


def test_a_second_exporter_takes_a_free_port(client, own_client):
    second, second_client = own_client()
    second.wait_for_rdma()
    first_port = client.call("GetRdmaEndpoint").rdma_port
    endpoint = second_client.call("GetRdmaEndpoint")
    assert endpoint.ok and endpoint.rdma_port not in (0, first_port)
    assert second.log_lines(rf"RDMA listener bound on \S+:{endpoint.rdma_port}$")


def test_a_chosen_port_is_waited_for(own_client):
    port = free_port()
    holder, _ = own_client("--rdma.port", str(port))
    holder.wait_for_rdma()
    waiter, client = own_client("--rdma.port", str(port))
    waiter.wait_for_log("RDMA listener not bound: .*in use")
    assert not client.call("GetRdmaEndpoint").ok
    assert holder.stop() == 0
    waiter.wait_for_rdma()
    assert client.call("GetRdmaEndpoint").rdma_port == port


@pytest.mark.skipif(os.geteuid() != 0, reason="dropping a capability takes root")
def test_a_low_memlock_limit_is_explained(cluster, own_client):
    exporter, client = own_client(prefix=["prlimit", "--memlock=65536", "setpriv",
                                          "--bounding-set=-ipc_lock"])
    exporter.wait_for_log("RDMA listener not bound: .*memlock")
    chunk = cluster.filer.upload(b"data")
    wait_until(lambda: "memlock" in prepare(client, chunk).reason, "a refusal that says why")


@pytest.mark.skipif(os.geteuid() != 0, reason="dropping a capability takes root")
def test_a_pin_budget_beyond_memlock_is_cut(cluster, own_client):
    exporter, client = own_client("--rdma.pin-budget", "1G", prefix=[
        "prlimit", f"--memlock={32 * KIB * KIB}", "setpriv", "--bounding-set=-ipc_lock"])
    exporter.wait_for_log("warning: the memlock limit cuts the pin budget")
    body = os.urandom(17 * KIB * KIB)  # It is brought into memory in steps.
    assert read(grant(client, cluster.filer.upload(body)), len(body) - KIB, KIB) == body[-KIB:]


@pytest.mark.skipif(not IN_GUEST, reason="adds and removes a device")
def test_the_listener_follows_its_device(cluster, own_client):
    exporter, client = own_client("--rdma.ip", "198.51.100.1")
    exporter.wait_for_log("RDMA listener not bound: .*198.51.100.1")
    chunk = cluster.filer.upload(b"data")
    for _ in range(2):
        with second_fabric():
            wait_until(lambda: client.call("GetRdmaEndpoint").ok, "the listener")
            assert read(grant(client, chunk)) == b"data"
        wait_until(lambda: not client.call("GetRdmaEndpoint").ok, "the loss to be noticed")
    assert exporter.stop() == 0
