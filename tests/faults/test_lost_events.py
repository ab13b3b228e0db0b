"""Changes whose events never arrive, because the stream broke."""

import os
import threading

import pytest

from harness import wait_until
from harness.waiting import outlast_the_kernel
from harness.filer_proxy import FilerProxy
from reading import opened

# Far less than the 30 s, or the hour, after which caches would expire by themselves.
SOON = 12


def is_known(path):
    """Unlike stat, this takes the word of the kernel's cache of names."""
    try:
        os.close(os.open(path, os.O_PATH))
    except FileNotFoundError:
        return False
    return True


@pytest.mark.both_versions
@pytest.mark.parametrize("consistency", ["close-to-open", "relaxed"])
def test_nothing_stale_outlasts_a_broken_stream(cluster, new_mount, folder, consistency):
    filer = cluster.filer
    for name in ("removed", "rewritten", "kept", "retyped", "deep/er/removed",
                 "moved/inner"):
        filer.put(f"{folder}/{name}", b"old")
    other = new_mount("--root", folder)
    (other / "open").write_bytes(b"old")
    broken = threading.Event()

    with FilerProxy(filer) as proxy:
        proxy.withhold_events(until=broken)
        proxy.withhold_events()
        mount = new_mount("--consistency", consistency, "--root", folder, "--log-level", "debug",
                          filer=proxy.address)
        try:
            mount.wait_for(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
            for path in mount.path.rglob("*"):
                assert path.is_dir() or path.read_bytes() == b"old"
            with opened(mount / "open") as descriptor:
                assert os.pread(descriptor, 10, 0) == b"old"
                filer.delete(f"{folder}/removed")
                filer.delete(f"{folder}/deep/er/removed")
                filer.rename(f"{folder}/moved", f"{folder}/elsewhere")
                filer.put(f"{folder}/rewritten", b"new")
                filer.delete(f"{folder}/retyped")
                filer.put(f"{folder}/retyped/inner", b"new")
                with opened(other / "open", os.O_WRONLY) as writer:
                    os.write(writer, b"new")
                outlast_the_kernel()
                assert is_known(mount / "removed")
                broken.set()

                for name in ("removed", "deep/er/removed", "moved"):
                    wait_until(lambda: not is_known(mount / name), f"{name} to go", SOON)
                wait_until((mount / "retyped/inner").exists, "the file to become a folder", SOON)
                wait_until(lambda: os.pread(descriptor, 3, 0) == b"new", "the open file", SOON)
            assert (mount / "rewritten").read_bytes() == b"new"

            mark = mount.log_mark()
            assert (mount / "kept").read_bytes() == b"old"
            assert not mount.log_lines("rdma read", mark), "an unchanged file lost its pages"
            assert mount.stop() == 0
        finally:
            broken.set()
