"""What a program sees through a descriptor or a mode that another host has just outdated."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from harness import wait_until
from harness.racing import together
from place import append, overwrite
from reading import MIB, opened, raises_errno

pytestmark = pytest.mark.both_versions

APPENDING = os.O_WRONLY | os.O_APPEND
NOBODY = 65534


def slow_to_hear(place):
    """A mount whose events each come a moment late."""
    def delay(message):
        if message.HasField("event_notification"):
            time.sleep(0.1)
        return True

    proxy = place.proxy()
    proxy.edit_stream(delay)
    return place.mount(via=proxy)


def test_a_file_that_keeps_shrinking_shows_no_zeros(place):
    place.put("file", b"x" * 3000)
    ours, theirs = place.mount() / "file", place.mount() / "file"
    done = threading.Event()

    def change():
        try:
            for size in range(1, 300):
                append(theirs, b"x" * 2000)
                os.truncate(theirs, size + 1)
                os.truncate(theirs, size)
        finally:
            done.set()
        return set()

    def follow():
        seen = set()
        with opened(ours) as file:
            while not done.is_set():
                try:
                    seen |= set(os.pread(file, 4096, 0))
                except OSError as error:
                    assert error.errno == errno.ESTALE
        return seen

    assert set().union(*together([change, follow, follow, follow])) == {ord("x")}


@pytest.mark.parametrize("others", [0, 1], ids=["closed", "open"])
def test_a_file_that_keeps_growing_is_read_as_far_as_it_went_at_open(place, others):
    place.put("log", b"")
    ours, theirs = place.mount() / "log", place.mount() / "log"
    acknowledged, done = [0], threading.Event()

    def grow():
        while not done.is_set():
            append(theirs, b"x")
            acknowledged[0] += 1

    def count_short_reads():
        short = 0
        try:
            for _ in range(1000):
                least = acknowledged[0]
                with opened(ours) as log:
                    short += len(os.read(log, 1 << 20)) < least
        finally:
            done.set()
        return short

    with ExitStack() as stack:
        for _ in range(others):
            stack.enter_context(opened(ours))
        assert together([grow, count_short_reads])[1] == 0


def test_a_pending_append_hides_none_of_another_hosts(place):
    place.put("log", b"start\n")
    ours, theirs = place.deaf_mount() / "log", place.mount() / "log"
    with opened(ours, os.O_RDWR | os.O_APPEND) as log:
        os.write(log, b"ours\n")
        append(theirs, b"a longer line of theirs\n")
        with opened(ours) as _:  # which asks the filer
            seen = os.pread(log, 100, 0)
    assert seen == place.filer.get(place.path("log"))
    assert sorted(seen.split(b"\n")) == [b"", b"a longer line of theirs", b"ours", b"start"]


def test_a_follower_beside_an_appender_sees_each_line_where_it_stays(place):
    place.put("log", b"")
    ours, theirs = place.mount() / "log", place.mount() / "log"
    followed = []
    with opened(ours, APPENDING) as log, opened(ours) as follower:
        append(theirs, b"so that the file is known to be shared\n")
        wait_until(lambda: os.fstat(follower).st_size, "the first line")
        for number in range(10):
            os.write(log, b"ours %d\n" % number)
            os.fstat(follower)
            followed.append(os.read(follower, 4096))
            append(theirs, b"a longer line of theirs %d\n" % number)
        os.fsync(log)
        stored = place.filer.get(place.path("log"))
        wait_until(lambda: os.fstat(follower).st_size == len(stored), "the last line")
        assert b"".join(followed) + os.read(follower, 4096) == stored


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_an_append_under_a_lock_can_be_read_back(place, lock):
    place.put("log", b"")
    expected = b""
    with (opened(place.deaf_mount() / "log", os.O_RDWR | os.O_APPEND) as first,
          opened(place.mount() / "log", os.O_RDWR | os.O_APPEND) as second):
        for number, log in enumerate([first, second] * 30):
            lock(log, fcntl.LOCK_EX)
            expected += b"record %d\n" % number
            os.write(log, b"record %d\n" % number)
            assert os.pread(log, 4096, 0) == expected
            lock(log, fcntl.LOCK_UN)


def test_sendfile_finds_the_end_of_a_file_that_has_shrunk(place, tmp_path):
    place.put("file", b"the old")
    with opened(place.deaf_mount() / "file", os.O_RDWR) as file:
        assert os.pread(file, 100, 0) == b"the old"
        (place.mount() / "file").write_bytes(b"new")
        fcntl.flock(file, fcntl.LOCK_EX)
        with (tmp_path / "sent").open("wb") as sent:
            os.sendfile(sent.fileno(), file, 0, 100)
    assert (tmp_path / "sent").read_bytes() == b"new"


def test_a_read_beyond_the_end_of_a_file_that_has_shrunk_gives_nothing(place):
    place.put("file", b"x" * MIB)
    with opened(place.deaf_mount() / "file", os.O_RDWR) as file:
        os.truncate(place.mount() / "file", 5000)
        fcntl.flock(file, fcntl.LOCK_EX)
        found = [os.pread(file, 100, offset) for offset in (MIB // 2, 8192, 4990)]
    assert found == [b"", b"", b"x" * 10]


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "shared"])
def test_a_write_can_be_read_back_while_others_read_its_page(place, shared):
    place.put("file", bytes(8192))
    ours, theirs = place.mount() / "file", place.mount() / "file"
    done = threading.Event()

    def count_old_reads(offset):
        old = 0
        try:
            for number in range(500):
                with opened(ours, os.O_RDWR) as file:
                    os.pwrite(file, b"%08d" % number, offset)
                    old += os.pread(file, 8, offset) != b"%08d" % number
        finally:
            done.set()
        return old

    def read():
        while not done.is_set():
            ours.read_bytes()

    def change():
        while shared and not done.is_set():
            overwrite(theirs, 8000, os.urandom(8))

    writers = [partial(count_old_reads, offset) for offset in (0, 100, 200)]
    assert together([*writers, read, read, change])[:3] == [0, 0, 0]


def test_a_reader_does_not_let_another_host_into_the_middle_of_an_append(place):
    place.put("log", b"")
    ours, theirs = place.mount() / "log", place.mount() / "log"
    record, done = b"o" * 1_500_001 + b"\n", threading.Event()

    def append_records():
        try:
            with opened(ours, APPENDING) as log:
                for _ in range(25):
                    os.write(log, record)
                    time.sleep(0.02)
        finally:
            done.set()

    def append_lines():
        with opened(theirs, APPENDING | os.O_SYNC) as log:
            while not done.is_set():
                os.write(log, b"theirs\n")

    def follow():
        with opened(ours) as log:
            while not done.is_set():
                os.pread(log, 1, 1 << 40)

    together([append_records, append_lines, follow])
    lines = place.filer.get(place.path("log")).splitlines(keepends=True)
    assert {len(line) for line in lines} <= {len(record), len(b"theirs\n")}


def test_a_follower_costs_a_host_that_is_alone_no_commit(place):
    proxy = place.proxy()
    path = place.mount(via=proxy) / "log"
    with opened(path, APPENDING | os.O_CREAT) as log, opened(path) as follower:
        for _ in range(100):
            os.write(log, b"line\n")
            assert os.read(follower, 100) == b"line\n"
    assert len(proxy.requests("UpdateEntry")) < 10


def test_a_lock_finds_a_file_that_has_just_been_changed_and_renamed(place):
    theirs = place.mount()
    (theirs / "file").write_bytes(b"old")
    with opened(slow_to_hear(place) / "file", os.O_RDWR) as file:
        assert os.pread(file, 100, 0) == b"old"
        overwrite(theirs / "file", 0, b"new")
        os.rename(theirs / "file", theirs / "moved")
        fcntl.flock(file, fcntl.LOCK_EX)
        assert os.pread(file, 100, 0) == b"new"


def test_whoever_locks_a_removed_lock_file_can_tell(place):
    ours, theirs = slow_to_hear(place) / "lock", place.mount() / "lock"
    for _ in range(3):
        theirs.touch()
        with opened(ours, os.O_RDWR) as file:
            theirs.unlink()
            fcntl.flock(file, fcntl.LOCK_EX)
            assert not ours.exists()
            assert os.fstat(file).st_nlink == 0


@pytest.mark.parametrize("before, after, expected", [
    (0o644, 0o4755, 0o755), (0o4777, 0o600, 0o600), (0o644, 0o2755, 0o755), (0o644, 0o2644, 0o2644),
])
def test_chown_goes_by_the_mode_that_the_file_has_now(place, before, after, expected):
    ours, theirs = place.deaf_mount() / "file", place.mount() / "file"
    theirs.touch()
    theirs.chmod(before)
    ours.stat()
    theirs.chmod(after)
    os.chown(ours, os.getuid(), os.getgid())
    assert place.filer.lookup(place.path("file")).attributes.file_mode & 0o7777 == expected


OPEN_AFTER_A_PAUSE = f"""
import os, sys
os.chdir(sys.argv[1])
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
os.stat("file")
print(flush=True)
input()
try:
    os.open("file", int(sys.argv[2]))
