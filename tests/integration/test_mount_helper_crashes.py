"""A FUSE daemon dies with its keeper, and its unit starts again while the administrator acts."""

import os

import pytest

from container import SECONDS
from harness import program
from harness.filer_proxy import FilerProxy
from supervised import Supervised

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8)")


@pytest.fixture
def proxy(cluster, folder):
    cluster.filer.put(f"{folder}/file", b"hello")
    with FilerProxy(cluster.filer) as running:
        yield running


@pytest.fixture
def source(host, proxy, folder):
    """What is mounted on /mnt/a."""
    host.mount(f"{proxy.address}:{folder}", "/mnt/a")
    return f"{proxy.address}:{folder}"


def crash(host):
    Supervised(host).kill_all()


def restart(host, until):
    """Does what systemd would, and waits for a line of the log."""
    daemon = host.begin(program("sw-rdma-kd"), "--unit=seaweed-vfs-fuse@mnt-a.service")
    assert any(until in line for line in daemon.stdout)
    return daemon


@pytest.fixture
def waiting_successor(host, proxy, source):
    proxy.refuse("GetFilerConfiguration")
    crash(host)
    return restart(host, until="waiting up to")


def test_a_remount_outlasts_the_daemon(host, source):
    host.run("mount", "-o", "remount,ro,noexec", "/mnt/a")
    crash(host)
    restart(host, until="mounted filer")
    assert {"ro", "noexec"} <= host.flags()


def test_nothing_is_written_under_the_mount_meanwhile(host, proxy, waiting_successor):
    assert "not connected" in host.run("touch", "/mnt/a/local", status=1)
    proxy.heal()
    assert any("mounted filer" in line for line in waiting_successor.stdout)
    assert host.mounts() == ["/mnt/a"]
    assert (host / "/mnt/a/file").read_bytes() == b"hello"


def test_mounting_by_hand_meanwhile_mounts_once(host, proxy, source, waiting_successor):
    mounting = host.begin("mount", "-t", "seaweedvfs", source, "/mnt/a")
    assert waiting_successor.wait(SECONDS) == 0
    proxy.heal()
    assert mounting.communicate(timeout=SECONDS)[0] == ""
    assert host.mounts() == ["/mnt/a"] and len(host.processes()) == 1


def test_umount_meanwhile_ends_the_successor(host, waiting_successor):
    host.run("umount", "/mnt/a")
    assert waiting_successor.wait(SECONDS) == 0
    assert host.mounts() == []


def test_a_dead_mount_that_was_unmounted_stays_away(host, source):
    crash(host)
    host.run("umount", "/mnt/a")
    assert restart(host, until="nothing to mount").wait(SECONDS) == 0
    assert host.mounts() == []
