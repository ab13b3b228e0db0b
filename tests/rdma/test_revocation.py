"""Keys fail on real verbs once their volume has changed, long before their lease is over.

Each test holds two: one to a needle, and one to its whole volume. All through the change, clients
READ with both, and another keeps asking for more.
"""

import itertools
import json
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from capabilities import (Holder, grant, grant_in_volume, is_denied, prepare, read,
                          wait_for_revocation)
from fabric import IN_GUEST
from harness import Cluster, Exporter, Rpc, free_port, request, wait_until
from harness.descriptors import open_files
from harness.rpc import load_grpc
from harness.waiting import PATIENCE
from traffic import MIB, meanwhile

ADMIN = Path(__file__).resolve().with_name("volume_admin.proto")
NOT_REGISTERED = "volume not registered"
DATA = os.urandom(20_000)

S3_IDENTITIES = {"identities": [
    {"name": "anonymous", "actions": ["Admin"]},
    {"name": "tier", "actions": ["Admin"], "credentials": [{"accessKey": "a", "secretKey": "s"}]},
]}
TIER = """
[storage.backend.s3.default]
enabled = true
endpoint = "http://{address}"
bucket = "tier"
region = "us-east-1"
aws_access_key_id = "a"
aws_secret_access_key = "s"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A cluster that may be taken apart. It keeps indexes apart, and tiers to its own gateway."""
    cluster = Cluster(tmp_path_factory.mktemp("site"), s3=True, separate_index=True)
    (cluster.directory / "s3.json").write_text(json.dumps(S3_IDENTITIES))
    (cluster.directory / "master.toml").write_text(TIER.format(address=cluster.s3_address))
    with cluster:
        yield cluster
    shutil.rmtree(cluster.volume.data_dir)


@dataclass
class Watchers:
    """An exporter of each scope beside one server, and a client of each."""

    exporters: list[Exporter]
    clients: list[Rpc]

    @classmethod
    def start(cls, running, server, fabric):
        exporters = [running.enter_context(Exporter(
            server, "--rdma.ip", fabric.ip, "--rdma.lease", "1h", "--rdma.scope", scope,
            grpc_port=free_port(server.ip))) for scope in ("needle", "volume")]
        for exporter in exporters:
            exporter.wait_for_rdma()
        return cls(exporters, [running.enter_context(one.connect()) for one in exporters])

    def keys(self, chunk, data=DATA):
        """One from each, which works."""
        keys = [grant(self.clients[0], chunk), grant_in_volume(self.clients[1], chunk)]
        assert [read(key) for key in keys] == [data, data]
        return keys

    def wait_for_refusal(self, chunk, reason):
        wait_until(lambda: all(prepare(client, chunk).reason.startswith(reason)
                               for client in self.clients), "a refusal")


class Keys:
    """Keys to one needle, under load until they are expected to fail."""

    def __init__(self, running, watchers, chunk):
        self.keys = watchers.keys(chunk)
        self.holders = [running.enter_context(Holder(key, "--repeat")) for key in self.keys]
        assert [holder.data for holder in self.holders] == [DATA, DATA]
        self.later = []
        offsets = itertools.cycle(range(1, len(DATA)))

        def ask():
            reply = prepare(watchers.clients[0], chunk, offset=next(offsets))
            if reply.ok:
                self.later.append(reply)

        self.asking = running.enter_context(ExitStack())
        self.asking.enter_context(meanwhile(ask, pause=0.02))
        wait_until(lambda: self.later, "the load to start")

    def wait_for_revocation(self, for_good=True):
        """Unless the volume is gone for good, the latest keys may be to its new files."""
        for holder in self.holders:
            holder.wait_for_denial()
        self.asking.close()
        if for_good:
            wait_for_revocation(self.later[-1], DATA[self.later[-1].offset:])


@pytest.fixture(scope="module")
def watchers(site, fabric):
    with ExitStack() as running:
        started = Watchers.start(running, site.volume, fabric)
        yield started
        assert [exporter.stop() for exporter in started.exporters] == [0, 0]


@pytest.fixture(scope="module", autouse=True)
def unleased(site, watchers):
    """A key and when it was handed back. It ages while the other tests run."""
    client = watchers.clients[0]
    key = grant(client, site.filer.upload(DATA, collection="unleased"))
    client.call("ReleaseRdmaLeases", lease_ids=[key.lease_id])
    released = time.monotonic()
    assert read(key) == DATA
    return key, released


@pytest.fixture(scope="module")
def admin(site):
    with Rpc(site.volume.grpc_address, ADMIN) as connected:
        yield connected


@pytest.fixture
def garbage(site, collection):
    """The first needle of the test's volume."""
    return site.filer.upload(os.urandom(len(DATA)), collection=collection)


@pytest.fixture
def chunk(site, collection, garbage):
    return site.filer.upload(DATA, collection=collection)


@pytest.fixture
def keys(watchers, chunk):
    with ExitStack() as running:
        yield Keys(running, watchers, chunk)


def holds_files(exporter, collection):
    mapped = Path(f"/proc/{exporter.pid}/maps").read_text()
    return any(collection in names for names in (mapped, *open_files(exporter.pid)))


