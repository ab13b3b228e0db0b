"""One cluster and one exporter for all RDMA tests, and more exporters and mounts on request."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import pytest

from fabric import IN_GUEST, Fabric, find_fabric
from harness import Cluster, Exporter, Mount, free_port
from harness.network import LOOPBACK
from harness.process import Arguments
from traffic import Traffic, observe

# An emulated machine under load can take many seconds over anything.
PATIENT_MOUNT = ("--log-level", "debug", "--rdma.connect-timeout", "60s",
                 "--rdma.read-timeout", "60s")
PATIENT_EXPORTER = ("--log-level", "debug", "--rdma.lease", "5m")


@pytest.fixture(scope="session", autouse=True)
def fabric() -> Fabric:
    found = find_fabric(ip=os.environ.get("SW_RDMA_IP"))
    if found is None:
        assert not IN_GUEST, "the guest's SoftRoCE device is missing"
        pytest.skip("no active RDMA device has an IP address; scripts/guest provides one")
    return found


@pytest.fixture(scope="session")
def cluster(fabric: Fabric, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """Do not stop its servers. Outside the guest they stay off the real network."""
    ip = fabric.ip if IN_GUEST else LOOPBACK
    with Cluster(tmp_path_factory.mktemp("cluster"), ip=ip) as shared:
        yield shared
    shutil.rmtree(shared.volume.data_dir)


@pytest.fixture(scope="session")
def exporter_flags(cluster: Cluster, fabric: Fabric) -> tuple[str, ...]:
    return PATIENT_EXPORTER + (() if cluster.ip == fabric.ip else ("--rdma.ip", fabric.ip))


@pytest.fixture(scope="session")
def exporter(cluster: Cluster, exporter_flags: tuple[str, ...]) -> Iterator[Exporter]:
    """At the default ports, shared by all tests: do not stop it."""
    with Exporter(cluster.volume, *exporter_flags) as shared:
        shared.wait_for_rdma()
        yield shared
        assert shared.stop() == 0


@pytest.fixture(scope="session")
def shared_mount(cluster: Cluster, exporter: Exporter,
                 tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mount]:
    """What the `mount` fixture gives here: a mount that finds `exporter` by itself."""
    with Mount(cluster, tmp_path_factory.mktemp("shared") / "mount", *PATIENT_MOUNT) as shared:
        yield shared
        assert shared.stop() == 0


@pytest.fixture
def start_exporter(cluster: Cluster,
                   exporter_flags: tuple[str, ...]) -> Iterator[Callable[..., Exporter]]:
    """Starts an exporter of the test's own, on a free control port. Later flags win."""
    with ExitStack() as running:
        def start(*flags: str, prefix: Arguments = ()) -> Exporter:
            usual = PATIENT_EXPORTER if "--rdma.ip" in flags else exporter_flags
            return running.enter_context(Exporter(
                cluster.volume, *usual, *flags, grpc_port=free_port(cluster.ip), prefix=prefix))

        yield start


@pytest.fixture
def new_mount(cluster: Cluster, tmp_path: Path) -> Callable[..., Mount]:
    """Makes a mount, not yet started. `via` is the exporter to use. Later flags win."""
    def make(*flags: str, via: Exporter | str | None = None, prefix: Arguments = (),
             env: dict[str, str] | None = None, filer: Cluster | str = cluster) -> Mount:
        address = via.grpc_address if isinstance(via, Exporter) else via
        named = ("--rdma.exporter", f"{cluster.volume.address}={address}") if address else ()
        return Mount(filer, tmp_path / f"mount-{uuid.uuid4().hex[:8]}", *PATIENT_MOUNT, *named,
                     *flags, prefix=prefix, env=env)

    return make


@pytest.fixture
def collection() -> str:
    """A collection that no other test uses, and so a volume of the test's own."""
    return f"c{uuid.uuid4().hex[:8]}"


@pytest.fixture
def watch(cluster: Cluster, fabric: Fabric) -> Callable[[Mount], AbstractContextManager[Traffic]]:
    """`with watch(mount) as traffic:` records how the block's reads travel."""
    return lambda mount: observe(mount, fabric, cluster.volume.address)
