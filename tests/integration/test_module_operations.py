"""Each request of the seaweedvfs module, sent by a simulator."""

import errno
import os
import stat
import time

import pytest

from harness import wait_until
from harness.module import BLOCK, MODULE_TIMEOUT, PAGE
from harness.module_protocol import Op
from place import patched
from reading import KIB, MIB, assert_same, noise, raises_errno, store
from writing import stored_names


def test_lookup_and_getattr_describe_what_others_stored(cluster, module, folder):
    cluster.filer.create(f"{folder}/d/f", content=b"hello", mode=0o640,
                         attributes={"uid": 12, "gid": 34, "mtime": 1_000_000_000})
    assert stat.S_ISDIR(module.lookup("/d").mode)
    found = module.lookup("/d/f")
    assert (found.mode, found.size, found.uid, found.gid, found.nlink, found.mtime_sec) == (
        stat.S_IFREG | 0o640, 5, 12, 34, 1, 1_000_000_000)
    assert module.getattr("/d/f") == found


@pytest.mark.parametrize("path", ["/missing", "/missing/below"])
def test_a_missing_name(cluster, module, folder, path):
    for call in (module.lookup, module.getattr, module.readlink, module.unlink, module.rmdir,
                 module.listxattr, lambda path: module.setattr(path, mode=0o600),
                 lambda path: module.getxattr(path, "user.a"),
                 lambda path: module.setxattr(path, "user.a", b"b"),
                 lambda path: module.rename(path, "/new"), lambda path: module.link(path, "/new")):
        with raises_errno(errno.ENOENT):
            call(path)
    assert stored_names(cluster, folder) == []


def test_the_root_can_be_the_filers_own(cluster, new_module, folder):
    module = new_module("--root", "/")
    module.mkdir(folder)
    module.put(f"{folder}/f", b"data")
    assert cluster.filer.get(f"{folder}/f") == b"data"
    assert folder[1:] in module.names("/")
    assert module.setattr("/", mode=stat.S_IFDIR | 0o1777).mode in (0, stat.S_IFDIR | 0o1777)


def test_reads_are_whole_up_to_the_end(cluster, module, folder):
    data = noise(MIB + 123)
    store(cluster.filer, f"{folder}/f", data, 100 * KIB)
    assert_same(module.get("/f"), data)
    assert module.read("/f", 96 * KIB, 8 * KIB) == data[96 * KIB:104 * KIB]
    assert module.read("/f", MIB, 4 * KIB) == data[MIB:]
    assert module.read("/f", 2 * MIB, 4 * KIB) == b""


def test_reads_include_holes_and_unflushed_writes(cluster, module, folder):
    cluster.filer.create(f"{folder}/f", [cluster.filer.upload(b"stored", 8 * KIB)])
    module.write("/f", b"buffered", 20 * KIB)
    assert_same(module.get("/f"), patched(bytes(8 * KIB) + b"stored", 20 * KIB, b"buffered"))


def test_the_tail_of_a_growing_file_can_be_read(module):
    for path in (f"/{number}" for number in range(20)):
        module.put(path, b"stored ")
        module.write(path, b"flushed ", 7)
        module.flush(path)
        tail = module.submit(Op.READ, path, size=PAGE)
        module.write(path, b"racing", 15)
        assert tail.result(MODULE_TIMEOUT).payload in (b"stored flushed ", b"stored flushed racing")


