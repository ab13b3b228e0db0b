"""Making, moving and removing names."""

import contextlib
import errno
import os
import socket
import stat

import pytest

from harness import wait_until
from harness.waiting import outlast_the_kernel
from reading import opened, raises_errno
from users import needs_root
from writing import RENAME_EXCHANGE, RENAME_NOREPLACE
from writing import needle_exists, rename2, stored_names, vacuum_collection

MAKERS = {
    "create": lambda at, name: os.close(os.open(at / name, os.O_CREAT | os.O_WRONLY)),
    "mkdir": lambda at, name: os.mkdir(at / name),
    "mkfifo": lambda at, name: os.mkfifo(at / name),
    "symlink": lambda at, name: os.symlink("file", at / name),
    "link": lambda at, name: os.link(at / "file", at / name),
    "rename": lambda at, name: os.rename(at / "file", at / name),
}


@pytest.fixture
def tree(here):
    (here / "file").write_bytes(b"file")
    (here / "other").write_bytes(b"other")
    (here / "empty").mkdir()
    (here / "full").mkdir()
    (here / "full/inner").write_bytes(b"inner")
    return here


def test_mkdir_and_rmdir(cluster, folder, here):
    (here / "new").mkdir(0o700)
    assert cluster.filer.lookup(f"{folder}/new").is_directory
    assert (here / "new").stat().st_mode == stat.S_IFDIR | 0o700
    (here / "new").rmdir()
    assert stored_names(cluster, folder) == os.listdir(here) == []


def test_unlink_frees_the_needles(cluster, folder, tree):
    [chunk] = cluster.filer.chunks(f"{folder}/file")
    (tree / "file").unlink()
    assert "file" not in stored_names(cluster, folder) + os.listdir(tree)
    wait_until(lambda: not needle_exists(cluster, chunk), "the needle to go")


@pytest.mark.parametrize("call, names, number", [
    (os.mkdir, ["file"], errno.EEXIST),
    (os.mkdir, ["absent/new"], errno.ENOENT),
    (os.mkdir, ["file/new"], errno.ENOTDIR),
    (os.rmdir, ["full"], errno.ENOTEMPTY),
    (os.rmdir, ["file"], errno.ENOTDIR),
    (os.unlink, ["empty"], errno.EISDIR),
    (os.unlink, ["absent"], errno.ENOENT),
    (os.link, ["file", "other"], errno.EEXIST),
    (os.link, ["empty", "new"], errno.EPERM),
    (os.rename, ["absent", "new"], errno.ENOENT),
    (os.rename, ["file", "empty"], errno.EISDIR),
    (os.rename, ["empty", "file"], errno.ENOTDIR),
    (os.rename, ["empty", "full"], errno.ENOTEMPTY),
    (os.rename, ["full", "full/new"], errno.EINVAL),
], ids=lambda value: getattr(value, "__name__", str(value)))
def test_refusals_change_nothing(cluster, folder, tree, call, names, number):
    with raises_errno(number):
        call(*(tree / name for name in names))
    assert stored_names(cluster, folder) == ["empty", "file", "full", "other"]
    assert cluster.filer.get(f"{folder}/full/inner") == b"inner"


@pytest.mark.parametrize("new", ["new", "empty/new", "other", "full/inner"])
def test_rename_a_file(cluster, folder, tree, new):
    (tree / "file").rename(tree / new)
    assert not (tree / "file").exists() and "file" not in stored_names(cluster, folder)
    assert (tree / new).read_bytes() == cluster.filer.get(f"{folder}/{new}") == b"file"


@pytest.mark.parametrize("new", ["new", "empty", "empty/new", "fuller"])
def test_rename_a_folder_with_a_file_open_in_it(cluster, folder, tree, new):
    with opened(tree / "full/inner", os.O_WRONLY | os.O_APPEND) as descriptor:
        os.write(descriptor, b" before")
        (tree / "full").rename(tree / new)
        os.write(descriptor, b" after")
    assert "full" not in stored_names(cluster, folder)
    assert cluster.filer.get(f"{folder}/{new}/inner") == b"inner before after"


def test_rename_without_replacing(tree):
    with raises_errno(errno.EEXIST):
        rename2(tree / "file", tree / "other", RENAME_NOREPLACE)
    rename2(tree / "file", tree / "new", RENAME_NOREPLACE)
    assert [(tree / name).read_bytes() for name in ("new", "other")] == [b"file", b"other"]


