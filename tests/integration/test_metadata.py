"""Lookup, attributes, links, extended attributes and statfs."""

import ctypes
import errno
import os
import stat

import pytest

from harness import filer as modes
from reading import MIB, noise, raises_errno

LIBC = ctypes.CDLL(None, use_errno=True)


@pytest.fixture
def filer(cluster):
    return cluster.filer


def test_attributes(filer, mount, folder):
    filer.create(f"{folder}/file", [filer.upload(noise(5000))], mode=0o604, attributes={
        "uid": 1234, "gid": 5678, "mtime": 1_600_000_000, "inode": 987_654_321_012})
    found = (mount / f"{folder}/file").stat()
    assert (found.st_mode, found.st_uid, found.st_gid) == (stat.S_IFREG | 0o604, 1234, 5678)
    assert (found.st_size, found.st_nlink, found.st_ino) == (5000, 1, 987_654_321_012)
    assert found.st_mtime_ns == 1_600_000_000 * 10**9
    assert found.st_blocks * 512 >= 5000


@pytest.mark.parametrize("mtime", [-86_400, 1, 1 << 33])
def test_times_outside_32_bits(filer, mount, folder, mtime):
    filer.create(f"{folder}/file", attributes={"mtime": mtime})
    assert (mount / f"{folder}/file").stat().st_mtime == mtime


@pytest.mark.parametrize("mode, shown", [
    (0o000, "----------"),
    (0o7755, "-rwsr-sr-t"),
    (modes.MODE_SETUID | 0o755, "-rwsr-xr-x"),
    (modes.MODE_SETGID | 0o755, "-rwxr-sr-x"),
    (modes.MODE_DIRECTORY | 0o750, "drwxr-x---"),
    (modes.MODE_DIRECTORY | modes.MODE_STICKY | 0o777, "drwxrwxrwt"),
    (modes.MODE_FIFO | 0o644, "prw-r--r--"),
    (modes.MODE_SOCKET | 0o644, "srw-r--r--"),
    (modes.MODE_DEVICE | 0o660, "brw-rw----"),
    (modes.MODE_CHAR_DEVICE | 0o660, "crw-rw----"),
    (modes.MODE_DEVICE | modes.MODE_CHAR_DEVICE | 0o600, "crw-------"),
])
def test_types_and_mode_bits(filer, mount, folder, mode, shown):
    filer.create(f"{folder}/node", mode=mode)
    assert stat.filemode((mount / f"{folder}/node").lstat().st_mode) == shown


def test_device_numbers(filer, mount, folder):
    filer.create(f"{folder}/disk", mode=modes.MODE_DEVICE | 0o600, attributes={"rdev": 1_050_668})
    assert (mount / f"{folder}/disk").stat().st_rdev == os.makedev(8, 300)


def test_the_root_is_a_folder(filer, mount, folder):
    filer.mkdir(folder)
    assert mount.path.is_dir()
    assert folder[1:] in os.listdir(mount.path)


def test_inode_numbers_differ_between_files_and_agree_between_mounts(
        cluster, filer, mount, new_mount, folder):
    for number in range(20):
        filer.put(f"{folder}/{number}", b"x")

    def inodes(of, order):
        return {number: (of / f"{folder}/{number}").stat().st_ino for number in order}

    first = inodes(mount, range(20))
    assert len(set(first.values()) - {0}) == 20
    assert inodes(new_mount(cluster), reversed(range(20))) == first


def test_files_that_share_a_stored_inode_stay_apart(filer, mount, folder):
    for name in ("one", "another"):
        filer.create(f"{folder}/{name}", content=name.encode(), attributes={"inode": 4242})
    with (mount / f"{folder}/one").open() as one, (mount / f"{folder}/another").open() as another:
        assert (one.read(), another.read()) == ("one", "another")


def test_a_hard_link_outlives_the_name_that_was_seen_first(filer, mount, folder):
    chunks = [filer.upload(b"shared")]
    link = {"hard_link_id": os.urandom(16) + b"\1", "hard_link_counter": 2}
    for name in ("first", "second"):
        filer.create(f"{folder}/{name}", chunks, **link)
    assert (mount / f"{folder}/first").samefile(mount / f"{folder}/second")

    filer.delete(f"{folder}/first")

    assert (mount / f"{folder}/second").read_bytes() == b"shared"


@pytest.mark.parametrize("name", [
    "with space", "-dash", ".hidden", "...", "per%20cent", "a?b#c&d+e", "back\\slash",
    "new\nline", "日本語 🌊", "n" * 255], ids=lambda name: ascii(name[:12]))
def test_awkward_names(filer, mount, folder, name):
    filer.create(f"{folder}/{name}/{name}", [filer.upload(b"found")])
    assert os.listdir(mount / folder) == [name]
    assert (mount / f"{folder}/{name}/{name}").read_bytes() == b"found"


