"""Mounts at default settings, which all tests of a file share."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from harness import Cluster, Mount
from harness.cluster import spawned_together
from harness.filer_proxy import FilerProxy

pytest.register_assert_rewrite("hosts")

from hosts import Hosts  # noqa: E402

Fleet = tuple[list[Mount], Mount, FilerProxy]


@pytest.fixture(scope="session", autouse=True)
def warm_up_the_spare_early(request: pytest.FixtureRequest) -> None:
    """A cluster needs up to 15 s before it takes uploads, which the other tests can use."""
    if any("spare_cluster" in getattr(test, "fixturenames", ()) for test in request.session.items):
        request.getfixturevalue("spare_cluster")


@pytest.fixture(scope="session")
def spare_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """For the one file that adds a filer to it. It may not be ready yet."""
    cluster = Cluster(tmp_path_factory.mktemp("spare"))
    with spawned_together(cluster):
        yield cluster
    shutil.rmtree(cluster.volume.data_dir)


@pytest.fixture(scope="module")
def fleet(cluster: Cluster, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Fleet]:
    root = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        proxy = stack.enter_context(FilerProxy(cluster.filer))
        proxied = stack.enter_context(Mount(proxy.address, root / "proxied"))
        direct = [stack.enter_context(Mount(cluster, root / str(number))) for number in range(4)]
        yield direct, proxied, proxy
        assert {mount.stop() for mount in (*direct, proxied)} == {0}


@pytest.fixture
def hosts(cluster: Cluster, fleet: Fleet, folder: str) -> Hosts:
    cluster.filer.mkdir(folder)
    return Hosts(cluster, folder, *fleet)
