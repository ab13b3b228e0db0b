"""--volume-access=filer-proxy, whose URLs and tokens differ between versions of the filer."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.locked import FILER_KEYS, VOLUME_KEYS
from reading import MIB, check_file, noise, raises_errno, store
from versions import both_versions, needs_weed

pytestmark = both_versions

DATA = noise(5 * MIB)


@pytest.fixture
def signed(special_clusters):
    """Both the filer and the volume server want tokens, for reads and for writes."""
    return special_clusters.signed_filer


@pytest.fixture
def proxy_mount(new_mount, folder, tmp_path):
    def start(cluster, *flags, keys=""):
        (tmp_path / "security.toml").write_text(keys)
        filer = cluster.filer
        return new_mount(f"{filer.address}.{filer.grpc_address.rpartition(':')[2]}", "--root",
                         folder, "--volume-access=filer-proxy", "--security",
                         tmp_path / "security.toml", *flags)

    return start


@pytest.mark.parametrize("sync", [False, True])
def test_a_signed_cluster(signed, proxy_mount, sync):
    keys = VOLUME_KEYS + FILER_KEYS
    writer = proxy_mount(signed, f"--fsync-uploads={sync}", "--retry-time=20s", keys=keys)
    files = {"large": DATA, **{f"small-{number}": noise(100, number) for number in range(10)}}
    for name, data in files.items():
        (writer / name).write_bytes(data)
    reader = proxy_mount(signed, keys=keys)
    for name, data in files.items():
        check_file(reader / name, data)


@needs_weed(4, 46, "the proxy's check of the filer's tokens")
def test_a_missing_key_of_the_filer_is_named(signed, proxy_mount):
    (proxy_mount(signed, keys=FILER_KEYS) / "file").write_bytes(DATA)
    mount = proxy_mount(signed, "--retry-time=hard", keys=VOLUME_KEYS)
    with raises_errno(errno.EACCES):
        (mount / "file").read_bytes()
    mount.wait_for_log(r"\[jwt.filer_signing.read\] with --security")
    with raises_errno(errno.EACCES):
        (mount / "new").write_bytes(b"refused")
    mount.wait_for_log(r"\[jwt.filer_signing\] with --security")


def test_a_read_waits_for_dead_volume_servers(replicated, proxy_mount, folder):
    for name in ("first", "second"):
        store(replicated.filer, f"{folder}/{name}", DATA, MIB)
    mount = proxy_mount(replicated, "--retry-time=hard")
    assert (mount / "first").read_bytes() == DATA
    for server in replicated.volume_servers:
        server.kill()
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit((mount / "second").read_bytes)
        try:
            mount.wait_for(lambda: reading.done() or mount.log_lines("waiting for as long"),
                           "a wait")
        finally:
            for server in replicated.volume_servers:
                server.start()
        assert reading.result() == DATA


def test_a_read_gets_past_one_dead_replica(replicated, proxy_mount, folder):
    store(replicated.filer, f"{folder}/file", DATA, MIB // 8)
    mount = proxy_mount(replicated)
    replicated.volume_servers[1].kill()
    assert (mount / "file").read_bytes() == DATA


def test_a_damaged_needle_is_not_waited_for(cluster, proxy_mount, folder):
    [chunk] = store(cluster.filer, f"{folder}/file", noise(1000), MIB)
    cluster.volume.corrupt(chunk)
    with raises_errno(errno.EIO):
        (proxy_mount(cluster, "--retry-time=hard") / "file").read_bytes()