def test_a_deep_path(filer, mount, folder):
    path = folder + "/down" * 100
    filer.create(path, content=b"bottom")
    assert (mount / path).read_bytes() == b"bottom"


@pytest.mark.parametrize("name, number", [
    ("absent", errno.ENOENT),
    ("absent/below", errno.ENOENT),
    ("FILE", errno.ENOENT),
    (os.fsdecode(b"not utf-8 \xff"), errno.ENOENT),
    ("file/below", errno.ENOTDIR),
    ("n" * 256, errno.ENAMETOOLONG),
], ids=lambda value: ascii(value)[:14])
def test_failed_lookups(filer, mount, folder, name, number):
    filer.create(f"{folder}/file")
    with raises_errno(number):
        (mount / f"{folder}/{name}").stat()


@pytest.mark.parametrize("target", ["file", "/absolute/and/dangling", "é" * 2000], ids=len)
def test_readlink(filer, mount, folder, target):
    filer.create(f"{folder}/link", mode=modes.MODE_SYMLINK | 0o777,
                 attributes={"symlink_target": target})
    assert os.readlink(mount / f"{folder}/link") == target
    assert (mount / f"{folder}/link").lstat().st_size == len(target.encode())


def test_following_a_symlink(filer, mount, folder):
    filer.create(f"{folder}/real/file", content=b"reached")
    filer.create(f"{folder}/link", mode=modes.MODE_SYMLINK | 0o777,
                 attributes={"symlink_target": "real"})
    assert (mount / f"{folder}/link/file").read_bytes() == b"reached"


@pytest.mark.parametrize("mode", [0o644, modes.MODE_DIRECTORY | 0o755], ids=["file", "folder"])
def test_xattrs(filer, mount, folder, mode):
    values = {"user.text": b"value", "user.empty": b"", "user.large": noise(65_536)}
    filer.create(f"{folder}/node", mode=mode, extended={
        "Seaweed-Not-An-Xattr": b"hidden", **{f"xattr-{name}": values[name] for name in values}})
    path = mount / f"{folder}/node"
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == values
    with raises_errno(errno.ENODATA):
        os.getxattr(path, "user.absent")


def test_a_file_without_xattrs(filer, mount, folder):
    filer.put(f"{folder}/file", b"x")
    assert os.listxattr(mount / f"{folder}/file") == []


def test_xattr_sizes_and_short_buffers(filer, mount, folder):
    filer.create(f"{folder}/file", extended={"xattr-user.k": b"12345"})
    path = bytes(mount / f"{folder}/file")
    none, short = (None, ctypes.c_size_t(0)), (ctypes.create_string_buffer(4), ctypes.c_size_t(4))
    assert LIBC.getxattr(path, b"user.k", *none) == 5
    assert LIBC.listxattr(path, *none) == len(b"user.k\0")
    assert (LIBC.getxattr(path, b"user.k", *short), ctypes.get_errno()) == (-1, errno.ERANGE)
    assert (LIBC.listxattr(path, *short), ctypes.get_errno()) == (-1, errno.ERANGE)


def test_statfs_shows_the_clusters_space(encrypting, new_mount):
    found = os.statvfs(new_mount(encrypting).path)
    space = encrypting.filer.rpc.call("Statistics")
    assert found.f_blocks * found.f_frsize == pytest.approx(space.total_size, abs=MIB)
    assert 0 < found.f_bavail <= found.f_bfree <= found.f_blocks
    assert (found.f_blocks - found.f_bfree) * found.f_frsize == pytest.approx(
        space.used_size, abs=64 * MIB)
    assert found.f_namemax == 255


@pytest.mark.both_versions
def test_what_the_filer_makes_itself_has_a_ctime(cluster, mount, folder):
    cluster.filer.put(f"{folder}/implied/uploaded", b"data")
    for name in ("implied", "implied/uploaded"):
        status = (mount / f"{folder}/{name}").stat()
        assert status.st_ctime_ns == status.st_mtime_ns > 10**18


@pytest.mark.both_versions
@pytest.mark.parametrize("flags, chosen, expected", [
    ((), None, b"true"), ((), b"false", b"false"), (("--read-only",), None, None)])
def test_a_mount_of_a_bucket_asks_the_filer_to_keep_its_empty_folders(
        cluster, new_mount, collection, flags, chosen, expected):
    key, bucket = "Seaweed-X-Amz-Allow-Empty-Folders", f"/buckets/b{collection}"
    cluster.filer.create(bucket, mode=modes.MODE_DIRECTORY | 0o777,
                         extended={key: chosen} if chosen else {})
    assert os.listdir(new_mount(cluster, "--root", bucket, *flags).path) == []
    assert cluster.filer.lookup(bucket).extended.get(key) == expected
