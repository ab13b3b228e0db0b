"""Mounts at default settings, which all tests of a file share."""

from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from harness import Cluster, Mount
from harness.filer_proxy import FilerProxy

pytest.register_assert_rewrite("hosts")

from hosts import Hosts  # noqa: E402

Fleet = tuple[list[Mount], Mount, FilerProxy]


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
