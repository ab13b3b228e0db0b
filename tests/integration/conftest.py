"""Clusters for tests that the shared one does not suit, and mounts of a test's own."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from container import Container
from harness import Cluster, Mount, WeedMount, request as http_request
from harness.cluster import spawned_together
from harness.filer_proxy import FilerProxy
from harness.locked import FILER_KEYS, VOLUME_KEYS
from harness.module import SimulatedModule
from harness.network import has_ipv6
from harness.proxy import FaultyVolumeServer

pytest.register_assert_rewrite("file_model", "place", "reading", "tree_model", "writing")


@pytest.fixture(scope="session", autouse=True)
def warm_up_early(request):
    """Each cluster needs up to 15 s before it takes uploads, so all spend them at the same time."""
    if any("special_clusters" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("warming_clusters")


@pytest.fixture(scope="session")
def warming_clusters(tmp_path_factory):
    root = tmp_path_factory.mktemp("clusters")
    clusters = {
        "encrypting": Cluster(root / "encrypting", cipher=True, inline_limit=256),
        "replicated": Cluster(root / "replicated", volume_servers=2, replication="001"),
        "proxied": Cluster(root / "proxied", volume_servers=0),
        "spread": Cluster(root / "spread", volume_servers=2),
        "signing": Cluster(root / "signing"),
        "signed_filer": Cluster(root / "signed_filer"),
    }
    (root / "signing/security.toml").write_text(
        '[jwt.signing]\nkey = "for tests"\nexpires_after_seconds = 2\n')
    (root / "signed_filer/security.toml").write_text(VOLUME_KEYS + FILER_KEYS)
    if has_ipv6():
        clusters["ipv6"] = Cluster(root / "ipv6", ip="::1")
    with spawned_together(*clusters.values()), FaultyVolumeServer(clusters["proxied"]) as proxy:
        yield clusters, proxy
    for cluster in clusters.values():
        for server in cluster.volume_servers:
            shutil.rmtree(server.data_dir)


@pytest.fixture(scope="session")
def special_clusters(warming_clusters):
    clusters, proxy = warming_clusters
    for cluster in clusters.values():
        cluster.wait_ready()
    return SimpleNamespace(proxy=proxy, **clusters)


@pytest.fixture
def encrypting(special_clusters):
    """A cluster whose filer encrypts chunks, and keeps files under 256 bytes in their entries."""
    return special_clusters.encrypting


@pytest.fixture
def signing(special_clusters):
    """A cluster whose uploads need a token, which lasts two seconds."""
    return special_clusters.signing


@pytest.fixture
def ipv6(special_clusters):
    if not has_ipv6():
        pytest.skip("this machine has no IPv6 loopback address")
    return special_clusters.ipv6


@pytest.fixture
def proxied(special_clusters):
    """A cluster whose only volume server is behind `proxy`."""
    return special_clusters.proxied


@pytest.fixture
def proxy(special_clusters):
    return special_clusters.proxy


@pytest.fixture
def replicated(special_clusters):
    """A cluster with two copies of everything, whose servers a test may kill or freeze."""
    cluster = special_clusters.replicated
    yield cluster
    cluster.filer.disconnect()
    for server in (*cluster.volume_servers, cluster.filer_server):
        server.thaw()
        if not server.running:
            server.start()


@pytest.fixture
def collection(folder):
    """A collection that no other test uses, and so a volume of its own."""
    return folder[-8:]


@pytest.fixture
def bucket(cluster, collection):
    http_request("PUT", cluster.s3_address, f"/{collection}")
    return collection


@pytest.fixture
def new_mount(tmp_path):
    """Starts a daemon with cold caches. If it still runs at the end, it must stop cleanly."""
    mounts = []
    with ExitStack() as stack:
        def start(filer, *flags, **options):
            mount = Mount(filer, tmp_path / f"mount-{len(mounts)}", *flags, **options)
            mounts.append(stack.enter_context(mount))
            return mount

        yield start
        assert {mount.stop() for mount in mounts if mount.running} <= {0}


@pytest.fixture
def new_module(cluster, folder, tmp_path):
    """Starts a daemon on a simulated module, whose root is `folder` unless a flag says otherwise.

    It must keep to the protocol, and if it still runs at the end, stop cleanly.
    """
    modules = []
    with ExitStack() as stack:
        def start(*flags, filer=cluster):
            root = () if "--root" in flags else ("--root", folder)
            module = SimulatedModule(filer, tmp_path / f"module-{len(modules)}", *root, *flags)
            modules.append(stack.enter_context(module))
            return module

        yield start
        assert {module.stop() for module in modules if module.running} <= {0}


@pytest.fixture
def module(new_module):
    return new_module("--retry-time", "10s")


@pytest.fixture
def filer_proxies():
    """Starts proxies in front of filers. Name it before `new_mount`, so that they end last."""
    with ExitStack() as stack:
        yield lambda cluster: stack.enter_context(FilerProxy(cluster.filer))


@pytest.fixture
def host(tmp_path):
    """A host of the test's own, with our mount helper installed."""
    with Container(tmp_path) as container:
        yield container


@pytest.fixture
def place(cluster, folder, filer_proxies, new_mount):
    """An empty folder of the shared cluster, for mounts of a test's own."""
    from place import Place  # Only now is its rewriting registered.
    return Place(cluster, folder, filer_proxies, new_mount)


@pytest.fixture(scope="session")
def weed_mount(cluster, tmp_path_factory):
    with WeedMount(cluster, tmp_path_factory.mktemp("weed") / "mount") as mount:
        yield mount


@pytest.fixture
def here(mount, folder):
    """`folder` in the shared mount, made and empty."""
    (mount / folder).mkdir()
    return mount / folder


@pytest.fixture
def spread(special_clusters):
    """A cluster with two volume servers, to which a test may add one in another data centre."""
    return special_clusters.spread


@pytest.fixture
def remounted(cluster, new_mount, folder):
    """Returns `folder` in a daemon that has cached nothing."""
    return lambda: new_mount(cluster) / folder
