"""A cluster's data folders go from the oldest SeaweedFS to the current one, under a live mount."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Cluster, Mount, WeedMount, wait_until, weed
from harness.filer import MODE_DIRECTORY
from harness.filer_proxy import FilerProxy
from reading import MIB, noise, opened
from versions import needs_weed

OLDEST = os.environ.get("SW_OLDEST_WEED")
pytestmark = [needs_weed(4, 41, "all that is tested here"),
              pytest.mark.skipif(not OLDEST, reason="SW_OLDEST_WEED is not set; use ./run test")]

DATA = noise(MIB)
ATIME, MTIME, CTIME = 1_500_000_000_111111111, 1_600_000_000_222222222, 1_700_000_000_333333333


def times(path):
    status = path.stat()
    return status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns


def store_as_the_first_release_did(filer, path, **fields):
    filer.create(path, attributes={"mtime": 1_600_000_000, "inode": 1234}, **fields, extended={
        "x-seaweedfs-vfs-times":
            b"1 1600000000 222222222 1700000000 333333333 1500000000 111111111"})


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    root = tmp_path_factory.mktemp("upgrade")
    cluster = Cluster(root / "cluster")
    cluster.use_program(Path(OLDEST))
    filer = cluster.filer
    with cluster, Mount(f"{filer.address}.{filer.port + 10000}", root / "mount",
                        "--volume-access=filer-proxy", "--fsync-uploads") as mount:
        for name in ("released", "changed-later", "touched-later"):
            store_as_the_first_release_did(filer, f"/{name}", chunks=[filer.upload(DATA)])
        store_as_the_first_release_did(filer, "/released-folder", mode=MODE_DIRECTORY | 0o755)
        (mount / "written").write_bytes(DATA)
        os.utime(mount / "written", ns=(ATIME, MTIME))
        written = times(mount / "written")
        for path in ("/unnumbered/updated", "/unnumbered/renamed"):
            filer.put(path, DATA)
            assert filer.lookup(path).attributes.inode == 0

        cluster.stop()
        cluster.use_program(weed())
        cluster.start()
        yield SimpleNamespace(cluster=cluster, filer=filer, mount=mount, written=written)
        assert mount.stop() == 0
    shutil.rmtree(cluster.volume.data_dir)


def test_times_keep_their_nanoseconds(upgraded, new_mount):
    mount = new_mount(upgraded.cluster)
    assert times(mount / "released") == times(mount / "released-folder") == (ATIME, MTIME, CTIME)
    assert times(mount / "written") == upgraded.written
    assert (mount / "released").read_bytes() == (mount / "written").read_bytes() == DATA


def test_they_outlast_a_later_commit(upgraded, new_mount):
    (new_mount(upgraded.cluster) / "changed-later").chmod(0o600)
    accessed, modified, changed = times(new_mount(upgraded.cluster) / "changed-later")
    assert (accessed, modified) == (ATIME, MTIME) and changed > CTIME


def test_another_clients_later_times_win(upgraded, new_mount, tmp_path):
    with WeedMount(upgraded.cluster, tmp_path / "weed") as other:
        os.utime(other / "touched-later", ns=(MTIME + 5, MTIME + 5))
    _, modified, changed = times(new_mount(upgraded.cluster) / "touched-later")
    assert modified == MTIME + 5 and changed > CTIME


def test_a_mount_that_stayed_up_speaks_to_the_new_filer_as_such(upgraded):
    """The two versions' proxies take different URLs for a synced upload."""
    (upgraded.mount / "afterwards").write_bytes(DATA)
    assert upgraded.filer.get("/afterwards") == DATA


def test_open_things_outlast_the_filers_giving_them_a_number(upgraded, tmp_path):
    filer = upgraded.filer
    with (FilerProxy(filer) as proxy, Mount(proxy.address, tmp_path / "mount") as mount,
          opened(mount / "unnumbered") as folder,
          opened(mount / "unnumbered/updated") as updated,
          opened(mount / "unnumbered/renamed") as renamed):
        mount.wait_for(lambda: proxy.requests("SubscribeMetadata"), "a subscription")
        for path in ("/unnumbered", "/unnumbered/updated"):
            entry = filer.lookup(path)
            entry.attributes.uid = 77
            filer.rpc.call("UpdateEntry", directory=os.path.dirname(path), entry=entry)
        filer.rename("/unnumbered/renamed", "/unnumbered/moved")

        for descriptor, path in ((folder, ""), (updated, "/updated"), (renamed, "/moved")):
            number = filer.lookup(f"/unnumbered{path}").attributes.inode
            wait_until(lambda: os.fstat(descriptor).st_ino == number, f"the number of {path}", 20)
        filer.rename("/unnumbered/moved", "/unnumbered/moved again")
        filer.create("/unnumbered/updated", filer.chunks("/unnumbered/updated"), mode=0o600)
        wait_until(lambda: os.fstat(updated).st_mode & 0o777 == 0o600, "the later event", 20)
        os.fchmod(renamed, 0o640)
        assert filer.lookup("/unnumbered/moved again").attributes.file_mode == 0o640
        assert os.pread(updated, 2 * MIB, 0) == os.pread(renamed, 2 * MIB, 0) == DATA
        assert sorted(os.listdir(folder)) == ["moved again", "updated"]
