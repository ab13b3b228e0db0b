"""Modes, owners, times and extended attributes."""

import errno
import mmap
import os
import random
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.filer import MODE_DIRECTORY
from reading import KIB, noise, opened, raises_errno
from users import as_user, needs_root
from writing import KEEP_SIZE, PUNCH_HOLE, fallocate

ALICE, BOB, STAFF = 1001, 1002, 2000
LONG_AGO = 1_000_000_000_123_456_789


@pytest.fixture
def file(here):
    (here / "file").write_bytes(b"content")
    return here / "file"


def times(path):
    shown = path.lstat()
    return shown.st_atime_ns, shown.st_mtime_ns, shown.st_ctime_ns


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def test_chmod(here, remounted):
    modes = [0, 0o640, 0o1777, 0o2750, 0o4711, 0o7777]
    for mode in modes:
        (here / f"file-{mode}").touch()
        (here / f"folder-{mode}").mkdir()
        for kind in ("file", "folder"):
            (here / f"{kind}-{mode}").chmod(mode)
    for view in (here, remounted()):
        for kind in ("file", "folder"):
            assert [permissions(view / f"{kind}-{mode}") for mode in modes] == modes


@needs_root
def test_chown(here, file, remounted):
    (here / "link").symlink_to("file")
    os.chown(file, ALICE, -1)
    os.chown(file, -1, 2**32 - 2)
    os.lchown(here / "link", BOB, STAFF)
    for view in (here, remounted()):
        assert [owner(view / "file"), owner(view / "link")] == [(ALICE, 2**32 - 2), (BOB, STAFF)]


def test_times_keep_their_nanoseconds(here, remounted):
    moments = [0, 1, LONG_AGO, -1_500_000_001, 2**33 * 10**9 + 999_999_999]
    makers = {"file": lambda path: path.write_bytes(b"data"), "folder": os.mkdir,
              "link": lambda path: path.symlink_to("nowhere")}
    for kind, make in makers.items():
        make(here / kind)
        for moment in moments:
            path = here / f"{kind} {moment}"
            make(path)
            os.utime(path, ns=(moment + 7, moment), follow_symlinks=False)
            assert times(path)[:2] == (moment + 7, moment)
    expected = {path.name: times(path) for path in here.iterdir()}
    assert {path.name: times(path) for path in remounted().iterdir()} == expected


def write(path):
    with opened(path, os.O_WRONLY) as descriptor:
        os.write(descriptor, b"new")


def write_mapped(path):
    with opened(path, os.O_RDWR) as descriptor, mmap.mmap(descriptor, 0) as mapping:
        mapping[:3] = b"new"
        mapping.flush()


def punch(path):
    with opened(path, os.O_WRONLY) as descriptor:
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, 0, 2)


def rename_and_back(path):
    path.rename(path.with_name("away")).rename(path)


@pytest.mark.parametrize("change, moves_mtime", [
    (write, True), (write_mapped, True), (punch, True), (rename_and_back, False),
    pytest.param(lambda path: os.truncate(path, 2), True, id="truncate"),
    pytest.param(lambda path: path.chmod(0o600), False, id="chmod"),
    pytest.param(lambda path: os.chown(path, os.geteuid(), os.getegid()), False, id="chown"),
    pytest.param(lambda path: os.link(path, path.with_name("link")), False, id="link"),
    pytest.param(lambda path: os.setxattr(path, "user.k", b"v"), False, id="setxattr"),
])
def test_changes_move_the_ctime(file, remounted, change, moves_mtime):
    os.utime(file, ns=(LONG_AGO, LONG_AGO))
    before = time.time_ns()
    change(file)
    _, mtime, ctime = times(file)
    assert before <= ctime <= time.time_ns()
    assert before <= mtime <= ctime if moves_mtime else mtime == LONG_AGO
    assert times(remounted() / "file") == times(file)


def test_reading_and_closing_change_no_time(here):
    with opened(here / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"content")
        before = times(here / "file")
    with opened(here / "file", os.O_RDWR) as descriptor:
        os.read(descriptor, 100)
        os.fsync(descriptor)
    assert times(here / "file") == before


@pytest.mark.parametrize("change", [
    pytest.param(lambda at: (at / "new").touch(), id="create"),
    pytest.param(lambda at: (at / "new").mkdir(), id="mkdir"),
    pytest.param(lambda at: (at / "file").unlink(), id="unlink"),
    pytest.param(lambda at: (at / "file").rename(at / "new"), id="rename"),
])
def test_a_folders_mtime_follows_its_names(here, file, change):
    os.utime(here, ns=(LONG_AGO, LONG_AGO))
    before = time.time_ns()
    change(here)
    assert here.stat().st_mtime_ns >= before


@needs_root
def test_permissions_are_enforced(here, file):
    os.chown(file, ALICE, STAFF)
    file.chmod(0o640)
    here.chmod(0o755)
    (here / "private").mkdir(0o700)
    with as_user(ALICE, here), opened("file", os.O_RDWR):
        os.chmod("file", 0o440)
        with raises_errno(errno.EPERM):
            os.chown("file", BOB, -1)
    with as_user(BOB, here, [STAFF]), opened("file") as descriptor:
        assert os.read(descriptor, 100) == b"content"
    with as_user(BOB, here):
        for number, call, *arguments in [
                (errno.EACCES, os.open, "file", os.O_RDONLY),
                (errno.EACCES, os.truncate, "file", 0),
                (errno.EACCES, os.setxattr, "file", "user.k", b"v"),
                (errno.EACCES, os.unlink, "file"),
                (errno.EACCES, os.mkdir, "new"),
                (errno.EACCES, os.listdir, "private"),
                (errno.EACCES, os.stat, "private/anything"),
                (errno.EPERM, os.chmod, "file", 0o777),
                (errno.EPERM, os.utime, "file", (1, 1))]:
            with raises_errno(number):
                call(*arguments)


