"""Keys fail on real verbs once their volume has changed, long before their lease is over."""

import json
import os
import shutil
from pathlib import Path

import pytest

from capabilities import grant, prepare, read, wait_for_revocation
from harness import Cluster, Exporter, Rpc, request, wait_until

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


def exporter_for(server, fabric):
    return Exporter(server, "--rdma.ip", fabric.ip, "--rdma.lease", "1h")


@pytest.fixture(scope="module")
def watcher(site, fabric):
    with exporter_for(site.volume, fabric) as running:
        running.wait_for_rdma()
        yield running
        assert running.stop() == 0


@pytest.fixture(scope="module")
def client(watcher):
    with watcher.connect() as connected:
        yield connected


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
def key(client, chunk):
    capability = grant(client, chunk)
    assert read(capability) == DATA
    return capability


def holds_files(exporter, collection):
    process = Path(f"/proc/{exporter.pid}")
    return collection in (process / "maps").read_text() or any(
        collection in os.path.realpath(link) for link in (process / "fd").iterdir())


@pytest.fixture
def expect_gone(watcher, client, collection, chunk, key):
    def check():
        wait_for_revocation(key, DATA)
        wait_until(lambda: not holds_files(watcher, collection), "the files to be let go")
        wait_until(lambda: prepare(client, chunk).reason == NOT_REGISTERED, "a refusal")

    assert holds_files(watcher, collection)
    return check


def test_vacuum(site, admin, client, garbage, chunk, key):
    bystander = grant(client, site.filer.upload(b"bystander"))
    site.delete_needle(garbage)
    admin.stream("VacuumVolumeCompact", volume_id=chunk.volume_id)
    admin.call("VacuumVolumeCommit", volume_id=chunk.volume_id)
    wait_for_revocation(key, DATA)
    assert read(grant(client, chunk)) == DATA
    assert read(bystander) == b"bystander"


def test_delete(admin, chunk, expect_gone):
    admin.call("VolumeDelete", volume_id=chunk.volume_id)
    expect_gone()


def test_unmount_and_mount(admin, client, chunk, expect_gone):
    admin.call("VolumeUnmount", volume_id=chunk.volume_id)
    expect_gone()
    admin.call("VolumeMount", volume_id=chunk.volume_id)
    assert read(grant(client, chunk)) == DATA


def test_truncation(site, client, chunk, key):
    os.truncate(site.volume.dat_path(chunk.volume_id), 100)
    wait_for_revocation(key, DATA)
    wait_until(lambda: prepare(client, chunk).reason.startswith("corrupt"), "a refusal")


def test_erasure_coding_and_back(admin, client, collection, chunk, expect_gone):
    volume = {"volume_id": chunk.volume_id, "collection": collection}
    admin.call("VolumeMarkReadonly", volume_id=chunk.volume_id)
    admin.call("VolumeEcShardsGenerate", **volume)
    admin.call("VolumeEcShardsMount", **volume, shard_ids=range(14))
    admin.call("VolumeDelete", volume_id=chunk.volume_id)
    expect_gone()

    admin.call("VolumeEcShardsToVolume", **volume)
    wait_until(lambda: prepare(client, chunk).reason == NOT_REGISTERED, "a refusal")
    admin.call("VolumeMount", volume_id=chunk.volume_id)
    assert read(grant(client, chunk)) == DATA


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
          exporter_for(target, fabric) as target_exporter,
          target_exporter.connect() as target_client):
        target_exporter.wait_for_rdma()
        target_admin.stream("VolumeCopy", volume_id=chunk.volume_id, collection=collection,
                            source_data_node=site.volume.address)
        admin.call("VolumeDelete", volume_id=chunk.volume_id)
        expect_gone()
        moved = grant(target_client, chunk)
        assert read(moved) == DATA

        target.kill()
        wait_for_revocation(moved, DATA)