def test_exchange_is_refused(tree):
    with raises_errno(errno.EINVAL):
        rename2(tree / "file", tree / "other", RENAME_EXCHANGE)
    assert [(tree / name).read_bytes() for name in ("file", "other")] == [b"file", b"other"]


@pytest.mark.parametrize("target", ["file", "/not/there", "a b\n%?#é", "x" * 4095],
                         ids=lambda target: target[:10])
def test_symlink(cluster, folder, here, target):
    (here / "link").symlink_to(target)
    assert os.readlink(here / "link") == target
    assert (here / "link").lstat().st_size == len(target.encode())
    assert cluster.filer.lookup(f"{folder}/link").attributes.symlink_target == target


def test_hard_links_share_everything(cluster, folder, tree):
    first, second = tree / "file", tree / "full/link"
    os.link(first, second)
    second.write_bytes(b"through the link")
    second.chmod(0o640)
    os.setxattr(second, "user.k", b"v")
    assert first.stat() == second.stat()
    assert first.stat().st_nlink == 2
    assert os.getxattr(first, "user.k") == b"v"
    assert first.read_bytes() == cluster.filer.get(f"{folder}/file") == b"through the link"


@pytest.mark.parametrize("drop", [os.unlink, lambda path: os.rename(path.with_name("other"), path)],
                         ids=["unlink", "replace"])
def test_data_lives_as_long_as_any_link(cluster, new_mount, folder, collection, drop):
    mount = new_mount(cluster, "--root", folder, "--collection", collection)
    (mount / "first").write_bytes(b"shared")
    (mount / "other").write_bytes(b"other")
    os.link(mount / "first", mount / "second")
    (mount / "second").rename(mount / "moved")
    drop(mount / "first")
    assert (mount / "moved").stat().st_nlink == 1
    vacuum_collection(cluster, collection)
    assert cluster.filer.get(f"{folder}/moved") == b"shared"

    [chunk] = cluster.filer.chunks(f"{folder}/moved")
    (mount / "moved").unlink()
    wait_until(lambda: not needle_exists(cluster, chunk), "the needle to go with the last link")


@needs_root
def test_special_files_survive_a_remount(cluster, new_mount, folder, here):
    device = os.makedev(259, 70000)
    os.mknod(here / "char", stat.S_IFCHR | 0o600, device)
    os.mknod(here / "block", stat.S_IFBLK | 0o600, device)
    os.mknod(here / "plain", stat.S_IFREG | 0o600)
    os.mkfifo(here / "fifo")
    with contextlib.chdir(here), socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    shown = {path.name: path.stat() for path in (new_mount(cluster) / folder).iterdir()}
    assert {name: (stat.S_IFMT(it.st_mode), it.st_rdev) for name, it in shown.items()} == {
        "char": (stat.S_IFCHR, device), "block": (stat.S_IFBLK, device),
        "plain": (stat.S_IFREG, 0), "fifo": (stat.S_IFIFO, 0), "socket": (stat.S_IFSOCK, 0)}


def test_a_fifo_carries_data(here):
    os.mkfifo(here / "fifo")
    with opened(here / "fifo", os.O_RDONLY | os.O_NONBLOCK) as reader:
        (here / "fifo").write_bytes(b"through")
        assert os.read(reader, 100) == b"through"


def test_inode_numbers_hold_across_rename_and_remount(cluster, new_mount, folder):
    for name in ("http", "foreign/http", "foreign/deep/http"):
        cluster.filer.put(f"{folder}/{name}", b"by HTTP")
    mount = new_mount(cluster, "--root", folder)
    (mount / "own").mkdir()
    for name in ("file", "own/file", "victim"):
        (mount / name).write_bytes(b"by the mount")
    moves = {"http": "http2", "foreign": "foreign2", "own": "own2", "file": "victim"}
    below = {"foreign/http": "foreign2/http", "foreign/deep": "foreign2/deep",
             "foreign/deep/http": "foreign2/deep/http", "own/file": "own2/file"}
    expected = {new: (mount / old).stat().st_ino for old, new in (moves | below).items()}
    assert len(set(expected.values())) == len(expected)

    for old, new in moves.items():
        (mount / old).rename(mount / new)
    assert {name: (mount / name).stat().st_ino for name in expected} == expected
    assert mount.stop() == 0
    mount.start()
    assert {name: (mount / name).stat().st_ino for name in expected} == expected