except OSError as error:
    sys.exit(error.errno)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_WRONLY])
def test_open_goes_by_the_mode_that_the_file_has_now(place, flags):
    theirs = place.mount()
    theirs.path.chmod(0o755)
    (theirs / "file").touch()
    (theirs / "file").chmod(0o666)
    command = [sys.executable, "-c", OPEN_AFTER_A_PAUSE, place.deaf_mount().path, str(flags)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        assert user.stdout.readline() == b"\n"
        (theirs / "file").chmod(0o600)
        user.communicate(b"\n")
    assert user.returncode == errno.EACCES


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_an_open_that_is_refused_leaves_no_old_size_behind(place):
    theirs = place.mount()
    theirs.path.chmod(0o755)
    (theirs / "file").write_bytes(b"x")
    ours = place.deaf_mount()
    command = [sys.executable, "-c", OPEN_AFTER_A_PAUSE, ours.path, str(os.O_RDONLY)]
    with (opened(ours / "file", os.O_RDWR) as file,
          subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user):
        assert user.stdout.readline() == b"\n"
        (theirs / "file").chmod(0o600)
        user.communicate(b"\n")
        os.posix_fallocate(file, 0, 8192)
        assert (user.returncode, os.fstat(file).st_size) == (errno.EACCES, 8192)


def test_an_open_folder_that_another_host_has_removed_is_empty(place):
    ours, theirs = place.listening_mount(), place.mount()
    (theirs / "top/folder").mkdir(parents=True)
    (theirs / "top/folder/file").touch()
    with opened(ours / "top/folder") as folder:
        assert os.listdir(folder) == ["file"]
        subprocess.run(["rm", "-r", theirs / "top"], check=True)
        for pause in (0, 2.5):  # The kernel keeps the folder's name and mode for a while.
            time.sleep(pause)
            for call in (os.unlink, os.stat, os.rmdir):
                with raises_errno(errno.ENOENT):
                    call("file", dir_fd=folder)
            assert os.listdir(folder) == []


def test_several_hosts_can_remove_one_tree(place):
    mounts = [place.listening_mount() for _ in range(3)]
    for _ in range(5):
        for folder in range(4):
            (mounts[0] / f"tree/{folder}/inner").mkdir(parents=True)
            for file in range(6):
                (mounts[0] / f"tree/{folder}/inner/{file}").touch()
        with ThreadPoolExecutor(len(mounts)) as pool:
            said = pool.map(lambda mount: subprocess.run(["rm", "-rf", mount / "tree"], text=True,
                                                         capture_output=True).stderr, mounts)
        assert list(said) == [""] * len(mounts)
        assert os.listdir(mounts[0].path) == []