def test_a_read_of_lost_data_fails_instead_of_being_short(cluster, module, folder):
    chunks = store(cluster.filer, f"{folder}/f", noise(BLOCK), BLOCK // 2)
    cluster.delete_needle(chunks[1])
    with raises_errno(errno.EIO):
        module.read("/f")


def test_the_largest_messages(cluster, module, folder):
    if not module.device.carries_largest_messages:
        pytest.skip("a socket's buffer cannot hold 1 MiB; raise net.core.wmem_max, or be root")
    data = noise(9 * MIB)
    path = f"/{'n' * 255}"
    module.create(path)
    for offset in range(0, len(data), MIB):
        module.call(Op.WRITE, path, offset=offset, data=data[offset:offset + MIB])
    module.close(path)
    assert_same(cluster.filer.get(folder + path), data)
    reads = [module.submit(Op.READ, path, offset=offset, size=MIB)
             for offset in range(0, len(data), MIB)]
    assert_same(b"".join(read.result(MODULE_TIMEOUT).payload for read in reads), data)


def test_flush_stores_writes_of_any_alignment(cluster, module, folder):
    expected = bytearray(noise(300 * KIB))
    module.put("/f", bytes(expected))
    for offset, patch in [(1, b"a"), (4095, b"bb"), (len(expected) - 2, b"longer")]:
        module.write("/f", patch, offset)
        expected[offset:offset + len(patch)] = patch
    module.flush("/f")
    assert_same(cluster.filer.get(f"{folder}/f"), expected)


def test_release_does_not_end_other_writers(cluster, module, folder):
    module.create("/f")
    module.write("/f", b"one ")
    module.flush("/f")
    module.write("/f", b"two ", 4)
    module.release("/f")
    module.write("/f", b"three", 8)
    module.close("/f")
    assert cluster.filer.get(f"{folder}/f") == b"one two three"


def test_closing_an_unwritten_file_changes_nothing(cluster, module, folder):
    cluster.filer.create(f"{folder}/f", content=b"data", attributes={"mtime": 1000})
    module.close("/f")
    assert module.getattr("/f").mtime_sec == 1000 and module.get("/f") == b"data"


def test_create(cluster, module, folder):
    made = module.create("/f", 0o4750, uid=12, gid=34)
    assert (made.mode, made.size, made.uid, made.gid) == (stat.S_IFREG | 0o4750, 0, 12, 34)
    assert module.lookup("/f") == made
    assert cluster.filer.lookup(f"{folder}/f").attributes.uid == 12
    assert stat.S_ISREG(module.create("/by-mknod", exclusive=False).mode)


def test_a_taken_name_is_left_alone(cluster, module, folder):
    cluster.filer.put(f"{folder}/f", b"precious")
    module.put("/other")
    for call in (module.create, module.mkdir, lambda path: module.symlink(path, "x"),
                 lambda path: module.mknod(path, stat.S_IFIFO | 0o600),
                 lambda path: module.link("/other", path)):
        with raises_errno(errno.EEXIST):
            call("/f")
    assert cluster.filer.get(f"{folder}/f") == b"precious"


def test_a_create_that_is_not_exclusive_loses_no_data(cluster, module, folder):
    cluster.filer.put(f"{folder}/f", b"precious")
    error = module.submit(Op.CREATE, "/f", mode=stat.S_IFREG | 0o600).exception(MODULE_TIMEOUT)
    assert error is None or isinstance(error, FileExistsError)
    assert module.get("/f") == cluster.filer.get(f"{folder}/f") == b"precious"


def test_mkdir_and_rmdir(cluster, module, folder):
    made = module.mkdir("/d", 0o1750, uid=12, gid=34)
    assert (made.mode, made.uid, made.gid) == (stat.S_IFDIR | 0o1750, 12, 34)
    module.put("/d/f", b"data")
    with raises_errno(errno.ENOTEMPTY):
        module.rmdir("/d")
    assert module.get("/d/f") == b"data"
    module.unlink("/d/f")
    assert stored_names(cluster, f"{folder}/d") == []
    module.rmdir("/d")
    assert module.names("/") == []
    with raises_errno(errno.ENOENT):
        module.create("/d/f")


def test_a_set_gid_folder_passes_on_its_group(module):
    module.mkdir("/d", gid=50)
    module.setattr("/d", mode=stat.S_IFDIR | 0o2775)
    below = module.mkdir("/d/d", uid=7, gid=7)
    assert (below.gid, below.mode) == (50, stat.S_IFDIR | 0o2755)
    for made in (module.create("/d/f", uid=7, gid=7), module.symlink("/d/l", "f", uid=7, gid=7),
                 module.mknod("/d/p", stat.S_IFIFO | 0o600, uid=7, gid=7)):
        assert (made.uid, made.gid, made.mode & stat.S_ISGID) == (7, 50, 0)


def test_setattr_changes_only_what_is_selected(module, new_module):
    module.put("/f", b"data")
    before = module.setattr("/f", mtime_ns=1_500_000_000_123_456_789, atime_ns=-10**9 + 5)
    assert (before.mtime_ns, before.atime_ns) == (1_500_000_000_123_456_789, -10**9 + 5)
    for field, value in [("mode", stat.S_IFREG | 0o600), ("uid", 12), ("gid", 34)]:
        after = module.setattr("/f", **{field: value})
        assert after == before._replace(**{field: value}, ctime_sec=after.ctime_sec,
                                        ctime_nsec=after.ctime_nsec)
        before = after
    assert new_module().lookup("/f") == before
    assert module.setattr("/f").mtime_ns == before.mtime_ns


def test_truncation_sets_the_mtime_and_grows_with_zeros(cluster, module, folder):
    module.put("/f", b"0123456789")
    module.setattr("/f", mtime_ns=10**9)
    start = int(time.time())
    shrunk = module.setattr("/f", size=3)
    assert shrunk.size == 3 and shrunk.mtime_sec >= start
    grown = module.setattr("/f", size=8, mtime_ns=5 * 10**9)
    assert (grown.size, grown.mtime_sec) == (8, 5)
    assert module.get("/f") == cluster.filer.get(f"{folder}/f") == b"012" + bytes(5)


def test_truncation_cuts_unflushed_writes(cluster, module, folder):
    module.create("/f")
    module.write("/f", b"0123456789")
    assert module.setattr("/f", size=4).size == 4
    module.write("/f", b"x", 6)
    module.close("/f")
    assert cluster.filer.get(f"{folder}/f") == b"0123\0\0x"


def test_a_late_flush_keeps_an_mtime_that_was_set(module, new_module):
    module.create("/f")
    module.write("/f", b"as cp -a does")
    module.setattr("/f", mtime_ns=10**18)
    module.close("/f")
    assert new_module().lookup("/f").mtime_ns == 10**18


def test_sizes_include_unflushed_writes(module):
    module.create("/f")
    module.write("/f", b"x" * 1000)
    module.link("/f", "/link")
    module.write("/f", b"y" * 1000, 1000)
    assert [module.lookup(path).size for path in ("/f", "/link")] == [2000, 2000]
    assert [entry.attributes.size for entry in module.readdir("/").entries] == [2000, 2000]
    changed = module.setattr("/f", mode=stat.S_IFREG | 0o600)
    assert changed.ino == 0 or changed.size == 2000


def test_getattr_cannot_shrink_a_file_that_is_being_written(module):
    """The module may apply its answer after that of a later WRITE, so it must give no size."""
    module.create("/f")
    module.write("/f", b"data")
    for offset in range(4, 400, 4):
        write = module.submit(Op.WRITE, "/f", offset=offset, data=b"more")
        assert module.getattr("/f").ino == 0
        write.result(MODULE_TIMEOUT)
    module.close("/f")
    assert wait_until(lambda: module.getattr("/f").size, "attributes", MODULE_TIMEOUT) == 400


def test_rename(cluster, module, folder):
    module.mkdir("/a")
    module.put("/a/f", b"moved")
    module.put("/target", b"replaced")
    module.rename("/a", "/b")
    module.rename("/b/f", "/target")
    assert (module.names("/"), module.names("/b")) == (["b", "target"], [])
    assert module.get("/target") == cluster.filer.get(f"{folder}/target") == b"moved"
    for vacated in ("/a", "/b/f"):
        with raises_errno(errno.ENOENT):
            module.lookup(vacated)


def test_a_folder_replaces_only_an_empty_one(module):
    for path in ("/d", "/empty", "/full"):
        module.mkdir(path)
    module.put("/d/mine")
    module.put("/full/theirs")
    with raises_errno(errno.ENOTEMPTY):
        module.rename("/d", "/full")
    module.rename("/d", "/empty")
    assert (module.names("/empty"), module.names("/full")) == (["mine"], ["theirs"])


@pytest.mark.parametrize("target", ["/absolute/../é", "t" * 4095], ids=["odd", "longest"])
def test_symlinks(module, new_module, target):
    made = module.symlink("/link", target, uid=12, gid=34)
    assert (made.mode, made.size, made.uid, made.gid) == (
        stat.S_IFLNK | 0o777, len(target.encode()), 12, 34)
    assert module.readlink("/link") == new_module().readlink("/link") == target


def test_hard_links_share_their_data(cluster, module, folder):
    module.put("/a", b"one")
    assert (module.link("/a", "/b"), module.link("/b", "/c")) == (2, 3)
    module.write("/b", b"two")
    assert module.read("/a") == b"two"
    module.flush("/c")
    assert cluster.filer.get(f"{folder}/a") == b"two"
    module.release("/b")
    module.unlink("/a")
    assert module.lookup("/c").nlink == 2 and module.get("/c") == b"two"


@pytest.mark.parametrize("kind, device", [
    (stat.S_IFIFO, 0), (stat.S_IFSOCK, 0), (stat.S_IFCHR, os.makedev(1, 3)),
    (stat.S_IFBLK, os.makedev(0xabc, 0xdef12)),
], ids=["fifo", "socket", "char", "block"])
def test_mknod(module, mount, folder, kind, device):
    made = module.mknod("/node", kind | 0o640, device, uid=12, gid=34)
    assert (made.mode, made.rdev, made.uid, made.gid) == (kind | 0o640, device, 12, 34)
    assert module.readdir("/").entries == [(b"node", made)]
    by_fuse = (mount / f"{folder}/node").stat()
    assert (by_fuse.st_mode, by_fuse.st_rdev) == (made.mode, device)


def test_xattrs(module):
    module.put("/f")
    largest = noise(64 * KIB)
    assert module.listxattr("/f") == []
    module.setxattr("/f", "user.empty", b"", os.XATTR_CREATE)
    module.setxattr("/f", "trusted.large", b"small")
    module.setxattr("/f", "trusted.large", largest, os.XATTR_REPLACE)
    assert module.listxattr("/f") == ["trusted.large", "user.empty"]
    assert module.getxattr("/f", "user.empty") == b""
    assert module.getxattr("/f", "trusted.large") == largest
    with raises_errno(errno.EEXIST):
        module.setxattr("/f", "user.empty", b"x", os.XATTR_CREATE)
    module.removexattr("/f", "user.empty")
    assert module.listxattr("/f") == ["trusted.large"]
    for call in (module.getxattr, module.removexattr,
                 lambda path, name: module.setxattr(path, name, b"x", os.XATTR_REPLACE)):
        with raises_errno(errno.ENODATA):
            call("/f", "user.empty")


def test_acls_are_refused_since_nothing_would_enforce_them(module):
    module.put("/f")
    with raises_errno(errno.EOPNOTSUPP):
        module.setxattr("/f", "system.posix_acl_access", b"\2\0\0\0")


def test_statfs(module):
    space = module.statfs()
    assert space.namelen == 255 and space.bsize >= 512
    assert 0 < space.bavail <= space.bfree <= space.blocks and 0 < space.ffree <= space.files


def test_names_at_the_limits(module):
    path = ""
    for _ in range(31):
        path += f"/{'d' * 255}"
        module.mkdir(path)
    names = ["f" * 254, "new\nline %41 é"]
    for name in names:
        module.put(f"{path}/{name}", b"deep")
        assert module.get(f"{path}/{name}") == b"deep"
    assert module.names(path) == names
    with raises_errno(errno.EILSEQ):
        module.create(os.fsdecode(b"/\xff"))
    with raises_errno(errno.ENOENT):
        module.lookup(os.fsdecode(b"/\xff"))


def test_a_file_cannot_outgrow_the_limit(module):
    module.put("/f")
    with raises_errno(errno.EFBIG):
        module.write("/f", b"x", 2**63 - 2)
    with raises_errno(errno.EFBIG):
        module.setattr("/f", size=2**63 - 1)
    assert module.lookup("/f").size == 0


def test_read_only(cluster, module, new_module, folder):
    module.put("/f", b"data")
    module.mkdir("/d")
    reader = new_module("--read-only")
    for change in (lambda: reader.create("/new"), lambda: reader.mkdir("/new"),
                   lambda: reader.symlink("/new", "f"), lambda: reader.link("/f", "/new"),
                   lambda: reader.mknod("/new", stat.S_IFIFO), lambda: reader.rename("/f", "/new"),
                   lambda: reader.write("/f", b"x"), lambda: reader.setattr("/f", size=0),
                   lambda: reader.setxattr("/f", "user.a", b""), lambda: reader.unlink("/f"),
                   lambda: reader.rmdir("/d")):
        with raises_errno(errno.EROFS):
            change()
    with raises_errno(errno.EEXIST):
        reader.create("/f")  # Or else open(O_CREAT) could not open it for reading.
    assert reader.get("/f") == b"data" and stored_names(cluster, folder) == ["d", "f"]
