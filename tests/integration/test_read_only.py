"""With --read-only, the mount changes nothing."""

import errno
import os

import pytest

from harness import Mount
from reading import raises_errno

CHANGES = {
    "create": lambda at: os.open(at / "new", os.O_CREAT | os.O_WRONLY),
    "open to write": lambda at: os.open(at / "file", os.O_WRONLY),
    "open to update": lambda at: os.open(at / "file", os.O_RDWR),
    "open to truncate": lambda at: os.open(at / "file", os.O_RDONLY | os.O_TRUNC),
    "truncate": lambda at: os.truncate(at / "file", 0),
    "chmod": lambda at: os.chmod(at / "file", 0o600),
    "chown": lambda at: os.chown(at / "file", 1, 1),
    "utime": lambda at: os.utime(at / "file"),
    "unlink": lambda at: os.unlink(at / "file"),
    "rename": lambda at: os.rename(at / "file", at / "new"),
    "link": lambda at: os.link(at / "file", at / "new"),
    "symlink": lambda at: os.symlink("file", at / "new"),
    "mkfifo": lambda at: os.mkfifo(at / "new"),
    "mkdir": lambda at: os.mkdir(at / "new"),
    "rmdir": lambda at: os.rmdir(at / "folder"),
    "setxattr": lambda at: os.setxattr(at / "file", "user.k", b"v"),
    "removexattr": lambda at: os.removexattr(at / "file", "user.k"),
}


@pytest.fixture(scope="module")
def mount(cluster, tmp_path_factory):
    with Mount(cluster, tmp_path_factory.mktemp("read-only") / "mount", "--read-only") as mount:
        yield mount
        assert mount.stop() == 0


@pytest.mark.parametrize("change", CHANGES)
def test_writes_get_erofs(cluster, mount, folder, change):
    cluster.filer.put(f"{folder}/file", b"unchanged")
    cluster.filer.mkdir(f"{folder}/folder")
    with raises_errno(errno.EROFS):
        CHANGES[change](mount / folder)
    assert cluster.filer.get(f"{folder}/file") == b"unchanged"
    assert (mount / folder / "file").read_bytes() == b"unchanged"


def test_statfs_says_so(mount):
    assert os.statvfs(mount.path).f_flag & os.ST_RDONLY
