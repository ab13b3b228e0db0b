"""The exporter's verdicts on what a real volume server stores, and its control plane's limits.

It runs with no device, and judges a needle before it looks for one. So the answer for an eligible
needle is DISABLED here; tests/rdma goes on from there.
"""

import os
import re
import socket
import socketserver
import threading
import uuid

import grpc
import pytest
from google.protobuf import descriptor_pb2

from harness import Chunk, Exporter, Rpc, free_port, request, wait_until
from harness.descriptors import open_files
from versions import needs_server_gzip

ELIGIBLE = "DISABLED"
NO_DEVICE = ("--rdma.devices", "no-such-card")


@pytest.fixture(scope="module")
def exporter(cluster):
    with Exporter(cluster.volume, *NO_DEVICE, grpc_port=free_port()) as running:
        yield running
        assert running.stop() == 0


@pytest.fixture(scope="module")
def client(exporter):
    with exporter.connect() as connected:
        yield connected


@pytest.fixture
def collection():
    """Its first upload makes a new volume."""
    return f"under_score_{uuid.uuid4().hex[:8]}"


def read_of(chunk, **fields):
    return {"volume_id": chunk.volume_id, "needle_id": chunk.needle_id, "cookie": chunk.cookie,
            **fields}


def name_of(reply):
    assert not reply.ok and reply.reason and not reply.rkey and not reply.remote_addr
    values = reply.DESCRIPTOR.fields_by_name["refusal"].enum_type.values_by_number
    return values[reply.refusal].name.removeprefix("RDMA_REFUSAL_")


def verdict(client, chunk, **fields):
    return name_of(client.call("PrepareRdmaRead", **read_of(chunk, **fields)))


def volume_files(exporter, collection):
    return [name for name in open_files(exporter.pid) if collection in name]


def put_needle(cluster, body, query="", headers=None, assign=""):
    assigned = cluster.assign(assign)
    request("PUT", assigned["url"], f"/{assigned['fid']}?{query}", body, headers)
    return Chunk(assigned["fid"], 0, len(body), 0)


def test_a_needle_is_eligible_as_soon_as_it_is_uploaded(cluster, client, collection):
    for size in (1, 7, 8, 4096, 1 << 20, 3 << 20):
        chunk = cluster.filer.upload(os.urandom(size), collection=collection)
        assert verdict(client, chunk) == ELIGIBLE
        assert verdict(client, chunk, offset=size - 1, length=1) == ELIGIBLE
        assert verdict(client, chunk, offset=size - 1, length=2) == "OUT_OF_RANGE"


def test_a_wrong_cookie_and_a_deleted_needle_are_not_found(cluster, client):
    chunk = cluster.filer.upload(b"secret")
    assert verdict(client, chunk, cookie=chunk.cookie ^ 1) == "NOT_FOUND"
    assert verdict(client, chunk) == ELIGIBLE
    cluster.delete_needle(chunk)
    assert verdict(client, chunk) == "NOT_FOUND"


def test_an_overwrite_is_seen(cluster, client):
    chunk = cluster.filer.upload(os.urandom(100))
    assert verdict(client, chunk, length=100) == ELIGIBLE
    request("PUT", cluster.volume.address, f"/{chunk.file_id}", os.urandom(10))
    assert verdict(client, chunk, length=100) == "OUT_OF_RANGE"


@needs_server_gzip
def test_a_needle_that_the_server_compressed_is_refused(cluster, client):
    assert verdict(client, put_needle(cluster, b"gzipped by the server " * 1000)) == "GZIP"


def test_flags_and_optional_fields(cluster, client):
    assert verdict(client, cluster.filer.upload(b"text " * 1000, compress=True)) == "GZIP"
    assert verdict(client, put_needle(cluster, b'{"chunks":[]}', "cm=true")) == "MANIFEST"
    laden = put_needle(cluster, os.urandom(99), "ttl=3d",
                       {"Content-Type": "x/y", "Seaweed-Note": "n" * 3000}, assign="ttl=3d")
    assert verdict(client, laden, offset=1) == ELIGIBLE


def test_a_range_of_a_rotten_needle_is_refused(cluster, client, collection):
    chunk = cluster.filer.upload(os.urandom(100_000), collection=collection)
    cluster.volume.corrupt(chunk, 90_000)
    assert verdict(client, chunk, length=10) == "CORRUPT"


def test_cut_files_make_needles_ineligible(cluster, client, collection):
    first, second, third = (cluster.filer.upload(os.urandom(50_000), collection=collection)
                            for _ in range(3))
    assert verdict(client, third) == ELIGIBLE
    os.truncate(cluster.volume.dat_path(first.volume_id), cluster.volume.payload_offset(second) + 9)
    os.truncate(cluster.volume.idx_path(first.volume_id), 40)
    assert [verdict(client, chunk) for chunk in (first, second, third)] == [
        ELIGIBLE, "CORRUPT", "NOT_FOUND"]


