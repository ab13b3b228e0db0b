"""One redundant cluster that every test may break, mounts of it, and loads on those."""

import shutil
import signal
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness import Chunk, Mount, request
from harness.block_sums import block_sums
from harness.load import Load
from harness.paths import SOURCE_DIR
from harness.redundant import RedundantCluster

sys.path.append(str(SOURCE_DIR / "tests/integration"))  # for its ways of reading
pytest.register_assert_rewrite("reading")


@pytest.fixture(scope="session")
def lasting_cluster(tmp_path_factory):
    with RedundantCluster(tmp_path_factory.mktemp("redundant")) as cluster:
        yield cluster
    for server in cluster.volume_servers:
        shutil.rmtree(server.data_dir)


@pytest.fixture
def cluster(lasting_cluster):
    """Kill, freeze or cut off any of its servers: they are mended afterwards."""
    yield lasting_cluster
    lasting_cluster.recover()


@pytest.fixture
def new_mount(cluster, tmp_path):
    """Starts a daemon with cold caches, on the first filer unless `filer` names others.

    If it still runs at the end, it must stop cleanly.
    """
    mounts = []
    with ExitStack() as stack:
        def start(*flags, filer=cluster, **options):
            mount = Mount(filer, tmp_path / f"mount-{len(mounts)}", *flags, **options)
            mounts.append(stack.enter_context(mount))
            return mount

        yield start
        cluster.recover()
        assert {mount.stop() for mount in mounts if mount.running} <= {0}


@pytest.fixture
def lone_chunk(cluster):
    """`lone_chunk(server, data)` stores a needle that has no replica, and returns its Chunk."""
    def upload(server, data):
        file_id = cluster.assign(f"replication=000&collection=lone{server.port}"
                                 f"&dataNode={server.address}")["fid"]
        request("PUT", server.address, f"/{file_id}", data,
                {"Content-Type": "application/octet-stream", "Seaweed-Vfs-Sums": block_sums(data)})
        chunk = Chunk(file_id, 0, len(data), time.time_ns())
        assert cluster.holders(chunk.volume_id) == [server]
        return chunk

    return upload


@pytest.fixture
def under_load(cluster, new_mount, folder, tmp_path):
    """`with under_load(mount) as load:` runs a Load in `folder` for the length of the block.

    It then mends the cluster, and checks every byte, also through a new mount of the other filer.
    """
    @contextmanager
    def run(mount, **options):
        load = Load(mount / folder, tmp_path / "load.log", **options)
        try:
            load.start()
            load.advance(5)
            yield load
            cluster.recover()
            load.advance(5)
            load.finish()
        finally:
            load.send_signal(signal.SIGKILL)  # Its end may have to wait for the cluster.
        load.verify(new_mount(filer=cluster.filers[1].grpc_address) / folder)

    return run