@pytest.fixture
def expect_gone(watchers, collection, chunk, keys):
    def holders():
        return [one for one in watchers.exporters if holds_files(one, collection)]

    def check():
        keys.wait_for_revocation()
        wait_until(lambda: not holders(), "the files to be let go")
        watchers.wait_for_refusal(chunk, NOT_REGISTERED)

    assert holders() == watchers.exporters
    return check


def test_vacuum(site, admin, watchers, garbage, chunk, keys):
    bystanders = watchers.keys(site.filer.upload(b"bystander"), b"bystander")
    site.delete_needle(garbage)
    admin.stream("VacuumVolumeCompact", volume_id=chunk.volume_id)
    admin.call("VacuumVolumeCommit", volume_id=chunk.volume_id)
    keys.wait_for_revocation(for_good=False)
    watchers.keys(chunk)
    assert all(is_denied(key) for key in keys.keys)
    assert [read(key) for key in bystanders] == [b"bystander"] * 2


def test_delete_gives_the_disk_space_back(site, admin, watchers, collection, chunk, expect_gone):
    def free():
        return shutil.disk_usage(site.volume.data_dir).free

    large = site.filer.upload(os.urandom(8 * MIB), collection=collection)
    assert large.volume_id == chunk.volume_id
    grant(watchers.clients[0], large)
    before = free()
    admin.call("VolumeDelete", volume_id=chunk.volume_id)
    expect_gone()
    if IN_GUEST:  # Elsewhere others write to the disk too.
        wait_until(lambda: free() - before >= 7 * MIB, "the space to be free")


def test_unmount_and_mount(admin, watchers, chunk, expect_gone):
    admin.call("VolumeUnmount", volume_id=chunk.volume_id)
    expect_gone()
    admin.call("VolumeMount", volume_id=chunk.volume_id)
    watchers.keys(chunk)


def test_truncation(site, watchers, chunk, keys):
    os.truncate(site.volume.dat_path(chunk.volume_id), 100)
    keys.wait_for_revocation()
    watchers.wait_for_refusal(chunk, "corrupt")


def test_erasure_coding_and_back(admin, watchers, collection, chunk, expect_gone):
    volume = {"volume_id": chunk.volume_id, "collection": collection}
    admin.call("VolumeMarkReadonly", volume_id=chunk.volume_id)
    admin.call("VolumeEcShardsGenerate", **volume)
    admin.call("VolumeEcShardsMount", **volume, shard_ids=range(14))
    admin.call("VolumeDelete", volume_id=chunk.volume_id)
    expect_gone()

    admin.call("VolumeEcShardsToVolume", **volume)
    watchers.wait_for_refusal(chunk, NOT_REGISTERED)
    admin.call("VolumeMount", volume_id=chunk.volume_id)
    watchers.keys(chunk)


@pytest.mark.parametrize("keep_local", [False, True])
def test_tier_out(site, admin, collection, chunk, expect_gone, keep_local):
    request("PUT", site.s3_address, "/tier", check=False)
    admin.call("VolumeMarkReadonly", volume_id=chunk.volume_id)
    admin.stream("VolumeTierMoveDatToRemote", volume_id=chunk.volume_id, collection=collection,
                 destination_backend_name="s3.default", keep_local_dat_file=keep_local)
    expect_gone()
    assert request("GET", site.volume.address, f"/{chunk.file_id}").body == DATA


def test_move(site, fabric, admin, collection, chunk, expect_gone):
    # Its one slot goes to the moved volume, so the master puts nothing else there.
    with (site.new_volume_server("-max=1") as target,
          Rpc(target.grpc_address, ADMIN) as target_admin,
          ExitStack() as running):
        there = Watchers.start(running, target, fabric)
        target_admin.stream("VolumeCopy", volume_id=chunk.volume_id, collection=collection,
                            source_data_node=site.volume.address)
        admin.call("VolumeDelete", volume_id=chunk.volume_id)
        expect_gone()
        moved = Keys(running, there, chunk)

        target.kill()
        moved.wait_for_revocation()


def test_a_deleted_needles_key_lasts_as_long_as_its_lease(site, watchers, chunk):
    client = watchers.clients[0]
    key = grant(client, chunk, client_id=5)
    with Holder(key, "--repeat") as holder:
        site.delete_needle(chunk)
        watchers.wait_for_refusal(chunk, "not found")
        time.sleep(1)  # Two of the exporter's rounds.
        assert holder.data == DATA and holder.running
        client.call("ReleaseRdmaLeases", client_id=5, lease_ids=[key.lease_id])
        holder.wait_for_denial()


def test_a_key_does_not_survive_its_exporter(site, fabric, chunk):
    with Exporter(site.volume, "--rdma.ip", fabric.ip, "--rdma.port", str(free_port()),
                  grpc_port=free_port(site.ip)) as exporter, exporter.connect() as client:
        exporter.wait_for_rdma()
        old = grant(client, chunk)
        exporter.kill()
        exporter.start()
        exporter.wait_for_rdma()
        new = wait_until(lambda: grant(client, chunk), "a new key",
                         ignoring=(load_grpc().RpcError,))
        assert (new.rdma_port, read(new)) == (old.rdma_port, DATA)
        assert is_denied(old)


def test_a_key_without_a_lease_dies_after_a_minute(unleased):
    key, released = unleased
    time.sleep(max(0, released + 60 - time.monotonic()))
    wait_until(lambda: is_denied(key), "the key to die", PATIENCE / 4)