@pytest.mark.parametrize("event", ["unmount", "ec.encode"])
def test_a_volume_leaves_and_comes_back(cluster, exporter, client, collection, event):
    chunk = cluster.filer.upload(os.urandom(1000), collection=collection)
    assert verdict(client, chunk) == ELIGIBLE
    assert len(volume_files(exporter, collection)) == 2

    where = f"-node={cluster.volume.address} -volumeId={chunk.volume_id}"
    if event == "unmount":
        cluster.shell(f"volume.unmount {where}")
    else:
        cluster.ec_encode(chunk.volume_id, collection)
    wait_until(lambda: not volume_files(exporter, collection), "the files to be closed")
    assert verdict(client, chunk) == "VOLUME_NOT_REGISTERED"

    cluster.shell(f"volume.mount {where}" if event == "unmount" else
                  f"ec.decode -collection={collection} -volumeId={chunk.volume_id}")
    assert verdict(client, chunk, offset=1) == ELIGIBLE


def test_a_vacuum_moves_needles(cluster, client, collection):
    garbage, kept = (cluster.filer.upload(os.urandom(size), collection=collection)
                     for size in (5000, 300))
    assert verdict(client, kept) == ELIGIBLE
    cluster.delete_needle(garbage)
    cluster.vacuum(kept.volume_id)
    assert verdict(client, kept, offset=1) == ELIGIBLE
    assert verdict(client, garbage) == "NOT_FOUND"


def test_a_batch_answers_in_order(cluster, client):
    chunk = cluster.filer.upload(b"0123456789")
    assert verdict(client, chunk) == ELIGIBLE
    reads = [read_of(chunk, offset=10), read_of(chunk), read_of(chunk, volume_id=4_000_000_000)]
    expected = ["OUT_OF_RANGE", ELIGIBLE, "VOLUME_NOT_REGISTERED"]
    wait_until(lambda: expected == [
        name_of(reply) for reply in client.call("PrepareRdmaReadBatch", reads=reads).reads],
        "a batch that is not cut short")


@pytest.mark.parametrize("method, field, item, most", [
    ("PrepareRdmaReadBatch", "reads", {}, 256),
    ("PrepareRdmaReadBatch", "release_lease_ids", 1, 4096),
    ("ReleaseRdmaLeases", "lease_ids", 1, 4096),
])
def test_calls_have_limits(client, method, field, item, most):
    client.call(method, **{field: [item] * most})
    with pytest.raises(grpc.RpcError) as refused:
        client.call(method, **{field: [item] * (most + 1)})
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert f"at most {most}" in refused.value.details()


def described_by(address):
    """The file that defines VolumeServer, as a server's reflection gives it."""
    with Rpc(address, "reflection.proto") as reflection:
        reply = reflection.call("ServerReflectionInfo",
                                file_containing_symbol="volume_server_pb.VolumeServer")
    files = reply.file_descriptor_response.file_descriptor_proto
    return descriptor_pb2.FileDescriptorProto.FromString(files[0])


def test_reflection_lists_the_methods(exporter):
    (service,) = described_by(exporter.grpc_address).service
    assert {"PrepareRdmaRead", "PrepareRdmaReadBatch"} <= {method.name for method in service.method}


def test_our_copy_of_the_stock_messages_matches_the_server(cluster, client):
    def fields(file):
        return {(message.name, field.name, field.number, field.type)
                for message in file.message_type if message.name.startswith("ReadVolumeFileStatus")
                for field in message.field}

    ours = fields(client.schema.file)
    assert ours and ours <= fields(described_by(cluster.volume.grpc_address))


def test_nothing_is_eligible_until_it_is_known_whether_reads_are_signed(cluster):
    chunk, volume = cluster.filer.upload(b"data"), cluster.volume
    with Exporter(volume, "--port", str(free_port()), "--volume.grpc.port",
                  volume.grpc_address.rpartition(":")[2], grpc_port=free_port()) as exporter, \
            exporter.connect() as client:
        assert client.call("PrepareRdmaRead", volume_id=chunk.volume_id, needle_id=chunk.needle_id,
                           cookie=chunk.cookie).reason == "volume not registered"
        assert exporter.log_lines("whether it signs reads .*check --port")


def test_a_server_whose_headers_are_in_lower_case_is_trusted(cluster):
    """That is how the Rust volume server answers; docs/testing.md says how to run the real one."""
    class LowerCase(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((cluster.volume.ip, cluster.volume.port)) as upstream:
                upstream.sendall(self.request.recv(4096))
                self.request.sendall(re.sub(rb"(?m)^[\w-]+:", lambda name: name[0].lower(),
                                            upstream.recv(4096)))

    chunk = put_needle(cluster, os.urandom(1000))
    with socketserver.TCPServer((cluster.ip, 0), LowerCase) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        with Exporter(cluster.volume, *NO_DEVICE, "--port", str(relay.server_address[1]),
                      "--volume.grpc.port", cluster.volume.grpc_address.rpartition(":")[2],
                      grpc_port=free_port()) as exporter, exporter.connect() as client:
            assert verdict(client, chunk) == ELIGIBLE
        relay.shutdown()