def test_a_new_file_at_an_old_name_gets_a_new_inode_number(cluster, folder, here):
    cluster.filer.put(f"{folder}/name", b"first")
    (here / "name").rename(here / "moved")
    (here / "name").write_bytes(b"second")
    assert (here / "name").stat().st_ino != (here / "moved").stat().st_ino


@pytest.mark.parametrize("name", [
    " a b ", "line\nbreak", "100%", "%2F", "why?", "#1", "a+b&c=d", "back\\slash", "...", "é😀",
    "e\u0301", "x" * 255, "é" * 127 + "x"], ids=lambda name: ascii(name[:10]))
def test_awkward_names(cluster, folder, here, name):
    (here / name).mkdir()
    (here / name / "plain").write_bytes(b"data")
    (here / name / "plain").rename(here / name / name)
    with (here / name / name).open("ab") as file:
        file.write(b" and more")
    assert os.listdir(here / name) == stored_names(cluster, f"{folder}/{name}") == [name]
    assert cluster.filer.get(f"{folder}/{name}/{name}") == b"data and more"
    (here / name / name).unlink()
    (here / name).rmdir()
    assert stored_names(cluster, folder) == []


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("name, number", [
    pytest.param(b"x" * 256, errno.ENAMETOOLONG, id="256 bytes"),
    pytest.param("é".encode() * 128, errno.ENAMETOOLONG, id="128 letters of two bytes"),
    pytest.param(b"\xe9" * 127, errno.ENAMETOOLONG, id="too long once it is encoded"),
    pytest.param(b".sw-rdma-open.v1.mine", errno.EINVAL, id="reserved"),
])
def test_bad_names(cluster, folder, here, maker, name, number):
    (here / "file").touch()
    with raises_errno(number):
        MAKERS[maker](here, os.fsdecode(name))
    assert stored_names(cluster, folder) == ["file"]


# As a program gives each, and as the filer has it.
ODD_NAMES = {
    b"caf\xe9": "\ufdd0café",
    "café".encode(): "café",
    b"\xed\xa0\x80": "\ufdd0\xed\xa0\x80",  # a surrogate
    b"\xc0\xaf": "\ufdd0\xc0\xaf",  # an overlong slash
    b"\xe9" * 126: "\ufdd0" + "é" * 126,
    "\ufdd0plain".encode(): "\ufdd0plain",
    "\ufdd0café".encode(): "\ufdd0\xef\xb7\x90caf\xc3\xa9",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_any_bytes_work_in_a_name(cluster, folder, here, remounted, maker):
    for name in ODD_NAMES:
        (here / "file").touch()
        MAKERS[maker](here, os.fsdecode(name))
    (here / "file").unlink(missing_ok=True)
    assert stored_names(cluster, folder) == sorted(ODD_NAMES.values())
    there = remounted()
    assert sorted(os.listdir(bytes(there))) == sorted(ODD_NAMES)
    for path in list(there.iterdir()):
        path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
    assert stored_names(cluster, folder) == []


def test_any_bytes_work_in_a_link_target(cluster, folder, here, remounted):
    target = b"./caf\xe9//\xff"
    os.mkdir(bytes(here) + b"/caf\xe9")
    (here / os.fsdecode(target)).write_bytes(b"found")
    os.symlink(target, bytes(here / "link"))
    link = remounted() / "link"
    assert (os.readlink(bytes(link)), link.lstat().st_size) == (target, len(target))
    assert link.read_bytes() == b"found"
    stored = cluster.filer.lookup(f"{folder}/link").attributes.symlink_target
    assert stored == "./\ufdd0café//\ufdd0\xff"


def test_another_hosts_removal_reaches_a_name_that_is_not_utf8(place):
    name = os.fsdecode(b"caf\xe9")
    ours, theirs = place.listening_mount("--consistency=relaxed"), place.mount()
    (theirs / name).touch()
    assert (ours / name).exists()
    outlast_the_kernel()
    (theirs / name).unlink()
    wait_until(lambda: not (ours / name).exists(), "the removal", 10)