@needs_root
def test_a_new_file_is_its_makers_and_writable_whatever_its_mode(here):
    here.chmod(0o777)
    with as_user(ALICE, here), open(os.open("file", os.O_WRONLY | os.O_CREAT, 0o400), "wb") as file:
        file.write(b"data")
    assert (owner(here / "file"), (here / "file").read_bytes()) == ((ALICE, ALICE), b"data")


@needs_root
def test_a_set_gid_folder_passes_on_its_group(here):
    os.chown(here, 0, STAFF)
    here.chmod(0o2777)
    with as_user(ALICE, here):
        os.mkdir("folder", 0o700)
        os.mknod("folder/file", 0o600)
    assert owner(here / "folder") == owner(here / "folder/file") == (ALICE, STAFF)
    assert (permissions(here / "folder"), permissions(here / "folder/file")) == (0o2700, 0o600)


@needs_root
def test_a_sticky_folder_protects_others_files(here, file):
    here.chmod(0o1777)
    os.chown(file, ALICE, ALICE)
    with as_user(BOB, here):
        with raises_errno(errno.EPERM):
            os.unlink("file")
        with raises_errno(errno.EPERM):
            os.rename("file", "mine")
    with as_user(ALICE, here):
        os.unlink("file")


@needs_root
@pytest.mark.parametrize("change", [write, punch, lambda path: os.truncate(path, 1)],
                         ids=["write", "punch", "truncate"])
def test_changing_a_program_drops_its_set_id_bits(here, file, change):
    here.chmod(0o755)
    file.chmod(0o6777)
    with as_user(ALICE, here):
        change("file")
    assert permissions(file) == 0o777


@pytest.mark.parametrize("name", ["file", "."])
def test_xattrs(here, file, remounted, name):
    values = {"user.text": b"text", "user.empty": b"", "user.é ?": bytes(range(256)),
              "user.largest": noise(64 * KIB), "user." + "n" * 250: b"longest name"}
    for key, value in (values | {"user.gone": b"soon"}).items():
        os.setxattr(here / name, key, b"first", os.XATTR_CREATE)
        os.setxattr(here / name, key, value, os.XATTR_REPLACE)
    os.removexattr(here / name, "user.gone")
    file.write_bytes(b"rewritten")
    for path in (here / name, remounted() / name):
        assert {key: os.getxattr(path, key) for key in os.listxattr(path)} == values


@pytest.mark.parametrize("number, call, arguments", [
    pytest.param(errno.EEXIST, os.setxattr, ["user.k", b"", os.XATTR_CREATE], id="create"),
    pytest.param(errno.ENODATA, os.setxattr, ["user.no", b"", os.XATTR_REPLACE], id="replace"),
    pytest.param(errno.ENODATA, os.removexattr, ["user.no"], id="remove"),
    pytest.param(errno.E2BIG, os.setxattr, ["user.k", bytes(64 * KIB + 1)], id="long value"),
    pytest.param(errno.ERANGE, os.setxattr, ["user." + "n" * 251, b""], id="long name"),
    pytest.param(errno.EINVAL, os.setxattr, ["user.", b""], id="no name"),
    pytest.param(errno.EILSEQ, os.setxattr, [b"user.caf\xe9", b""], id="not UTF-8"),
    pytest.param(errno.EOPNOTSUPP, os.setxattr, ["other.k", b""], id="namespace"),
])
def test_refused_xattrs(file, number, call, arguments):
    os.setxattr(file, "user.k", b"v")
    with raises_errno(number):
        call(file, *arguments)
    assert {key: os.getxattr(file, key) for key in os.listxattr(file)} == {"user.k": b"v"}


def test_room_for_xattrs_is_limited(file):
    for index in range(4):
        os.setxattr(file, f"user.{index}", noise(60 * KIB))
    with raises_errno(errno.ENOSPC):
        os.setxattr(file, "user.more", noise(60 * KIB))
    os.removexattr(file, "user.0")
    os.setxattr(file, "user.more", noise(60 * KIB))


@needs_root
def test_a_user_gets_into_a_new_mount_whose_root_keeps_changing(place):
    place.filer.create(place.path("file"), content=b"hello")
    done = threading.Event()

    def touch_root():
        while not done.is_set():
            place.filer.create(place.folder, mode=MODE_DIRECTORY | 0o755,
                               attributes={"mtime": random.randrange(1 << 30)})

    with ThreadPoolExecutor() as pool:
        touching = pool.submit(touch_root)
        try:
            for _ in range(20):
                mount = place.mount()
                with opened(mount.path, os.O_PATH) as root, as_user(ALICE, "/"):
                    assert os.stat("file", dir_fd=root).st_size == 5
                mount.stop()
        finally:
            done.set()
        touching.result()
